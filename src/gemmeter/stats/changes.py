"""Telling a change between runs from their noise, for many rows at once.

The unit of repetition is the process, since samples within one share its clocks, heat and memory
placement (Kalibera and Jones, 2012). Most rows have one process on each side, which shows no
spread, so each row borrows its variance from the others by the moderated t-test (Smyth, 2004).
Benjamini and Hochberg's procedure allows for the number of rows.

Figures are natural logarithms, so 0.02 is about 2%.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, stdtr, stdtrit

from gemmeter.records.base import Estimate
from gemmeter.stats.intervals import median_estimate

# These are standard deviations between unchanged runs, which benchmarks/gate.py measures.
GPU_SPREAD = 0.0025
POWER_LIMITED_SPREAD = 0.004
"""This is for a GPU's long calls, beyond the scatter that their own samples show."""
HOST_SPREAD = 0.04
"""This is for times that the host's clock gives, which include all of a CPU's."""
PAIRED_HOST_SPREAD = 0.015
"""This much of it remains when two processes take turns."""
SUSTAINED_SPREAD = 0.01
PRIOR_FREEDOM = 6
"""A borrowed variance counts as this many degrees of freedom. So few give real runs' long tails."""
FALSE_DISCOVERY = 0.01

_UNSTEADY_HOST_SPREAD = 0.1
_NORMAL_95 = 1.96
_FEWEST_FOR_SCATTER, _MOST_FOR_SCATTER = 6, 300
_QN_TO_SIGMA = 2.22
_ONE_SIGMA_TAIL = 0.16
_ONE_WAY_SCATTER = 0.02
_EFFICIENCY = 1 / 3
"""A robust estimate from rows that drift together is worth about this share of their number."""


class Observation(NamedTuple):
    """One process's figure, with the standard errors below and above it that its samples show."""

    log: float
    down: float = 0.0
    up: float = 0.0

    @classmethod
    def of_estimate(cls, estimate: Estimate) -> "Observation":
        value = estimate.value
        down, up = (
            abs(math.log(end / value)) / _NORMAL_95 if end > 0 else 1.0
            for end in (estimate.low, estimate.high)
        )
        return cls(math.log(value), down, up)

    @classmethod
    def of_samples(cls, samples: Sequence[float]) -> "Observation":
        """Observe the median. A stray sample widens the interval no further than to itself."""
        middle = median_estimate(samples)
        middle.low, middle.high = max(middle.low, min(samples)), min(middle.high, max(samples))
        return cls.of_estimate(middle)


class Series(NamedTuple):
    """One row's observations. If `base` is empty, those in `new` are paired differences."""

    base: Sequence[Observation]
    new: Sequence[Observation]


class Shift(NamedTuple):
    """New less base, with its standard errors below and above, and their degrees of freedom."""

    value: float
    down: float
    up: float
    freedom: float

    def low(self, chance: float = 0.025) -> float:
        return self.value - student_t(chance, self.freedom) * self.down

    def high(self, chance: float = 0.025) -> float:
        return self.value + student_t(chance, self.freedom) * self.up

    def __neg__(self) -> "Shift":
        return Shift(-self.value, self.up, self.down, self.freedom)


def estimate_shifts(rows: Sequence[Series], usual_spread: float) -> list[Shift]:
    """Estimate the change in each of some rows that share a device, and so share its noise."""
    drift = _drift_variance(rows) if usual_spread == HOST_SPREAD else 0.0
    variance = _shared_variance(rows, usual_spread**2 + drift)
    return [_shift(row, variance, drift) for row in rows]


def significant_rises(shifts: Sequence[Shift]) -> list[bool]:
    """Mark the rises that noise does not explain, by Benjamini and Hochberg's procedure."""
    chances = stdtr([s.freedom for s in shifts], [-s.value / s.down for s in shifts])
    ordered = np.sort(chances)
    passing = ordered[ordered <= FALSE_DISCOVERY * np.arange(1, len(shifts) + 1) / len(shifts)]
    return [bool(chance <= passing.max(initial=-1)) for chance in chances]


def least_significant_rise(shift: Shift, rows: int) -> float:
    """Give the rise that would be significant in this row, if none of the others had moved."""
    return shift.value - shift.low(FALSE_DISCOVERY / rows)


def _shift(row: Series, variance: float, drift: float) -> Shift:
    """Subtract the sides' weighted means. The row's own repeats scale the shared variance.

    `drift` is the part of that variance that one side's processes share, and do not average out.
    """
    value = down = up = squares = 0.0
    for sign, side in ((-1, row.base), (1, row.new)):
        weights = [1 / (variance + each.down**2) for each in side]
        total = sum(weights)
        mean = sum(w * each.log / total for w, each in zip(weights, side, strict=True))
        value += sign * mean
        for weight, each in zip(weights, side, strict=True):
            # A baseline that may be lower leaves room for a change that is higher.
            below, above = (each.down, each.up)[::sign]
            share = weight / total
            between = share**2 * variance + share * (1 - share) * drift
            down, up = down + between + (share * below) ** 2, up + between + (share * above) ** 2
            squares += weight * (each.log - mean) ** 2
    freedom = PRIOR_FREEDOM + _freedom(row)
    scale = (PRIOR_FREEDOM + squares) / freedom
    return Shift(value, math.sqrt(scale * down), math.sqrt(scale * up), freedom)


def _drift_variance(rows: Sequence[Series]) -> float:
    """Tell how much a host's speed wanders, beyond the usual, from its most disturbed samples.

    A neighbour that comes and goes during some rows' samples stays for the whole of other runs.
    """
    disturbed = 2 * float(np.quantile(_sampling_variances(rows), 0.9))
    return max(0.0, min(disturbed, _UNSTEADY_HOST_SPREAD**2) - HOST_SPREAD**2)


def _sampling_variances(rows: Sequence[Series]) -> list[float]:
    return [each.down**2 for row in rows for each in (*row.base, *row.new)]


def _shared_variance(rows: Sequence[Series], usual: float) -> float:
    """Find the variance between processes, from repeats if most rows have them, else scatter."""
    sampling = median(_sampling_variances(rows))
    repeated = [row for row in rows if _freedom(row)]
    least = GPU_SPREAD**2  # A median misses the long tail, so no device is trusted beyond this.
    if 2 * len(repeated) >= len(rows):
        seen = median(map(_repeat_variance, repeated)) - sampling
        # Unlike scatter, repeats cannot mistake a real change for noise.
        freedom, least = sum(map(_freedom, repeated)) * _EFFICIENCY, max(least, seen)
    elif len(rows) >= _FEWEST_FOR_SCATTER:
        seen, freedom = _scatter(rows, math.sqrt(usual)) ** 2 - sampling, len(rows) * _EFFICIENCY
    else:
        return usual
    return max(least, (PRIOR_FREEDOM * usual + freedom * max(0, seen)) / (PRIOR_FREEDOM + freedom))


def _repeat_variance(row: Series) -> float:
    """Give the variance of the row's repeats, scaled so that the median of many is unbiased."""
    squares = 0.0
    for side in filter(None, row):
        mean = fmean(each.log for each in side)
        squares += sum((each.log - mean) ** 2 for each in side)
    return squares / float(chdtri(_freedom(row), 0.5))


def _scatter(rows: Sequence[Series], usual_spread: float) -> float:
    """Give the spread of the rows' changes by the Qn estimator, which real changes hardly move."""
    some = rows[:: 1 + len(rows) // _MOST_FOR_SCATTER]
    changes = np.array([_standard_change(row) for row in some])
    gaps = np.abs(changes[:, None] - changes)[np.triu_indices(len(changes), 1)]
    # Noise moves rows both ways. Rows that differ widely, all in one direction, really changed.
    low, high = np.quantile(changes, [_ONE_SIGMA_TAIL, 1 - _ONE_SIGMA_TAIL])
    most = max(usual_spread + _ONE_WAY_SCATTER, 2 * min(-low, high))
    return float(min(_QN_TO_SIGMA * np.quantile(gaps, 0.25), most))


def _standard_change(row: Series) -> float:
    """Give the row's change, scaled to have the variance of one observation."""
    base, new = (fmean(each.log for each in side) if side else 0.0 for side in row)
    return (new - base) / math.sqrt(sum(1 / len(side) for side in row if side))


def _freedom(row: Series) -> int:
    return sum(len(side) - 1 for side in row if side)


@cache
def student_t(chance: float, freedom: float) -> float:
    """Find the value that Student's t exceeds with this chance."""
    return float(-stdtrit(freedom, chance))
