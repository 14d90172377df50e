"""Puts a Triton autotuner's configurations through the trials, and compiles them side by side."""

import time
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

import torch

from gemmeter import compat
from gemmeter.commands.check.request import TrialRequest, Watchdog
from gemmeter.devices.backend import backend_of
from gemmeter.devices.cpu import allowed_threads
from gemmeter.kernels.user.errors import KernelError
from gemmeter.measure import inputs
from gemmeter.measure.compiling import load_libraries
from gemmeter.measure.user_formula import formula_for
from gemmeter.measure.verify import verify
from gemmeter.records.check import Trial
from gemmeter.records.problem import Problem

_MOST_THREADS, _REHEARSAL_S = 16, 5.0
_MOST_REFUSALS = 12
"""A configuration may not suit one shape, but each failure to compile it takes time."""


class Configurations:
    """Chooses for every autotuner, so that no trial spends time on tuning or leaves one out."""

    def __init__(self, timed: Container[Trial], is_rehearsal: bool = False) -> None:
        self._timed, self._is_rehearsal = timed, is_rehearsal
        self.used: set[str] = set()
        self.unfit: Counter[str] = Counter()
        """How often each configuration could not be launched. An autotuner passes over those."""
        self.latest: str | None = None
        self.turn = self._offered = 0

    @contextmanager
    def imposed(self) -> Iterator[None]:
        with compat.autotuners_choose(self._choose):
            yield

    def turns(self, trial: Trial) -> Iterator[int]:
        """Select in turn each configuration that the trial is run with."""
        self.select_one(trial)
        yield 0
        for turn in range(1, self._offered if self._gets_all(trial) else 0):
            self.turn = turn
            yield turn

    def select_one(self, trial: Trial, turn: int = 0) -> None:
        """Select one of the trial's configurations. The turns go round and round them."""
        m, n, k = _alignments(trial)
        self._offered, self.latest = 0, None
        self.turn = turn if self._gets_all(trial) else 9 * m + 3 * n + k

    def _gets_all(self, trial: Trial) -> bool:
        """Triton compiles anew for each mix of alignments, so most mixed shapes get only one."""
        return trial in self._timed or set(_alignments(trial)) in ({1}, {2})

    def _choose(self, configs: Sequence[Any], launches: Callable[[Any], bool]) -> Any:
        self._offered = max(self._offered, len(configs))
        start = self.turn % len(configs)
        for config in (*configs[start:], *configs[:start]):
            name = str(config)
            is_hopeless = name not in self.used and self.unfit[name] >= _MOST_REFUSALS
            # A launch before the real one, as in tuning, shows a missing `reset_to_zero` too.
            if self._is_rehearsal or (not is_hopeless and launches(config)):
                self.latest = name
                self.used.add(name)
                return config
            self.unfit[name] += 1
        return configs[start]


def _alignments(trial: Trial) -> tuple[int, ...]:
    """Tell sizes apart as Triton does: 0 stands for 1, and 2 for a multiple of 16."""
    return tuple(0 if size == 1 else 1 if size % 16 else 2 for size in (trial.m, trial.n, trial.k))


@contextmanager
def compiling_ahead(request: TrialRequest, watchdog: Watchdog) -> Iterator[None]:
    """Fill Triton's disk cache beside the trials, by first going through them with no launches.

    That is done on a second copy of the user's code, whose state is then of no account. An error
    is ignored, since the trial that meets it again reports it.
    """
    device, threads = request.device, min(allowed_threads(), _MOST_THREADS)
    builds: dict[Hashable, Future[None]] = {}
    pool = ThreadPoolExecutor(threads, initializer=backend_of(device.id).claim, initargs=(device,))

    def on_launch(key: Hashable, build: Callable[[], None]) -> None:
        if key not in builds:
            builds[key] = pool.submit(build)

    try:
        with suppress(KernelError, torch.OutOfMemoryError):
            _rehearse(request, on_launch)
        _warm_up(request)
        # A trial that overtook the compilers would do their work again, and alone.
        for _ in islice(as_completed(builds.values()), max(0, len(builds) - threads)):
            watchdog.restart()
        yield
    finally:
        watchdog.restart()
        pool.shutdown(cancel_futures=True)


def _warm_up(request: TrialRequest) -> None:
    """Load what verifying and timing need, while this thread would only wait."""
    problem = Problem(m=2, n=2, k=2, dtype=request.dtype)
    a, b = inputs.operands(problem, request.device.id)
    verify(problem, a, b, inputs.poisoned_output(problem, request.device.id))
    load_libraries()


def _rehearse(
    request: TrialRequest, on_launch: Callable[[Hashable, Callable[[], None]], None]
) -> None:
    kernel, device = replace(request.kernel, copy=1), request.device
    configurations = Configurations(request.timed, is_rehearsal=True)
    # Screened shapes are too many to go through, so one stands for each mix of alignments.
    mixes = {(_alignments(t), t.layout, t.fused): t for t in request.screened_trials}
    every = [*request.trials, *mixes.values(), *request.regime_trials]
    with configurations.imposed():
        kernel.load()
        deadline_s = time.monotonic() + _REHEARSAL_S
        with compat.triton_launches_become(on_launch):
            for trial in takewhile(lambda _: time.monotonic() < deadline_s, every):
                formula = formula_for(trial, device, [kernel])
                product, operands = kernel.prepare(trial, device), formula.operands("zeros")
                call = formula.bind(product, operands, formula.output())
                for _ in configurations.turns(trial):
                    call()
