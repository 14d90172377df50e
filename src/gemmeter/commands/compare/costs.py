"""Judging each cost of the rows that are right in both runs: times, energy and error."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from statistics import fmean, geometric_mean, median, pstdev
from typing import NamedTuple, TypeVar

from gemmeter.commands.compare.comparison import Change, Trend
from gemmeter.commands.compare.disturbances import comparable_times
from gemmeter.commands.compare.pairing import Measured, Twins
from gemmeter.records.problem import STORAGE
from gemmeter.records.result import Result
from gemmeter.stats import changes
from gemmeter.stats.changes import Observation, Series, Shift
from gemmeter.stats.grouping import grouped
from gemmeter.stats.intervals import median_estimate

Key = TypeVar("Key", bound=Hashable)

# Without a threshold, a row passes only if a loss of this much is ruled out.
MOST_HIDDEN = 0.10
# Another order of summing moves the error by less than this. Beyond it, a bit has been lost.
ERROR_FACTOR = 2
# The error of fewer entries than this depends too much on the inputs that were drawn.
LEAST_ENTRIES = 64
# An error this far under one rounding of the result is as good as none.
_NEGLIGIBLE_ERROR = {"float64": 2.0**-55, "float32": 2.0**-26}
# Outside a CUDA graph, a launch shorter than this waits for the host, and is as noisy as it is.
_HOST_BOUND_S = {"stream": 50e-6, "single launch": 10e-3, "wall": math.inf}
# The rest between samples is too short to keep a longer call under the power limit.
_LONGEST_BURST_S = 0.03


class Cost(NamedTuple):
    threshold: float
    better: Trend
    worse: Trend

    def least(self, base: float, given: float | None) -> float:
        """Give the smallest change that matters in a row that had this cost, as a share."""
        jump = min(_JUMP_S / base, _JUMP_SHARE) if self is BURST else 0
        return given or max(self.threshold, jump)


BURST = Cost(0.02, "faster", "slower")
# Some short GPU kernels have two speeds, up to this far apart, and each process draws one.
_JUMP_S, _JUMP_SHARE = 1.25e-6, 0.04
# Under a sustained load, clocks and leakage follow the temperature of the room.
SUSTAINED = Cost(0.05, "faster", "slower")
ENERGY = Cost(0.05, "better", "worse")


class CostEvidence(NamedTuple):
    """All that is known of one cost of one row."""

    series: Series
    usual_spread: float
    peers: Hashable
    """Rows with the same peers share their noise."""
    new: float
    """The cost in the new run, in its own unit."""
    is_power_limited: bool = False

    @classmethod
    def of(cls, series: Series, usual_spread: float, peers: Hashable) -> "CostEvidence | None":
        if not (series.base and series.new):
            return None
        return cls(series, usual_spread, peers, math.exp(median(each.log for each in series.new)))


def judge(
    cost: Cost, evidence: Mapping[Key, CostEvidence | None], threshold: float | None
) -> dict[Key, Change]:
    """Give a verdict on each row that has evidence."""
    known = {key: each for key, each in evidence.items() if each}
    shifts: dict[Key, Shift] = {}
    groups = grouped(known, lambda key: (known[key].peers, known[key].usual_spread))
    for (_, spread), keys in groups.items():
        found = changes.estimate_shifts([known[key].series for key in keys], spread)
        shifts |= zip(keys, found, strict=True)
    limit = math.log1p(MOST_HIDDEN if threshold is None else 2 * threshold)

    judged = {}
    # The few rows at the power limit are too noisy to pay for the number of all the others.
    for keys in grouped(known, lambda key: known[key].is_power_limited).values():
        rose = changes.significant_rises([shifts[key] for key in keys])
        fell = changes.significant_rises([-shifts[key] for key in keys])
        for key, is_rise, is_fall in zip(keys, rose, fell, strict=True):
            shift = shifts[key]
            base, low, high = known[key].new / math.exp(shift.value), shift.low(), shift.high()
            least = math.log1p(cost.least(base, threshold))
            verdict: Trend = "same"
            if abs(shift.value) >= least and (is_rise or is_fall):
                verdict = cost.worse if is_rise else cost.better
            elif shift.value >= least or high <= -least or max(high, -low) > limit:
                verdict = "unclear"
            # A rise that would fail if this were the only row leaves the outcome open.
            would_fail_alone = shift.low(changes.FALSE_DISCOVERY) > 0
            looks_worse = shift.value >= least and (would_fail_alone or threshold is not None)
            detectable = max(least, changes.least_significant_rise(shift, len(keys)))
            judged[key] = Change(
                verdict=verdict,
                base=base,
                new=known[key].new,
                ratio=math.exp(shift.value),
                ratio_low=_bounded_exp(low),
                ratio_high=_bounded_exp(high),
                detectable=_bounded_exp(detectable) - 1,
                may_be_worse=verdict == "unclear" and (looks_worse or high > limit),
                measurements=len(known[key].series.new),
                paired=not known[key].series.base,
            )
    return judged


def _bounded_exp(log: float) -> float:
    return math.exp(min(max(log, -300), 300))


def burst_evidence(twins: Twins) -> CostEvidence | None:
    base, new = comparable_times(twins)
    if not (base and new):
        return None
    peers, is_host_timed = (twins.case.device, twins.case.mode), _is_host_timed(new[0].row)
    partners = {each.row.turns: each.row for each in base if each.row.turns}
    pairs = [(partners[each.row.turns], each.row) for each in new if each.row.turns in partners]
    if pairs:
        spread = changes.PAIRED_HOST_SPREAD if is_host_timed else changes.GPU_SPREAD
        series = Series([], [_paired(old, now) for old, now in pairs])
        new_s = geometric_mean(now.time_s or 1 for _, now in pairs)
        return CostEvidence(series, math.sqrt(2) * spread, peers, new_s)
    if any(_is_power_limited(each.row) for each in (*base, *new)):
        series = Series(*([_faster_half(each.row) for each in side] for side in (base, new)))
        found = CostEvidence.of(series, changes.POWER_LIMITED_SPREAD, peers)
        return found and found._replace(is_power_limited=True)
    series = Series(*([_burst(each.row) for each in side] for side in (base, new)))
    return CostEvidence.of(
        series, changes.HOST_SPREAD if is_host_timed else changes.GPU_SPREAD, peers
    )


def _is_host_timed(row: Result) -> bool:
    return not row.on_gpu or (row.time_s or 0) < _HOST_BOUND_S.get(row.timer or "", 0)


def _is_power_limited(row: Result) -> bool:
    """Tell whether the row's calls were so long that the GPU lowered its clock during them."""
    is_throttled = row.on_gpu and bool(row.telemetry and row.telemetry.throttle_reasons)
    return is_throttled and row.timer != "single launch" and (row.time_s or 0) > _LONGEST_BURST_S


def _faster_half(row: Result) -> Observation:
    """Observe the samples that lost least to the limit, which depends on what ran before each."""
    assert row.time_s
    faster_s = [each for each in row.samples_s if 0 < each <= row.time_s] or [row.time_s]
    logs = list(map(math.log, faster_s))
    error = pstdev(logs) / math.sqrt(len(logs))
    return Observation(fmean(logs), error, error)


def _burst(row: Result) -> Observation:
    assert row.time_s
    samples_s = [each for each in row.samples_s if each > 0] or [row.time_s]
    _, down, up = Observation.of_samples(samples_s)
    # A disturbance only adds time, so slow samples alone do not make the kernel slower.
    return Observation(math.log(row.time_s), down, min(up, down))


def _paired(old: Result, new: Result) -> Observation:
    rounds = zip(old.samples_s, new.samples_s, strict=False)
    ratios = [new_s / old_s for old_s, new_s in rounds if old_s and new_s]
    return Observation.of_samples(ratios or [(new.time_s or 1) / (old.time_s or 1)])


def sustained_time(measured: Measured) -> Observation | None:
    """Observe one product's time in a soak that has ended, or else in the energy window."""
    row, run = measured
    rate = row.energy.sustained_tflops if row.energy else None
    if run.soak:
        rate = run.soak.settled_tflops if run.complete else None
    if not (rate and rate.value > 0):
        return None
    log, down, up = Observation.of_estimate(rate)
    return Observation(math.log(row.flops / 1e12) - log, up, down)


def joules(measured: Measured) -> Observation | None:
    """Observe one product's energy at the end of a soak, or else in the energy window."""
    row, run = measured
    if run.soak and run.soak.settled_power_w and (time := sustained_time(measured)):
        return time._replace(log=time.log + math.log(run.soak.settled_power_w))
    if not row.energy_j:
        return None
    window = row.energy.energy_j if row.energy else median_estimate([row.energy_j])
    return Observation.of_estimate(window)._replace(log=math.log(row.energy_j))


def sustained_evidence(
    observe: Callable[[Measured], Observation | None], twins: Twins
) -> CostEvidence | None:
    sides = (twins.right_before, twins.right_now)
    series = Series(*(list(filter(None, map(observe, side))) for side in sides))
    spread = changes.SUSTAINED_SPREAD if twins.case.on_gpu else changes.HOST_SPREAD
    return CostEvidence.of(series, spread, (twins.case.device, twins.case.mode))


def judge_accuracy(twins: Twins) -> Change | None:
    before, after = (_errors(side) for side in (twins.right_before, twins.right_now))
    if not (before and after):
        return None
    case = twins.case
    result = STORAGE[case.real_dtype].result
    negligible = _NEGLIGIBLE_ERROR.get(result, _NEGLIGIBLE_ERROR["float32"])
    least, usual, most = (max(pick(before), negligible) for pick in (min, median, max))
    now = max(*after, negligible)
    worse, better = now > ERROR_FACTOR * most, now < least / ERROR_FACTOR
    verdict: Trend = "worse" if worse else "better" if better else "same"
    same_seed = twins.new[0].run.plan.seed in {each.run.plan.seed for each in twins.right_before}
    if verdict != "same" and not same_seed and case.batch * case.m * case.n < LEAST_ENTRIES:
        verdict = "unclear"
    return Change(
        verdict=verdict,
        base=median(before),
        new=max(after),
        ratio=now / usual,
        may_be_worse=worse and verdict == "unclear",
        measurements=len(after),
    )


def _errors(side: Sequence[Measured]) -> list[float]:
    return [each.row.error for each in side if each.row.error is not None]
