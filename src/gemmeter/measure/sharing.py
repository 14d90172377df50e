"""True times on a GPU that other programs are using, or else none.

A GPU runs one program's kernels at a time, in slices of a few milliseconds. The driver's list of
processes does not tell an idle neighbour from a busy one, and may leave out those that draw or that
run in another container. So the time that they take is measured, as gaps in a chain of short spins.
"""

import math
import os
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from statistics import fmean, median

import torch

from gemmeter import compat
from gemmeter.devices.clock import Clock
from gemmeter.records.energy import SHARED_FROM
from gemmeter.records.environment import is_gpu

ALLOW_SHARED = "GEMMETER_ALLOW_SHARED_GPU"

# A spin is far shorter than a time slice, and far longer than it takes to launch.
_SPIN_CYCLES = 250_000
_GLANCE_SPINS, _CLOSE_SPINS = 32, 320
_NEIGHBOURING_SPINS = 2


class Sharing:
    """Looks now and then at how much of the GPU's time other programs take.

    The GPU must be PyTorch's current device. A CPU is never looked at.
    """

    def __init__(self, device: str, clock: Clock, pause_s: float = 0.25) -> None:
        self._clock, self._pause_s = clock, pause_s
        self._looks = is_gpu(device) and not os.environ.get(ALLOW_SHARED)
        self._shares: list[float] = []
        self._looked_s = -math.inf

    @property
    def taken_share(self) -> float | None:
        return fmean(self._shares) if self._shares else None

    @property
    def is_shared(self) -> bool:
        return (self.taken_share or 0) > SHARED_FROM

    def look_if_due(self) -> None:
        if self._clock.now_s() - self._looked_s >= self._pause_s:
            self.look()

    def look(self, closely: bool = False) -> None:
        """Glance at the GPU, and look closely if that shows a gap, which may be a single one."""
        if not self._looks:
            return
        share = None if closely else gap_share(_spin_times_s(_GLANCE_SPINS))
        if share is None or share > SHARED_FROM:
            share = gap_share(_spin_times_s(_CLOSE_SPINS))
        self._shares += [] if share is None else [share]
        self._looked_s = self._clock.now_s()


def gap_share(spins_s: Sequence[float]) -> float | None:
    """Give the share of the time that was lost in gaps, or None if there are too few spins.

    Each spin is held against those around it, since the clock may be changing.
    """
    if len(spins_s) < _GLANCE_SPINS / 2:
        return None
    lost_s = 0.0
    for place, spin_s in enumerate(spins_s):
        start = min(max(place - _NEIGHBOURING_SPINS, 0), len(spins_s) - 2 * _NEIGHBOURING_SPINS - 1)
        usual_s = median(spins_s[start : start + 2 * _NEIGHBOURING_SPINS + 1])
        lost_s += spin_s - usual_s if spin_s > 1.5 * usual_s else 0
    return lost_s / sum(spins_s)


def _spin_times_s(spins: int) -> list[float]:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(spins + 1)]
    for mark in marks:
        compat.spin_gpu(_SPIN_CYCLES)
        mark.record()
    # Up to the first mark that is still to come, the GPU may have waited for the host.
    ahead = list(dropwhile(lambda mark: mark.query(), marks))
    marks[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(ahead)]
