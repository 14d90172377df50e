"""Medians and paired ratios with 95% intervals. Timings are skewed, so ranks are used."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, median, stdev

import numpy as np

from gemmeter.records.base import Estimate

# No pair of ranks covers 95% with so few values, so Student's t stands in. These are not from
# SciPy, whose import would add half a second to the start of every worker.
_STUDENT_T_BY_COUNT = {2: 12.706205, 3: 4.302653, 4: 3.182446, 5: 2.776445}


def median_estimate(values: Sequence[float]) -> Estimate:
    """Estimate the median of positive values. The interval of a single value is that value."""
    ordered, middle = sorted(values), median(values)
    if len(values) not in _STUDENT_T_BY_COUNT:
        rank = _outer_rank(len(values))
        return Estimate(value=middle, low=ordered[rank], high=ordered[-1 - rank])
    logs = [math.log(value) for value in values]
    reach = _STUDENT_T_BY_COUNT[len(logs)] * stdev(logs) / math.sqrt(len(logs))
    low, high = math.exp(fmean(logs) - reach), math.exp(fmean(logs) + reach)
    return Estimate(value=middle, low=min(low, ordered[0]), high=max(high, ordered[-1]))


@cache
def _outer_rank(count: int) -> int:
    """Count the values that can be left out at each end while the rest cover the median at 95%."""
    below = np.arange(1, count)
    log_binomials = np.cumsum(np.log((count + 1 - below) / below))
    chances = 0.5**count + np.cumsum(np.exp(log_binomials - count * math.log(2)))
    return int(np.count_nonzero(chances <= 0.025))


def half_width(estimate: Estimate) -> float:
    """Give half the interval, as a share of the value."""
    return (estimate.high - estimate.low) / (2 * estimate.value)


def margin(estimate: Estimate) -> float:
    """Give the ± that covers the whole of a lopsided interval, as a share of the value."""
    return max(estimate.high - estimate.value, estimate.value - estimate.low) / estimate.value


def paired_speedup(times_s: Sequence[float], baseline_times_s: Sequence[float]) -> Estimate:
    """Estimate the speed-up over the baseline, from the rounds in which both were sampled."""
    return median_estimate(
        [base / own for own, base in zip(times_s, baseline_times_s, strict=False)]
    )


def weighted_sum(terms: Sequence[tuple[int, Estimate]]) -> Estimate:
    """The ends add up, since rows measured on one machine in one minute may err the same way."""
    ends = Estimate.model_fields
    return Estimate(**{end: sum(n * getattr(term, end) for n, term in terms) for end in ends})


def drift(values: Sequence[float]) -> float:
    """Give the change from the first third to the last as a share, or 0 if it may be noise."""
    third = len(values) // 3
    if third < 3:
        return 0.0
    early, late = median_estimate(values[:third]), median_estimate(values[-third:])
    return late.value / early.value - 1 if late.low > early.high or late.high < early.low else 0.0
