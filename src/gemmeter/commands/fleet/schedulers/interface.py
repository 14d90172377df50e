"""What a sweep needs of a scheduler, and how its commands are called.

They are called directly, since pysqa can neither list nodes nor say how a job ended.
"""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from gemmeter.commands.fleet.folder import State
from gemmeter.commands.fleet.options import SweepOptions
from gemmeter.devices.programs import run_program
from gemmeter.records.errors import InputError

COMMAND_TIMEOUT_S = 120

# These variables set default filters, which would hide jobs, or change the form of the answers.
_FILTER_VARIABLES = ("SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT")


class SchedulerError(InputError):
    """A scheduler's command is missing, failed or did not answer."""


class Node(NamedTuple):
    name: str
    gpus: int | None = None
    """How many GPUs the job asks for: 0 in a sweep of CPUs, and None if that is unknown."""
    partition: str | None = None
    unavailable: str | None = None
    """Why the node takes no jobs."""
    memory_option: str = "--mem=0"
    """How a Slurm job asks for the node's memory, which --exclusive alone does not give it."""


class JobStatus(NamedTuple):
    """A job as the scheduler sees it. Here `done` says only that the script exited with 0."""

    id: str
    state: State
    detail: str | None = None


class Submission(NamedTuple):
    name: str
    node: Node
    options: SweepOptions
    script_file: Path
    log_file: Path


class Scheduler(ABC):
    listing_lag_s: ClassVar[float] = 0
    """How long a new job may be missing from `statuses`."""
    own_flags: ClassVar[Collection[str]] = ()
    """The flags that users may not give, since jobs are placed and followed by them."""

    @abstractmethod
    def cluster(self) -> str | None:
        """Give the cluster's name, if it can be found."""

    @abstractmethod
    def nodes(self, options: SweepOptions | None = None) -> list[Node] | None:
        """List the nodes, or give None if no command for that exists.

        With a sweep's options, only its partition's nodes are listed. If it names no partition,
        each node is given one that can run its job.
        """

    def directives(self, submission: Submission) -> list[str]:
        """Write the lines that open the job's script."""
        return []

    @abstractmethod
    def submit(self, submission: Submission) -> str:
        """Queue the script, and give the job's id."""

    @abstractmethod
    def statuses(self, user: str) -> dict[str, JobStatus]:
        """Map the name of each job of the user's that the scheduler remembers to its status."""

    @abstractmethod
    def cancel(self, ids: Sequence[str]) -> None: ...


def call(
    *words: str, folder: Path | None = None, stdin: str = "", harmless: str | None = None
) -> str:
    """Run a scheduler's command for its output. A failure raises, unless it matches `harmless`."""
    if not shutil.which(words[0]):
        raise SchedulerError(
            f"{words[0]} is not on the PATH: run this on one of the cluster's login nodes"
        )
    # The locale is left alone, since jobs inherit the submitter's environment.
    variables = {k: v for k, v in os.environ.items() if not k.startswith(_FILTER_VARIABLES)}
    ended = run_program(
        words, stdin, folder=folder, variables=variables, timeout_s=COMMAND_TIMEOUT_S
    )
    complaint = " ".join((ended.stderr or ended.stdout).split()) if ended.returncode else ""
    if ended.returncode and not (harmless and re.search(harmless, complaint)):
        raise SchedulerError(f"{words[0]} failed: {complaint or f'status {ended.returncode}'}")
    return ended.stdout


def look_for(pattern: str, *words: str) -> str | None:
    """Give the pattern's group in a command's output, or None if either is absent."""
    found = re.search(pattern, call(*words)) if shutil.which(words[0]) else None
    return found[1] if found else None
