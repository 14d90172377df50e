"""Fitting the speed model to measured times, and choosing how large a predicted gain must be."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import least_squares

from gemmeter.commands.tune.contenders import CONTENDERS, candidates_for, is_wide
from gemmeter.commands.tune.outcome import Gain, ShapeTimes
from gemmeter.commands.tune.shapes import cube
from gemmeter.dropin.dispatch import LEAST_WORK, cublas_is_fast
from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.speed_model import cublas_family, roofline_us
from gemmeter.records.base import Record
from gemmeter.records.profile import FULL_RATE_SIDE, KernelCosts, Profile, Roofline
from gemmeter.stats.grouping import grouped

Costs = TypeVar("Costs", bound=Record)

_LEAST_MARGIN, _LEAST_16_BIT_MARGIN = 1.1, 1.25
"""In 16 bits, cuBLAS's speed varies more from shape to shape than so few shapes can show."""
_LOSS_BELOW, _HEADROOM = 0.98, 1.02
_OVERESTIMATE_WEIGHT = 6
"""To think cuBLAS slower than it is costs a user time. The other mistake only forgoes a gain."""
_FEWEST_OF_A_FAMILY = 8
_PULL_TO_START = 0.02
"""A constant on which the times have little to say stays near its starting value."""
_LEAST_START = 0.01


def fit_kernels(timed: Sequence[ShapeTimes], gpu: Gpu) -> dict[str, KernelCosts]:
    return {name: _fit_kernel(own, gpu) for name, own in _by_costs(timed, wide=False).items()}


def fit_residues(timed: Sequence[ShapeTimes], gpu: Gpu) -> dict[str, Roofline]:
    fitted = {}
    for name, own in _by_costs(timed, wide=True).items():
        measured_us = [each.ours_us[0] for each in own]
        start = _rough_roofline(own, measured_us)
        fitted[name] = _solve(start, _predictor(own, gpu), measured_us)
    return fitted


def _by_costs(timed: Sequence[ShapeTimes], wide: bool) -> dict[str, list[ShapeTimes]]:
    ours = [each for each in timed if each.ours_us and is_wide(each.drawn.problem.dtype) == wide]
    return grouped(ours, lambda each: CONTENDERS[each.drawn.problem.dtype].costs or "")


def _predictor(
    timed: Sequence[ShapeTimes], gpu: Gpu
) -> Callable[[KernelCosts | Roofline], list[float]]:
    cases = [(candidates_for(each.drawn, gpu), place) for each in timed for place in each.ours_us]
    return lambda costs: [ways.time_us(place, costs) for ways, place in cases]


def _fit_kernel(timed: Sequence[ShapeTimes], gpu: Gpu) -> KernelCosts:
    kernel, predict_us = CONTENDERS[timed[0].drawn.problem.dtype].kernel, _predictor(timed, gpu)
    measured_us = [time_us for each in timed for time_us in each.ours_us.values()]
    start = gpu.arch.speed_model.costs[kernel]
    slowness = float(np.median(np.divide(measured_us, predict_us(start))))
    scaled = _with_numbers(start, slowness * np.array(list(_numbers(start.model_dump()))))
    for size, tile in scaled.tiles.items():
        tile.lone_share = start.tiles[size].lone_share
    return _solve(scaled, predict_us, measured_us)


def fit_cublas(timed: Sequence[ShapeTimes], gpu: Gpu) -> dict[str, Roofline]:
    return {
        family: _fit_roofline(own, gpu)
        for family, own in _by_family(timed, gpu).items()
        if len(own) >= _FEWEST_OF_A_FAMILY
    }


def _fit_roofline(timed: Sequence[ShapeTimes], gpu: Gpu) -> Roofline:
    geometries = [candidates_for(each.drawn, gpu).geometry for each in timed]
    measured_us = [each.cublas_us for each in timed]

    def predict_us(costs: Roofline) -> list[float]:
        return [roofline_us(geometry, costs) for geometry in geometries]

    start = _rough_roofline(timed, measured_us)
    return _solve(start, predict_us, measured_us, _OVERESTIMATE_WEIGHT)


def _rough_roofline(timed: Sequence[ShapeTimes], measured_us: Sequence[float]) -> Roofline:
    problems = [each.drawn.problem for each in timed]
    operations = [2 * each.batch * each.m * each.n * each.k for each in problems]
    moved_mb = [(each.operand_bytes + each.result_bytes) / 1e6 for each in problems]
    return Roofline(
        launch_us=min(measured_us) / 4,
        tflops=np.divide(operations, measured_us).max() / 1e6,
        memory_us_per_mb=np.divide(measured_us, moved_mb).min() / 2,
    )


def _by_family(timed: Sequence[ShapeTimes], gpu: Gpu) -> dict[str, list[ShapeTimes]]:
    def family(each: ShapeTimes) -> str:
        return cublas_family(candidates_for(each.drawn, gpu).geometry, gpu.ordinal)

    return grouped(timed, family)


def first_margins(timed: Sequence[ShapeTimes], gpu: Gpu, profile: Profile) -> dict[str, float]:
    """Set each family's margin above nine in ten of the model's errors, and above every loss."""
    margins = {}
    for family, own in _by_family(timed, gpu).items():
        large = [each for each in own if _may_be_taken(each, gpu)]
        if family in profile.cublas and large:
            gains = list(map(partial(_gain, family, gpu, profile), large))
            error = np.percentile([gain.predicted / (gain.measured or 1) for gain in gains], 90)
            is_16_bit = large[0].drawn.problem.storage.operand_bytes == 2
            least = _LEAST_16_BIT_MARGIN if is_16_bit else _LEAST_MARGIN
            margins[family] = above_losses(max(least, float(error)), gains)
    return margins


def full_rate_margins(timed: Sequence[ShapeTimes], gpu: Gpu, profile: Profile) -> dict[str, float]:
    """Set a margin just above the model's error on the largest cube."""
    return {
        family: _HEADROOM * gain.predicted / gain.measured
        for family, own in _by_family(timed, gpu).items()
        for each in own
        if each.drawn == cube(each.drawn.problem.dtype, FULL_RATE_SIDE)
        and family in profile.margins
        and _may_be_taken(each, gpu)
        and (gain := _gain(family, gpu, profile, each)).measured
    }


def _may_be_taken(times: ShapeTimes, gpu: Gpu) -> bool:
    geometry = candidates_for(times.drawn, gpu).geometry
    return (
        bool(times.ours_us) and prod(geometry.size) >= LEAST_WORK and not cublas_is_fast(geometry)
    )


def above_losses(margin: float, gains: Iterable[Gain]) -> float:
    losses = (gain for gain in gains if gain.measured and gain.measured < _LOSS_BELOW)
    return max([margin, *(_HEADROOM * gain.predicted for gain in losses)])


def _gain(family: str, gpu: Gpu, profile: Profile, times: ShapeTimes) -> Gain:
    ways = candidates_for(times.drawn, gpu)
    costs = (profile.kernels | profile.residues)[ways.contender.costs or ""]
    place = min(times.ours_us, key=lambda place: ways.time_us(place, costs))
    cublas_us = roofline_us(ways.geometry, profile.cublas[family])
    predicted = cublas_us / max(ways.time_us(place, costs), profile.host_us)
    measured = times.cublas_us / max(times.ours_us[place], profile.host_us)
    return Gain(times.drawn, family, predicted, measured)


def _solve(
    start: Costs,
    predict_us: Callable[[Costs], list[float]],
    measured_us: Sequence[float],
    over_weight: float = 1,
) -> Costs:
    """Find the constants that best give the times. In logarithms, none can turn negative."""
    first = np.maximum(list(_numbers(start.model_dump())), _LEAST_START)

    def costs(logs: Any) -> Costs:
        return _with_numbers(start, first * np.exp(logs))

    def errors(logs: Any) -> Any:
        misses = np.log(np.divide(predict_us(costs(logs)), measured_us))
        return np.append(np.where(misses > 0, over_weight * misses, misses), _PULL_TO_START * logs)

    options = {"bounds": (-6, 6), "loss": "soft_l1", "f_scale": 0.04, "ftol": 1e-3, "max_nfev": 25}
    # The solver's first step is as long as its starting point, so that must not be zero.
    return costs(least_squares(errors, np.full(len(first), 0.1), **options).x)


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _numbers(item)
    else:
        yield value


def _with_numbers(record: Costs, numbers: Iterable[float]) -> Costs:
    remaining = iter(numbers)

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: filled(item) for name, item in value.items()}
        return float(next(remaining))

    return record.model_validate(filled(record.model_dump()))
