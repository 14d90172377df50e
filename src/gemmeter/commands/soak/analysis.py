"""What a soak shows: the settled rate against the burst, and when and why it slowed."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from gemmeter.formatting import (
    count,
    duration,
    listing,
    number,
    percent,
    quantity,
    rate_unit,
    shape,
)
from gemmeter.records.base import Estimate
from gemmeter.records.energy import COVERS
from gemmeter.records.run import Run
from gemmeter.records.soak import Soak, SoakPoint
from gemmeter.stats.intervals import median_estimate

BLOCKS = 5
SHORTEST_TELLING_S = 30
STEADY_RATE = 0.01
STEADY_C = 1.0
SLOWED = 0.03

_READINGS = {
    "power_w": "power",
    "clock_mhz": "clock",
    "temperature_c": "temperature",
    "throttle_reasons": "throttle reasons",
}


def summarise(soak: Soak) -> None:
    """Fill in what follows from the points. A wrong kernel or a shared device gets no rate."""
    points = soak.points
    quarter = max(len(points) // 4, 2)
    if soak.fault:
        soak.burst_tflops = None
    if soak.fault or soak.crowded or len(points) < quarter:
        soak.settled_tflops = soak.settled_power_w = soak.settled_clock_mhz = None
        soak.settled = soak.slowed_from_s = None
        return
    last, before = points[-quarter:], points[-2 * quarter : -quarter]
    soak.settled_tflops = _rate(last)
    soak.settled_power_w = _mean(point.power_w for point in last)
    soak.settled_clock_mhz = _mean(point.clock_mhz for point in last)
    if points[-1].time_s >= SHORTEST_TELLING_S and len(before) == quarter:
        soak.settled = _is_steady(before, last)
    soak.slowed_from_s = _slowed_from_s(soak)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _rate(points: Sequence[SoakPoint]) -> Estimate:
    """Take the mean rate, since a median would hide dips. The interval comes from blocks."""
    blocks = min(BLOCKS, len(points))
    ends = [len(points) * n // blocks for n in range(blocks + 1)]
    means = [fmean(p.tflops for p in points[a:b]) for a, b in pairwise(ends)]
    return median_estimate(means).model_copy(update={"value": fmean(p.tflops for p in points)})


def _is_steady(before: Sequence[SoakPoint], last: Sequence[SoakPoint]) -> bool:
    was, now = _rate(before), _rate(last)
    was_c, now_c = (_mean(point.temperature_c for point in each) for each in (before, last))
    is_warming = was_c is not None and now_c is not None and now_c - was_c > STEADY_C
    return abs(now.value / was.value - 1) <= STEADY_RATE and not is_warming


def _slowed_from_s(soak: Soak) -> float | None:
    if not (soak.burst_tflops and soak.settled_tflops):
        return None
    threshold = (1 - SLOWED) * soak.burst_tflops
    if soak.settled_tflops.high >= threshold:
        return None
    # The start of the tail that lies furthest below the threshold, which stray points hardly move.
    starts_s = [0.0, *(point.time_s for point in soak.points[:-1])]
    shortfall, worst = 0.0, (0.0, 0.0)
    for point, start_s in zip(reversed(soak.points), reversed(starts_s), strict=True):
        shortfall += threshold - point.tflops
        worst = max(worst, (shortfall, start_s))
    return worst[1]


def title(run: Run) -> str:
    case = run.plan.cases[0]
    return f"Soak of {case.kernel} {case.dtype} at {shape(case)}"


def findings(run: Run) -> list[str]:
    assert run.soak
    soak = run.soak
    elapsed_s = soak.points[-1].time_s if soak.points else 0
    if soak.fault:
        return [f"The soak failed after {duration(elapsed_s)}: {soak.fault}.", *_throttling(soak)]
    lines = [
        *_rates(soak, run.plan.on_gpu),
        *_throttling(soak),
        *_heat_and_power(soak),
        _checks(soak),
    ]
    if elapsed_s < soak.planned_s:
        lines.insert(0, f"Stopped after {duration(elapsed_s)} of {duration(soak.planned_s)}.")
    if soak.is_shared:
        left = "Other programs were at work on the device: the rates are what they left over"
        lines.insert(0, f"{left}{'' if soak.settled_tflops else ', and none counts as settled'}.")
    return lines


def unread(soak: Soak) -> list[str]:
    return [
        f"No {what}: {soak.missing[name]}."
        for name, what in _READINGS.items()
        if name in soak.missing
    ]


def _rates(soak: Soak, on_gpu: bool) -> Iterator[str]:
    rate, burst = soak.settled_tflops, soak.burst_tflops
    if rate is None or burst is None:
        return
    unit, scale = rate_unit(on_gpu)
    value, low, high, first = (number(scale * x) for x in (rate.value, rate.low, rate.high, burst))
    yield (
        f"The rate {'settled' if soak.settled else 'ended'} at {value} {unit} ({low} to {high}), "
        f"{percent(rate.value / burst)} of the burst rate of {first}."
    )
    if soak.settled is None:
        yield f"Under {SHORTEST_TELLING_S} s is too short to say whether it has settled."
    elif not soak.settled:
        yield "Speed or temperature was still changing at the end: soak for longer."
    if soak.slowed_from_s is not None:
        since = f"{duration(soak.slowed_from_s)} on" if soak.slowed_from_s else "the start"
        yield f"From {since} it ran more than {SLOWED:.0%} below the burst rate."


def _throttling(soak: Soak) -> list[str]:
    if not soak.throttling:
        is_known = soak.points and "throttle_reasons" not in soak.missing
        return ["The sensor showed no throttling."] if is_known else []
    return [
        f"Throttling ({reason}) began at {duration(seen.began_s)}, and showed in "
        f"{percent(seen.share)} of the readings."
        for reason, seen in sorted(soak.throttling.items(), key=lambda item: item[1].began_s)
    ]


def _heat_and_power(soak: Soak) -> Iterator[str]:
    degrees = [point.temperature_c for point in soak.points if point.temperature_c is not None]
    if degrees:
        yield (
            f"The temperature went from {degrees[0]:.0f} to {degrees[-1]:.0f} °C, "
            f"and was {max(degrees):.0f} °C at its highest."
        )
    if soak.settled_power_w and soak.settled_tflops and soak.scope:
        figures = [
            quantity(soak.settled_power_w, "W"),
            f"{number(1e3 * soak.settled_tflops.value / soak.settled_power_w)} GFLOP/J",
            *([f"{soak.settled_clock_mhz:.0f} MHz"] if soak.settled_clock_mhz else []),
        ]
        idle = f" Idle is {quantity(soak.idle_power_w, 'W')}." if soak.idle_power_w else ""
        yield (
            f"The last quarter ran at {listing(figures)}.{idle} "
            f"The watts cover {COVERS[soak.scope]}."
        )


def _checks(soak: Soak) -> str:
    checked = f"{count(soak.checks, 'check')}, before and during {count(soak.products, 'product')}"
    changed = (
        f" In {soak.changed_checks:,} the bits changed, within the bound: the kernel sums in no "
        "fixed order, or the hardware flips bits."
    )
    return f"No wrong result in {checked}." + changed * bool(soak.changed_checks)
