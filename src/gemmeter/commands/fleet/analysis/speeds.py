"""Finding the slow devices of one group, from their scores."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from gemmeter.commands.fleet.analysis.causes import find_suspects
from gemmeter.commands.fleet.analysis.outliers import (
    USUAL_SPREAD,
    WIDEST_CPU_SPREAD,
    WIDEST_GPU_SPREAD,
    Healthy,
    Scores,
    find_healthy,
)
from gemmeter.commands.fleet.analysis.summary import Summary, Work
from gemmeter.commands.fleet.ranking import Group, RankedDevice
from gemmeter.stats.expectations import SpeedCheck

# These are the chances of any false alarm in a healthy fleet, from the test of the whole plan, of
# each kind of work, and of each kernel and size. The closer look at suspects adds some more.
FALSE_ALARM_OVERALL = 0.01
FALSE_ALARM_BY_WORK = 0.004
FALSE_ALARM_BY_SLICE = 0.001
# This is the most often that a healthy fleet may have a device in doubt, though none is named.
FALSE_DOUBT = 0.025
# Healthy cards as a whole may fall this far short of gemmeter's table, as with other software.
TABLE_OFFSET = 0.015

WHOLE_PLAN = "the whole plan"


class _Test(NamedTuple):
    healthy: Healthy
    deviations: NDArray[np.float64]
    """Each device's score less the healthy centre."""
    limit: float
    """How far behind a device may be, if nothing else speaks against it."""
    too_slow: NDArray[np.bool_]


class SpeedTests:
    """Tests a group's scores. Suspects get less benefit of the doubt, and the sick get none."""

    def __init__(
        self, devices: Sequence[Summary], scores: Scores, fleet_size: int, min_effect: float
    ) -> None:
        self.least = -math.log1p(-min_effect)
        self._fastest = scores.fastest
        self._fleet_size = fleet_size
        self._suspects = np.array(find_suspects(devices))
        self._sick = np.array([bool(device.symptoms) for device in devices])
        self._widest = WIDEST_GPU_SPREAD if devices[0].key.on_gpu else WIDEST_CPU_SPREAD
        self._by_work = {
            work: self._test(each, FALSE_ALARM_BY_WORK / len(scores.by_work), work.sustained)
            for work, each in scores.by_work.items()
        }
        self._by_slice = {
            label: self._test(each, FALSE_ALARM_BY_SLICE / len(scores.by_slice))
            for label, each in scores.by_slice.items()
        }
        self._doubted_from = -float(ndtri(FALSE_DOUBT / fleet_size / max(len(self._by_work), 1)))
        """This is in standard deviations."""
        self._overall = None
        if self._by_work:
            every = np.array([test.deviations for test in self._by_work.values()])
            with np.errstate(invalid="ignore"):
                means = np.nansum(every, axis=0) / np.isfinite(every).sum(axis=0)
            self._overall = self._test(means, FALSE_ALARM_OVERALL)

    def describe(self, group: Group) -> None:
        """Fill in the standard that the group's devices were held to."""
        for work, (tflops, kernel) in self._fastest.items():
            centre = self._by_work[work].healthy.centre if work in self._by_work else 0
            group.typical_tflops[str(work)] = tflops * math.exp(centre)
            group.typical_kernels[str(work)] = kernel
        if overall := self._overall:
            group.spread = overall.healthy.spread if overall.healthy.devices > 1 else None
            group.threshold = _shortfall(-overall.limit)
            standards = (test.healthy for test in (overall, *self._by_work.values()))
            group.far_ahead = min(
                (each.devices for each in standards if each.outnumbered), default=0
            )

    def deviations(self, position: int) -> dict[Work, float]:
        """Give one device's deviation in each kind of work in which it was compared."""
        parts = ((work, float(test.deviations[position])) for work, test in self._by_work.items())
        return {work: part for work, part in parts if math.isfinite(part)}

    def shortfalls(self, position: int) -> dict[Work, float]:
        """Give the share that one device lacks, wherever that is large enough to matter."""
        parts = self.deviations(position).items()
        return {work: _shortfall(part) for work, part in parts if part < -self.least}

    def trails(self, position: int, lowest: SpeedCheck | None) -> bool:
        """Tell whether a device is so far behind its peers or its model that it is in doubt."""
        most_short = self._doubted_from * USUAL_SPREAD + TABLE_OFFSET
        if lowest and lowest.basis == "own" and 1 - lowest.share > max(self.least, most_short):
            return True
        return any(
            test.deviations[position]
            < -max(self.least, self._doubted_from * test.healthy.deviation)
            for test in self._by_work.values()
        )

    def judge(self, entry: RankedDevice, position: int) -> None:
        """Call a device ok or slow, if it was compared with any other."""
        if not self._overall or not self.deviations(position):
            return
        whole = float(self._overall.deviations[position])
        entry.verdict, entry.relative_speed = "ok", math.exp(whole)
        worst = _worst(self._by_work, position)
        # One kind of work is blamed only if it is clearly worse than the rest.
        if self._overall.too_slow[position] and not (worst and worst[0] < whole - self.least / 2):
            worst = whole, WHOLE_PLAN
        if worst := worst or _worst(self._by_slice, position):
            entry.verdict, entry.slower_by, entry.slow_in = "slow", _shortfall(worst[0]), worst[1]

    def _test(
        self, scores: NDArray[np.float64], false_alarm: float, sustained: bool = False
    ) -> _Test:
        # Heat and power limits tell only on a sustained load.
        suspects = self._suspects if sustained else self._sick
        scored = np.isfinite(scores)
        healthy = find_healthy(scores[scored], self._widest)
        trusted = scored & ~suspects
        # Suspects may raise the standard, but never lower it.
        if trusted.any() and (scored & suspects).any():
            among_trusted = find_healthy(scores[trusted], self._widest)
            if among_trusted.centre > healthy.centre + USUAL_SPREAD:
                healthy = among_trusted
        limit = healthy.reach(false_alarm / self._fleet_size)
        suspects = suspects | healthy.outnumbered
        chance = false_alarm / max(1, suspects.sum()) * scores.size / self._fleet_size
        closer = min(limit, healthy.reach_of_suspect(chance))
        limits = np.select([self._sick, suspects], [0, closer], limit)
        deviations = scores - healthy.centre
        too_slow = deviations < -np.maximum(limits, self.least)
        shown = max(self.least, closer if healthy.outnumbered else limit)
        return _Test(healthy, deviations, shown, too_slow)


def _worst(tests: dict[Work, _Test] | dict[str, _Test], position: int) -> tuple[float, str] | None:
    """Give the deviation and the name of the test that a device failed by most."""
    failed = ((test, name) for name, test in tests.items() if test.too_slow[position])
    return min(
        ((float(test.deviations[position]), str(name)) for test, name in failed), default=None
    )


def _shortfall(deviation: float) -> float:
    return -math.expm1(deviation)
