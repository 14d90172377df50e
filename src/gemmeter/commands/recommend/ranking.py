"""Ranking the ways to serve one request: the fewest joules within the limits."""

from math import inf

from gemmeter.commands.recommend.recommendation import Choice, ServiceLimits, ShapeAdvice
from gemmeter.commands.recommend.request_cost import Candidate, above_idle_j
from gemmeter.records.problem import Shape
from gemmeter.stats.grouping import on_front
from gemmeter.stats.ratios import CLEAR, RatioVerdict, judge_ratio, unpaired_ratio

# Kernels in one mode draw much the same watts, so one that is this much faster may well use less.
TELLING_LEAD = 1.1


def rank(shape: Shape | None, candidates: list[Candidate], limits: ServiceLimits) -> ShapeAdvice:
    for each, is_on in zip(candidates, on_front(list(map(_costs, candidates))), strict=True):
        each.choice.on_front = is_on
    candidates = sorted(candidates, key=lambda each: (len(each.choice.breaks), _costs(each)))
    choices = [each.choice for each in candidates]
    fitting = [each for each in candidates if not each.choice.breaks]
    ranked = [each for each in fitting if each.choice.energy_j]
    if not ranked or _may_win_by_default(ranked, fitting):
        verdict = "nothing fits" if choices and not fitting else "cannot tell"
        return ShapeAdvice(shape=shape, verdict=verdict, choices=choices)
    best, *rest = (each.choice for each in ranked)
    gaps = [_judge_gap(best, other, limits) for other in rest]
    tied = [other for other, gap in zip(rest, gaps, strict=True) if gap not in CLEAR]
    return ShapeAdvice(
        shape=shape,
        verdict="cannot tell" if "cannot tell" in gaps else "tie" if tied else "best",
        best=best,
        tied=tied,
        runner_up=next(iter(rest), None),
        choices=choices,
    )


def _may_win_by_default(ranked: list[Candidate], fitting: list[Candidate]) -> bool:
    """Tell whether a choice without joules may well use fewer than the best that has them.

    That is so if it is much faster than the best of its own mode, or if that mode has no joules.
    """
    best_in = {each.choice.mode: each for each in reversed(ranked)}
    return any(
        (best := best_in.get(other.choice.mode)) is None
        or unpaired_ratio(best.burst_s, other.burst_s).low > TELLING_LEAD
        for other in fitting
        if not other.choice.energy_j
    )


def _costs(candidate: Candidate) -> tuple[float, ...]:
    """List every figure that some limit turns on. A rate ranks by the last two."""
    choice = candidate.choice
    energy_j, power_w, idle_w = (
        figure.value if figure else inf
        for figure in (choice.energy_j, choice.power_w, choice.idle_power_w)
    )
    error = inf if choice.error is None else choice.error
    return energy_j, choice.time_s.value, error, power_w, idle_w, above_idle_j(candidate)


def _judge_gap(best: Choice, other: Choice, limits: ServiceLimits) -> RatioVerdict:
    assert best.energy_j and other.energy_j
    other_j = other.energy_j.model_copy()
    if limits.rate_hz and best.idle_power_w and best.mode == other.mode:
        # Both wait at the same idle power, so doubt about it cancels for as long as both wait.
        shared_idle_s = max(1 / limits.rate_hz - max(best.time_s.value, other.time_s.value), 0)
        shared_doubt_j = shared_idle_s * (best.idle_power_w.high - best.idle_power_w.low)
        other_j.low, other_j.high = other_j.low + shared_doubt_j, other_j.high - shared_doubt_j
    return judge_ratio(unpaired_ratio(other_j, best.energy_j), margin=0)
