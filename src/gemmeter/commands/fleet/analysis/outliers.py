"""Scoring each device against its group, and finding how low a healthy device may score.

Scores are logarithms of speed, so a difference of 0.02 is 2%.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, ndtri

from gemmeter.commands.fleet.analysis.summary import RowKey, Summary, Work
from gemmeter.stats.changes import student_t
from gemmeter.stats.grouping import grouped

# A handful of devices cannot show their own spread. It is pooled with the usual one, which
# counts as this many devices, and so fades in a large group.
USUAL_SPREAD = 0.02
USUAL_SPREAD_WEIGHT = 8
# A group that varies by more than this is not healthy. CPUs' turbo and memory make them vary more.
WIDEST_GPU_SPREAD = 0.03
WIDEST_CPU_SPREAD = 0.1
# This is the chance that a test takes a healthy group's luckiest few for its only healthy devices.
_FALSE_MINORITY = 0.0005

_WIDEST_SHORTFALL = 0.9
_CLIPS = (2.0, 2.5, 3.0, 3.0, 3.0)
# These are a standard normal distribution's median absolute deviation, and its standard deviation
# once clipped at 3.
_MEDIAN_DEVIATION = 0.6745
_CLIPPED_SPREAD = 0.9866

# A shorter product times the launch more than the device, and would water down a real fault.
SHORTEST_SCORED_S = 100e-6
# A single row may be several percent off on a healthy device, so a slice needs this many.
_FEWEST_IN_SLICE = 3

_Class = TypeVar("_Class")


class Scores(NamedTuple):
    by_work: dict[Work, NDArray[np.float64]]
    """Each device's score, or NaN if no other device has any of its rows."""
    by_slice: dict[str, NDArray[np.float64]]
    """The same for one kernel's rows, or those of one size, which a kind's median would hide."""
    standard_rows: frozenset[RowKey]
    """The rows that at least two devices have, and that count."""
    fastest: dict[Work, tuple[float, str]]
    """The highest of the rows' median speeds, with its kernel."""


def score(devices: Sequence[Summary]) -> Scores:
    # Most devices ran the same plan, and so can be worked on as one array.
    plans = grouped(range(len(devices)), lambda position: devices[position].row_keys)
    tables = {
        row_keys: np.array([devices[position].tflops for position in positions])
        for row_keys, positions in plans.items()
    }
    typical = _typical_speeds(tables)

    def medians(
        class_of: Callable[[RowKey], _Class], fewest: int
    ) -> dict[_Class, NDArray[np.float64]]:
        found: dict[_Class, NDArray[np.float64]] = {}
        for row_keys, table in tables.items():
            columns: dict[_Class, list[int]] = defaultdict(list)
            for column, row_key in enumerate(row_keys):
                if row_key in typical:
                    columns[class_of(row_key)].append(column)
            for name, chosen in columns.items():
                if len(chosen) >= fewest:
                    standard = np.log([typical[row_keys[column]] for column in chosen])
                    scores = found.setdefault(name, np.full(len(devices), np.nan))
                    scores[plans[row_keys]] = np.median(np.log(table[:, chosen]) - standard, axis=1)
        return found

    by_work = medians(lambda row_key: row_key.work, 1)
    by_kernel = medians(lambda row_key: f"the {row_key.kernel} kernel", _FEWEST_IN_SLICE)
    by_size = medians(_size, _FEWEST_IN_SLICE)
    fastest: dict[Work, tuple[float, str]] = {}
    # A lone device has no standard to meet, but its owner still wants to see its speed.
    for row_key, tflops in (typical if devices[1:] else devices[0].speeds).items():
        fastest[row_key.work] = max((tflops, row_key.kernel), fastest.get(row_key.work, (0, "")))
    return Scores(by_work, by_kernel | by_size, frozenset(typical), fastest)


def _size(row_key: RowKey) -> str:
    side = 2 ** round(math.log2(row_key.flops / 2) / 3)
    return f"products near {side} cubed"


def _typical_speeds(tables: dict[tuple[RowKey, ...], NDArray[np.float64]]) -> dict[RowKey, float]:
    """Take the median speed of each row that two devices share, without very short rows."""
    columns = defaultdict(list)
    for row_keys, table in tables.items():
        for row_key, column in zip(row_keys, table.T, strict=True):
            columns[row_key].append(column)
    speeds = {row_key: np.concatenate(parts) for row_key, parts in columns.items()}
    shared = {row_key: high_median(seen) for row_key, seen in speeds.items() if seen.size > 1}
    long_enough = {
        row_key: tflops for row_key, tflops in shared.items() if is_long_enough(row_key, tflops)
    }
    return long_enough or shared


def is_long_enough(row_key: RowKey, tflops: float) -> bool:
    return row_key.flops / (tflops * 1e12) >= SHORTEST_SCORED_S


class Healthy(NamedTuple):
    centre: float
    spread: float
    """The observed standard deviation, which is 0 for a single device."""
    devices: int
    outnumbered: bool = False
    """Whether the fastest devices set the standard, since the typical one cannot be healthy."""

    def reach(self, chance: float) -> float:
        """Give the distance below the centre that a healthy device exceeds with this chance."""
        freedom = self.devices - 1 + USUAL_SPREAD_WEIGHT
        return _in_logs(student_t(chance, freedom) * self.deviation)

    def reach_of_suspect(self, chance: float) -> float:
        """Give that distance for a suspect, which is allowed nothing for the estimates' error."""
        return _in_logs(-float(ndtri(chance)) * _pooled(self.spread, self.devices))

    @property
    def deviation(self) -> float:
        """The standard deviation of a healthy device's distance from the estimated centre."""
        return _pooled(self.spread, self.devices) * math.sqrt(1 + math.pi / 2 / self.devices)


def find_healthy(scores: NDArray[np.float64], widest: float = WIDEST_GPU_SPREAD) -> Healthy:
    """Estimate the healthy devices' centre and spread, however few of the devices they are.

    Faults only slow a device. So the median is healthy unless the faster half lies further above
    it than healthy devices do, and in that case the fastest are.
    """
    centre = high_median(scores)
    above = scores[scores > centre] - centre
    if not above.size:
        return _clipped(scores, centre, 0.0, 1, widest)
    spread = float(np.median(above)) / _MEDIAN_DEVIATION
    typical = _clipped(scores, centre, spread, above.size + 1, widest)
    best = float(scores.max())
    luckiest = -ndtri(_FALSE_MINORITY / scores.size) * typical.deviation
    too_wide = np.sum((above / widest) ** 2) > chdtri(above.size, _FALSE_MINORITY)
    if best - typical.centre <= luckiest and not too_wide:
        return typical
    # Where speeds fall off evenly, a wider window would slide down into the sick ones.
    narrow = widest * USUAL_SPREAD / WIDEST_GPU_SPREAD
    leaders = scores[scores >= best - _CLIPS[0] * narrow]
    fastest = _clipped(scores, high_median(leaders), narrow, leaders.size, narrow)
    return fastest._replace(outnumbered=fastest.centre - typical.centre > narrow)


def _clipped(
    scores: NDArray[np.float64], centre: float, spread: float, count: int, widest: float
) -> Healthy:
    """Refine a first guess of the centre and the spread by sigma clipping."""
    spread = min(spread, widest)
    for clip in _CLIPS:
        distances = np.abs(scores - centre)
        kept = scores[distances <= max(clip * _pooled(spread, count), distances.min())]
        centre, count = float(np.median(kept)), kept.size
        spread = min(widest, float(kept.std(ddof=1)) / _CLIPPED_SPREAD) if count > 1 else 0.0
    return Healthy(centre, spread, count)


def _in_logs(shortfall: float) -> float:
    """Speeds that are normal have logarithms with a longer slow tail than a normal one."""
    return -math.log1p(-min(shortfall, _WIDEST_SHORTFALL))


def high_median(values: NDArray[np.float64]) -> float:
    """Take the higher of two middle values, so that the faster of two devices is the standard."""
    return float(np.partition(values, values.size // 2)[values.size // 2])


def _pooled(spread: float, count: int) -> float:
    squares = (count - 1) * spread**2 + USUAL_SPREAD_WEIGHT * USUAL_SPREAD**2
    return math.sqrt(squares / (count - 1 + USUAL_SPREAD_WEIGHT))
