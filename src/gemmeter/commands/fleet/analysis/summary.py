"""What ranking keeps of a run: little enough that ten thousand fit in memory."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemmeter import formatting
from gemmeter.records.energy import Telemetry
from gemmeter.records.plan import Case, is_user_kernel
from gemmeter.records.result import SHARED_OUT, Result
from gemmeter.records.run import Run
from gemmeter.stats.assessment import Cause, Condition, assess
from gemmeter.stats.expectations import SpeedCheck
from gemmeter.stats.health import Symptom, due_limit_w
from gemmeter.stats.standards import sustained_speed

THIN_SIDE = 64


class GroupKey(NamedTuple):
    """The settings that two devices must share for their speeds to be comparable."""

    device_name: str
    power_limit_w: float | None
    power_mode: str | None
    threads: int | None
    cpu_model: str | None
    setup: str | None
    inputs: str
    cache: str

    @property
    def on_gpu(self) -> bool:
        return not self.threads


class Work(NamedTuple):
    """A class of rows that one fault slows together.

    Bad cooling shows in sustained rows, and slow memory in thin ones.
    """

    dtype: str
    sustained: bool
    thin: bool

    def __str__(self) -> str:
        regime = "sustained" if self.sustained else "burst"
        return f"{self.dtype} {regime}{' (thin shapes)' if self.thin else ''}"


class RowKey(NamedTuple):
    """Identifies one measured speed, so that it can be matched across devices."""

    work: Work
    kernel: str
    case: str
    flops: int


class Reading(NamedTuple):
    clock_mhz: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    throttle_reasons: tuple[str, ...] = ()
    other_processes: int = 0


class Alone(NamedTuple):
    """The verdict that a run gets by itself, with no peer."""

    verdict: Condition
    cause: Cause | None
    evidence: str | None
    lowest: SpeedCheck | None
    """The speed that is furthest from normal, if any is not."""
    least_share: float | None
    """The least share of a healthy card's speed that it reached, if any such speed is known."""
    near_throttling: str | None


@dataclass(slots=True)
class Summary:
    file: str | None
    created_s: float
    host: str
    cluster: str | None
    gpu_index: int | None
    uuid: str | None
    pci_id: str | None
    key: GroupKey
    versions: tuple[tuple[str, str | None], ...]
    complete: bool
    wrong: str | None
    failed: str | None
    row_keys: tuple[RowKey, ...]
    tflops: NDArray[np.float64]
    readings: dict[Work, Reading]
    planned: frozenset[RowKey]
    has_power_sensor: bool
    is_shared: bool
    symptoms: tuple[Symptom, ...]
    alone: Alone
    limit_w: float | None
    """Its own power limit, which may be below that of the group that it is judged in."""
    due_limit_w: float | None
    """The lowest limit that is no fault, if that is known."""

    @property
    def limit_is_due(self) -> bool:
        return bool(self.limit_w and self.due_limit_w and self.limit_w >= self.due_limit_w)

    @property
    def lacks_sustained(self) -> bool:
        """Sustained rows come with the energy windows, which need a sensor and a quiet GPU."""
        plans_sustained = any(row_key.work.sustained for row_key in self.planned)
        return plans_sustained and not any(row_key.work.sustained for row_key in self.row_keys)

    @property
    def speeds(self) -> dict[RowKey, float]:
        return dict(zip(self.row_keys, self.tflops.tolist(), strict=True))

    @property
    def identity(self) -> tuple[object, ...]:
        return (self.host, self.uuid) if self.uuid else (self.host, self.cluster, self.gpu_index)


def is_rankable(run: Run) -> bool:
    """Leave out runs of `gemmeter check`, whose wrong rows are the kernel's fault."""
    return run.kind != "check"


def summarise(run: Run, file: str | None = None, intended_limit_w: float | None = None) -> Summary:
    environment, member = run.environment, run.fleet
    device = environment.devices.get(run.plan.device)
    speeds: dict[RowKey, float] = {}
    sensed: dict[Work, list[tuple[Result, Telemetry]]] = defaultdict(list)
    was_busy = False
    for row in run.results:
        was_busy |= row.reason == SHARED_OUT
        # A row of a power sweep was not measured at the limit that the run is grouped by.
        if row.status != "ok" or row.device != run.plan.device or row.mode:
            continue
        # On a busy CPU a row is given fewer threads, so its speed is not the device's.
        if row.threads and device and row.threads < (device.threads or 0):
            was_busy = True
            continue
        measured = [(False, row.tflops, row.telemetry)]
        if held := sustained_speed(row, run):
            measured.append((True, held.tflops, held.telemetry))
        for sustained, tflops, telemetry in measured:
            if tflops and 0 < tflops < math.inf:
                row_key = _row_key(row, sustained)
                speeds[row_key] = tflops
                if telemetry:
                    sensed[row_key.work].append((row, telemetry))

    readings = {work: _reading(work, rows) for work, rows in sensed.items()}
    index = run.plan.device.partition(":")[2]
    limit_w = round(device.power_limit_w) if device and device.power_limit_w else None
    due_w = due_limit_w(device, intended_limit_w) if device else None
    alone = assess(run, intended_limit_w)
    least_share = min((each.share for each in alone.checks if each.basis != "peak"), default=None)
    return Summary(
        file=file,
        created_s=run.created.timestamp(),
        host=environment.host,
        cluster=member.cluster if member else None,
        gpu_index=member.gpu_index if member else int(index) if index.isdecimal() else None,
        uuid=environment.device_uuid,
        pci_id=device.pci_id if device else None,
        key=GroupKey(
            device_name=environment.device_name,
            power_limit_w=limit_w,
            power_mode=environment.power_mode,
            threads=device.threads if device else None,
            cpu_model=device.cpu_model if device else None,
            setup=member.setup if member else None,
            inputs=run.plan.inputs,
            cache=run.plan.cache,
        ),
        versions=tuple(environment.versions.items()),
        complete=run.complete,
        wrong=_describe(run, "wrong"),
        failed=_describe(run, "failed"),
        row_keys=tuple(speeds),
        tflops=np.array(list(speeds.values())),
        readings=readings,
        is_shared=was_busy or any(reading.other_processes for reading in readings.values()),
        planned=frozenset(
            _row_key(case, sustained)
            for sustained, cases in ((False, run.plan.cases), (True, run.plan.energy_cases))
            for case in cases
            if case.device == run.plan.device
        ),
        has_power_sensor=environment.power_source is not None,
        symptoms=tuple(alone.symptoms),
        alone=Alone(
            alone.verdict,
            alone.cause,
            alone.evidence,
            alone.lowest,
            least_share,
            alone.near_throttling,
        ),
        limit_w=limit_w,
        due_limit_w=due_w,
    )


def _row_key(case: Case, sustained: bool) -> RowKey:
    product = (case.dtype, case.layout, case.batch, case.m, case.n, case.k)
    return _shared_row_key(sustained, case.flops, case.kernel, *product)


@lru_cache(maxsize=4096)
def _shared_row_key(
    sustained: bool, flops: int, kernel: str, dtype: str, layout: str, batch: int, *sides: int
) -> RowKey:
    """Share equal keys between devices, which makes them quick to pass between processes."""
    work = Work(dtype, sustained, min(sides) <= THIN_SIDE)
    return RowKey(work, kernel, f"{layout} {batch} {sides}", flops)


def _describe(run: Run, status: str) -> str | None:
    rows = [row for row in run.results if row.status == status]
    if not run.fleet:  # Outside a sweep, a user's kernel is likelier to be at fault than the GPU.
        rows = [row for row in rows if not is_user_kernel(row.kernel)]
    if not rows:
        return None
    first = rows[0]
    reason = f" ({first.reason[:200]})" if first.reason else ""
    others = f", and {formatting.count(len(rows) - 1, 'more row')}" if rows[1:] else ""
    return f"{first.kernel} {first.dtype} at {formatting.shape(first)}{reason}{others}"


def _reading(work: Work, rows: list[tuple[Result, Telemetry]]) -> Reading:
    """Take the clock and power under the largest products, and the worst other readings of all."""
    most_flops = max(row.flops for row, _ in rows)
    largest = [(row, seen) for row, seen in rows if row.flops == most_flops]
    reasons = {reason for _, seen in rows for reason in seen.throttle_reasons or ()}
    return Reading(
        clock_mhz=known_median(seen.clock_mhz for _, seen in largest),
        temperature_c=max(filter(None, (seen.temperature_c for _, seen in rows)), default=None),
        power_w=known_median(row.power_w for row, _ in largest if work.sustained),
        throttle_reasons=tuple(sorted(reasons)),
        other_processes=max((seen.other_processes or 0) * seen.is_shared for _, seen in rows),
    )


def known_median(readings: Iterable[float | None]) -> float | None:
    known = list(filter(None, readings))
    return median(known) if known else None
