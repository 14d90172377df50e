"""What healthy cards reach with cuBLAS on normal inputs, by our own runs and by others' reports."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from gemmeter import formatting
from gemmeter.records.base import Record
from gemmeter.records.energy import Telemetry
from gemmeter.records.environment import Device
from gemmeter.records.plan import VENDOR
from gemmeter.records.problem import DType, Problem
from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.stats.grouping import grouped

Regime = Literal["burst", "sustained", "memory"]

OWN_TABLE = Path(__file__).with_name("standards.json")
# cuBLAS's speed in int8 changes by half between its calls, so it says little of a card.
_STEADY_TYPES = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8")
_FEW_SMS = 40
_THIN_SIDE = 16
_LEAST_STREAMED_BYTES = 2**27


class OwnStandard(Record):
    """The medians of gemmeter's own runs on one model."""

    power_limit_w: float
    tflops: dict[str, float]
    """By `Speed.name`."""


class Reported(NamedTuple):
    """Someone else's figures for one model. Nobody has checked them."""

    source: str
    tflops: dict[DType, float]
    peak_fp32_tflops: float | None = None
    """For a Jetson, the peak in the mode that the figures are from. They scale with it."""


class Speed(NamedTuple):
    """One measured speed that depends on the card, and hardly on the shape or the kernel."""

    row: Result
    regime: Regime
    tflops: float
    telemetry: Telemetry | None
    power_w: float | None = None

    @property
    def name(self) -> str:
        return f"{self.row.dtype} {formatting.shape(self.row)} {self.regime}"


def _by_users(fp32: float, fp16: float, bf16: float = 0) -> Reported:
    tflops: dict[DType, float] = {"fp32": fp32, "fp16": fp16, "bf16": bf16}
    known = {dtype: speed for dtype, speed in tflops.items() if speed}
    return Reported("zzc0721/torch-performance-test-data", known)


def _by_bekman(bf16: float) -> Reported:
    return Reported("Stas Bekman's ml-engineering", {"bf16": bf16})


# Where several people reported a model, this is the lowest. docs/verdict.md has the credits.
_REPORTED = {
    r"\bT4$": _by_users(4.2, 42),
    r"\bV100S-": _by_users(13.6, 89),
    r"RTX 2080$": _by_users(9.2, 39),
    r"\bA100-.*-40GB$": _by_users(18.1, 248, 246),
    r"\bA100-SXM4-80GB$": _by_users(19.2, 259, 265),
    r"\bA100 80GB PCIe$": _by_bekman(253),
    r"RTX 3080 Ti$": _by_users(24.4, 76, 76),
    r"RTX 3090$": _by_users(24.5, 75, 76),
    r"RTX A6000$": _by_users(23.9, 120, 123),
    r"RTX 4070 SUPER$": _by_users(24.6, 75, 74),
    r"RTX 4090$": _by_users(46, 159, 161),
    r"\bL40S$": _by_users(46.9, 264, 269),
    r"\bH20$": _by_users(32, 142, 142),
    r"\bH100 80GB HBM3$": _by_users(52.1, 758, 784),
    r"\bH200$": _by_users(51.3, 759, 790),
    r"\bGH200\b(?!.*MIG)": _by_bekman(829),
    r"RTX 5090$": _by_users(68, 224, 236),
    r"RTX PRO 6000 Blackwell (Workstation|Server) Edition$": _by_users(77, 313, 409),
    r"\bB200$": _by_users(66.2, 1628, 1696),
    r"\bGB200$": _by_bekman(1822),
    r"\bOrin\b": Reported("Cre4T3Tiv3/jetson-orin-matmul-analysis", {"fp32": 1.282}, 2.089),
}


def own_standard(device: Device) -> OwnStandard | None:
    return _own_standards().get(device.name)


def reported_standard(device: Device) -> Reported | None:
    return next((each for name, each in _REPORTED.items() if re.search(name, device.name)), None)


@cache
def _own_standards() -> dict[str, OwnStandard]:
    return TypeAdapter(dict[str, OwnStandard]).validate_json(OWN_TABLE.read_bytes())


def telling_speeds(run: Run) -> Iterator[Speed]:
    """Yield cuBLAS's speeds on the products that fill the GPU's cores, or its memory bus."""
    device = run.environment.devices.get(run.plan.device)
    # Other inputs toggle fewer bits, and so run faster at one power limit.
    if not device or not device.is_gpu or run.plan.inputs != "normal" or not run.rows_are_products:
        return
    for row in run.results:
        is_plain = row.kernel == VENDOR and row.batch == 1 and not (row.fused or row.mode)
        if not (is_plain and row.device == device.id and row.status == "ok" and row.tflops):
            continue
        if _fills_cores(row, device):
            yield Speed(row, "burst", row.tflops, row.telemetry)
            if sustained := sustained_speed(row, run):
                yield sustained
        elif _fills_memory_bus(row, device):
            yield Speed(row, "memory", row.tflops, row.telemetry)


def sustained_speed(row: Result, run: Run) -> Speed | None:
    """Give a row's speed at the end of a soak, or else in its energy window."""
    if (soak := run.soak) and (rate := soak.settled_tflops):
        return Speed(row, "sustained", rate.value, soak.telemetry, soak.settled_power_w)
    if held := row.energy:
        return Speed(row, "sustained", held.sustained_tflops.value, held.telemetry, row.power_w)
    return None


def least_filling_side(device: Device) -> int:
    """Give the side of the smallest square product that keeps all of the GPU's SMs busy."""
    return 2048 if 0 < (device.sm_count or 0) <= _FEW_SMS else 4096


def reported_sides(device: Device) -> set[int]:
    """Give the sizes that a run needs to match others' figures, which are each a best over sizes.

    A Jetson's figure is for one small size, which any larger size matches.
    """
    reported, least = reported_standard(device), least_filling_side(device)
    return {least, 2 * least} if reported and not reported.peak_fp32_tflops else set()


def _fills_cores(problem: Problem, device: Device) -> bool:
    least = least_filling_side(device)
    is_aligned = all(n >= least and n % 1024 == 0 for n in (problem.m, problem.n, problem.k))
    return is_aligned and problem.dtype in _STEADY_TYPES


def _fills_memory_bus(problem: Problem, device: Device) -> bool:
    return (
        problem.dtype in ("fp16", "bf16")
        # Without tensor cores for the type, the arithmetic takes longer than the reading.
        and problem.dtype in device.peak_tflops
        and problem.m == _THIN_SIDE
        and problem.n == problem.k
        and problem.n % 1024 == 0
        and problem.operand_bytes >= _LEAST_STREAMED_BYTES
    )


def streaming_product(side: int) -> Problem:
    """Give a product that does little but read one large matrix, as a decoding step does."""
    return Problem(m=_THIN_SIDE, n=side, k=side, dtype="fp16", layout="rc")


def swept_rows(rows: list[Result]) -> list[Result]:
    """Leave out the one row that judges the memory in a sweep, since it has no size to go by."""
    odd = [row for row in rows if not row.is_square]
    if len(odd) == 1 and odd[0].kernel == VENDOR and odd[0].problem == streaming_product(odd[0].n):
        return [row for row in rows if row.is_square]
    return rows


def make_own_standards(healthy: Iterable[Run]) -> dict[str, OwnStandard]:
    """Make the table of our own runs. benchmarks/publish.py writes it to `OWN_TABLE`."""
    standards = {}
    for name, runs in sorted(grouped(healthy, lambda run: run.environment.device_name).items()):
        # Cards differ more than runs do, so a card that ran twice still counts once.
        cards = grouped(runs, lambda run: run.environment.device_uuid).values()
        speeds = _medians(each for card in cards for each in _speeds_of_a_card(card).items())
        limit_w = runs[0].environment.devices[runs[0].plan.device].power_limit_w
        if speeds and limit_w:
            rounded = {key: float(f"{speeds[key]:.3g}") for key in sorted(speeds)}
            standards[name] = OwnStandard(power_limit_w=limit_w, tflops=rounded)
    return standards


def _speeds_of_a_card(runs: Iterable[Run]) -> dict[str, float]:
    return _medians((speed.name, speed.tflops) for run in runs for speed in telling_speeds(run))


def _medians(figures: Iterable[tuple[str, float]]) -> dict[str, float]:
    by_name = grouped(figures, lambda figure: figure[0])
    return {name: median(value for _, value in same) for name, same in by_name.items()}
