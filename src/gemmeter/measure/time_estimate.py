"""Predicting that a call would take too long, without making it."""

from collections.abc import Callable, Hashable
from math import inf

from gemmeter.devices.backend import backend_of
from gemmeter.records.problem import Problem


class TimeEstimator:
    """Predicts a call's time from the calls that were timed on the same device."""

    def __init__(self, device: str) -> None:
        self._slowest_flops = backend_of(device).slowest_flops_per_s
        self._times_s: dict[tuple[str, Problem], float] = {}
        self._latest_flops: dict[Hashable, float] = {}

    def note(self, kernel: str, problem: Problem, time_s: float) -> None:
        self._times_s[kernel, problem] = time_s
        self._latest_flops[kernel, problem.dtype] = problem.flops / time_s

    def longest_s(self, kernel: str, problem: Problem) -> float:
        """Return the most that a call should take, or zero if the kernel has not been timed.

        This needs no probe. The time may grow with any side, and need not fall as another shrinks.
        """
        m, n, k = problem.m, problem.n, problem.k
        bounds_s = (
            time_s * max(1, m / seen.m) * max(1, n / seen.n) * max(1, k / seen.k)
            for (name, seen), time_s in self._times_s.items()
            if name == kernel
        )
        return min(bounds_s, default=0.0)

    def overrun_s(
        self,
        kernel: str,
        problem: Problem,
        limit_s: float,
        probe: Callable[[Problem], float | None],
    ) -> float | None:
        """Return the predicted time if it is above the limit, else None.

        It works up through smaller problems of the same proportions, timing those not yet seen with
        `probe`, until one is long enough to scale from: a tiny one shows only its launch cost.
        """
        safe_flops = max(
            self._slowest_flops, self._latest_flops.get((kernel, problem.dtype), 0) / 16
        )
        steps = [problem]
        while (
            steps[-1].flops > safe_flops * limit_s and (smaller := _halved(steps[-1])) != steps[-1]
        ):
            steps.append(smaller)
            if (kernel, smaller) in self._times_s:
                break
        before_s = inf
        for step in reversed(steps[1:]):
            time_s = self._times_s.get((kernel, step)) or probe(step)
            if time_s is None:
                continue
            self.note(kernel, step, time_s)
            predicted_s = time_s * problem.flops / step.flops
            # A time that has not grown with the work is a fixed cost, such as a busy machine's.
            scales = time_s >= limit_s / 32 and time_s >= 3 * before_s
            if scales or time_s >= limit_s / 8 or predicted_s <= limit_s / 4:
                return predicted_s if predicted_s > limit_s else None
            before_s = time_s
        return None


def _halved(problem: Problem) -> Problem:
    """Long sides are halved to multiples of 128, which kernels with rules on alignment accept."""
    sides = {side: getattr(problem, side) for side in "mnk"}
    halves = {side: 128 * (size // 256) for side, size in sides.items() if size >= 256}
    return problem.model_copy(update=halves | {"batch": (problem.batch + 1) // 2})
