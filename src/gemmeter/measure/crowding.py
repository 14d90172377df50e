"""True times on a CPU that other programs are using, or else none.

Threads that meet at a barrier all wait for the one that lost its core, which can make a small
product a hundred times slower, and no clock can undo that. So a problem whose threads were kept
waiting is measured again on fewer. A lone thread's waits are known exactly, and are left out.
"""

import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import TypeVar

from threadpoolctl import threadpool_limits

from gemmeter.devices.cpu import allowed_cpus
from gemmeter.devices.scheduling import Usage, watch_other_programs
from gemmeter.records.result import CROWDED_SHARE

_MOST_SPOILED = 1 / 3
"""The median stays among the good samples while no more than this share is spoiled."""
_BUSY_CORES = 0.2
_LOOK_S = 0.1

K = TypeVar("K")


class Crowded(Exception):
    """The problem must be measured again, on the threads that are now chosen."""


def free_cores(slack: float = _BUSY_CORES) -> int:
    """Count the cores that other programs leave free, overlooking `slack` cores of their work."""
    other_programs = watch_other_programs()
    time.sleep(_LOOK_S)
    return len(allowed_cpus()) - math.ceil(other_programs() - slack)


def fitting_threads(most: int, limit: int) -> int:
    """Choose all threads, half or one. So few choices let two runs agree more often."""
    return next((threads for threads in (most, most // 2) if 0 < threads <= limit), 1)


class ThreadChoice:
    """Chooses how many threads a run's problems are timed on, as other programs come and go."""

    def __init__(self, most: int) -> None:
        self.most = self.threads = most
        self.begin_problem()

    def begin_problem(self, threads: int | None = None) -> None:
        """Begin on the threads given, or else on those that are likely to find a core."""
        self._is_retry = False
        self._fallback: int | None = None
        """The threads to go back to, once every thread has been tried for an unruly kernel."""
        if threads:
            self.threads = min(threads, self.most)
        elif self.threads < self.most:
            self.threads = fitting_threads(self.most, free_cores())

    @contextmanager
    def applied(self) -> Iterator[int]:
        """Hold every library's thread pool to the choice, so that all kernels get the same."""
        with ExitStack() as undo:
            if self.threads < self.most:
                if numba := sys.modules.get("numba"):
                    undo.callback(numba.set_num_threads, numba.get_num_threads())
                    numba.set_num_threads(min(self.threads, numba.get_num_threads()))
                undo.enter_context(threadpool_limits(self.threads))
            yield self.threads

    def untimeable(self, samples: Mapping[K, Sequence[Usage]], others_cores: float) -> list[K]:
        """List the kernels that can have no true time, or raise Crowded if another try may help.

        `others_cores` is how many cores other programs used during the samples.
        """
        is_busy = others_cores > _BUSY_CORES
        if self._fallback and self.threads == self.most:
            if not is_busy:
                return []
            self.threads = self._fallback
            raise Crowded
        if self.threads > 1 and any(map(_is_spoiled, samples.values())):
            # The first disturbance may have passed already, so the same threads get a second try.
            limit = min(self.threads - self._is_retry, free_cores())
            self.threads, self._is_retry = fitting_threads(self.most, limit), True
            raise Crowded
        unruly = [kernel for kernel in samples if self._exceeds_threads(samples[kernel])]
        if is_busy or self._fallback:
            return unruly
        if unruly and self.threads < self.most:
            # The kernel's own threads were the crowd, and their waits are part of its time.
            self.threads, self._fallback = self.most, self.threads
            raise Crowded
        return []

    def _exceeds_threads(self, samples: Sequence[Usage]) -> bool:
        if self.threads == 1:
            return not _is_alone(samples)
        running_s = sum(each.running_s + each.helpers_running_s for each in samples)
        wall_s = sum(each.wall_s for each in samples)
        return self.threads < self.most and running_s > (self.threads + 0.5) * wall_s


def own_time_s(sample: Usage, threads: int) -> float:
    """Give the time that a sample would have taken had a core been free, where that is known."""
    return sample.wall_s - (sample.queued_s if threads == 1 and _is_alone([sample]) else 0)


def waiting_shares(samples: Sequence[Usage], threads: int) -> tuple[float, float]:
    """Give the share of time spent waiting for a core that is in the samples, and that left out."""
    left_out_s = [each.wall_s - own_time_s(each, threads) for each in samples]
    kept = [
        min(1, max(0, each.longest_queued_s - out_s) / (each.wall_s - out_s))
        for each, out_s in zip(samples, left_out_s, strict=True)
    ]
    return median(kept), sum(left_out_s) / sum(each.wall_s for each in samples)


def _is_spoiled(samples: Sequence[Usage]) -> bool:
    spoiled = sum(each.longest_queued_s > CROWDED_SHARE * each.wall_s for each in samples)
    return spoiled > _MOST_SPOILED * len(samples)


def _is_alone(samples: Sequence[Usage]) -> bool:
    """Tell whether the calling thread did the work. Idle threads wake now and then too."""
    allowed_s = sum(max(each.running_s / 4, each.wall_s / 50) for each in samples)
    return sum(each.helpers_running_s for each in samples) <= allowed_s
