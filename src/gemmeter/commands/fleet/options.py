"""The options of `gemmeter fleet` and its subcommands."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from gemmeter.commands.fleet.hostlist import expand
from gemmeter.measure.request import Labelled, Request, parse_device
from gemmeter.parsing.options import Argument, Names, Option, Options, Overwriting, PathLike, one_of
from gemmeter.parsing.shapes import whole
from gemmeter.parsing.units import Amount, duration_s
from gemmeter.records.environment import is_gpu
from gemmeter.records.errors import InputError
from gemmeter.records.fleet import SchedulerName
from gemmeter.records.home import user_path

Lines = str | Iterable[str]


def _parse_folder(_flag: str, given: PathLike) -> Path:
    return user_path(given).absolute()


def _parse_nodes(_flag: str, given: Lines) -> list[str]:
    return expand(given)


def _parse_name(flag: str, given: str) -> str:
    if not re.fullmatch(r"\w[\w.@:+/=-]*", given, re.ASCII):
        raise InputError(
            f"{given!r} cannot be the {flag.lstrip('-')}: give one name, made of letters, digits "
            "and . _ - @ : + / ="
        )
    return given


def _parse_lines(_flag: str, given: Lines) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    # A line pasted from a Windows file would otherwise load the module "cuda\r".
    stripped = [text.replace("\r\n", "\n").strip() for text in texts]
    for line in stripped:
        if "\0" in line or line.encode(errors="replace").decode() != line:
            raise InputError(f"the line {line!r} is not text")
    return [line for line in stripped if line]


def _parse_scheduler_options(flag: str, given: Lines) -> list[str]:
    options = _parse_lines(flag, given)
    for option in options:
        try:
            shlex.split(option)
        except ValueError as error:
            raise InputError(f"scheduler option {option!r} cannot be read: {error}") from error
        if not option.startswith("-") or not option.isprintable():
            raise InputError(f"scheduler option {option!r} must be one line that starts with -")
    return options


def _parse_setups(flag: str, given: Mapping[str, Lines] | Iterable[str]) -> dict[str, list[str]]:
    if isinstance(given, Mapping):
        return {name: _parse_lines(flag, lines) for name, lines in given.items()}
    setups: dict[str, list[str]] = {}
    for text in given:
        name, equals, line = text.partition("=")
        if not equals:
            raise InputError(f"{flag} takes NAME=LINE, not {text!r}")
        setups.setdefault(name.strip(), []).extend(_parse_lines(flag, line))
    return setups


def _parse_time_limit(flag: str, given: Amount) -> float:
    if isinstance(given, str):
        if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", given.strip()):
            given = "{}d{}h{}m{}s".format(*clock.groups("0"))
        elif re.fullmatch(r"[\d:.-]+", given.strip()):
            # Slurm reads 1:30 as 90 seconds, and LSF as 90 minutes.
            raise InputError(f"{flag} {given} is ambiguous: write 30min, 2h or 01:30:00")
    return duration_s(flag, given)


class SweepOptions(Request, Labelled, Overwriting):
    on: Argument[str, SchedulerName] = Argument(
        "--on local|slurm|lsf", "Where to run.", one_of(*get_args(SchedulerName)), kw_only=False
    )
    out: Argument[PathLike, Path] = Argument(
        "--out DIR", "A folder that every node can write to.", _parse_folder, kw_only=False
    )
    nodes: Option[Names, list[str] | None] = Option(
        "--nodes LIST", "Such as gpu[01-16],gpu20.", _parse_nodes
    )
    partition: Option[str | None] = Option(
        "--partition NAME", "Without --nodes, all of its nodes.", _parse_name, alias="--queue"
    )
    account: Option[str | None] = Option(
        "--account NAME", "The account, or LSF's project.", _parse_name
    )
    time_limit: Option[Amount | None, float] = Option(
        "--time-limit TIME", "For each job.", _parse_time_limit, default="30min"
    )
    scheduler_options: Option[Lines | None, Sequence[str]] = Option(
        "--scheduler-option TEXT",
        "As after #SBATCH or #BSUB.",
        _parse_scheduler_options,
        default=(),
        repeatable=True,
    )
    setup: Option[Lines | None, list[str] | None] = Option(
        "--setup LINE", "A shell line that every job runs first.", _parse_lines, repeatable=True
    )
    setups: Option[Mapping[str, Lines] | None, dict[str, list[str]] | None] = Option(
        "--named-setup NAME=LINE",
        "Run the plan once for each NAME.",
        _parse_setups,
        repeatable=True,
    )
    device: Option[Any, str | None] = Option(
        "--device cuda|cpu", "Default: the GPUs, or the CPUs if there are none.", parse_device
    )
    gpus_per_node: Option[int | None] = Option(
        "--gpus-per-node N", "Default: what the scheduler lists.", whole()
    )
    heat: Option[Amount | None, float | None] = Option(
        "--heat TIME",
        "Full load before the plan. Default: 30s on GPUs with energy.",
        partial(duration_s, may_be_zero=True),
    )
    with_cpu: Option[bool | None] = Option("")
    wait: Option[bool | None] = Option(
        "--wait/--no-wait", "Stay until the jobs end. Default: only for local."
    )

    def validate(self) -> None:
        super().validate()
        if ":" in str(self.given.get("device")) or self.with_cpu:
            raise InputError(
                "a sweep measures every GPU of a node, or its CPUs: --device is cuda or cpu"
            )
        if self.gpus_per_node and not self.may_use_gpus:
            raise InputError("--gpus-per-node does not go with --device cpu")
        if self.on == "local":
            if self.nodes or self.partition or self.account or self.scheduler_options:
                raise InputError(
                    "--on local takes no nodes, partition, account or scheduler options"
                )
        elif not (self.nodes or self.partition):
            raise InputError("say where to run: give --nodes, --partition or both")

    @property
    def may_use_gpus(self) -> bool:
        return self.device is None or is_gpu(self.device)

    @property
    def scheduler_flags(self) -> set[str]:
        """The words of the scheduler options, without any value that follows an equals sign."""
        return {word.split("=")[0] for each in self.scheduler_options for word in shlex.split(each)}

    def scheduler_value(self, *flags: str) -> str | None:
        """Give the value of the last scheduler option that has one of these flags."""
        given = (shlex.split(each) for each in self.scheduler_options)
        words = [part for option in given for word in option for part in word.split("=", 1)]
        values = [value for flag, value in pairwise(words) if flag in flags]
        return values[-1] if values else None


class StatusOptions(Options):
    folder: Argument[PathLike, Path] = Argument("DIR", parse=_parse_folder, kw_only=False)
    wait: Option[bool | None] = Option("--wait", "Stay until the jobs end.")
    progress: Option[bool] = Option("", default=False)


class CancelOptions(Options):
    folder: Argument[PathLike, Path] = Argument("DIR", parse=_parse_folder, kw_only=False)
    nodes: Argument[Names, Sequence[str]] = Argument(
        "--nodes LIST", "Default: all.", _parse_nodes, default=(), kw_only=False
    )
