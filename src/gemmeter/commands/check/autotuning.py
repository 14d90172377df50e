"""Puts a Triton autotuner's configurations through the trials, and compiles them side by side."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch

from gemmeter import compat
from gemmeter.commands.check.request import TrialRequest, Watchdog
from gemmeter.devices.backend import backend_of
from gemmeter.devices.cpu import allowed_threads
from gemmeter.kernels.user.errors import KernelError
from gemmeter.measure.user_formula import formula_for
from gemmeter.records.check import Trial

_MOST_THREADS, _REHEARSAL_S = 12, 5.0
_MOST_REFUSALS = 12
"""A configuration may not suit one shape, but each failure to compile it takes time."""


class Configurations:
    """Chooses for every autotuner, so that no trial spends time on tuning or leaves one out."""

    def __init__(self, tries_all: bool, is_rehearsal: bool = False) -> None:
        self._tries_all, self._is_rehearsal = tries_all, is_rehearsal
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
        """Select in turn each configuration that the trial is run with.

        Triton compiles anew for each mix of sizes that are 1, multiples of 16 or neither. Shapes
        whose sizes are all of one kind get every configuration, and each other mix gets one.
        """
        kinds = [0 if size == 1 else 1 if size % 16 else 2 for size in (trial.m, trial.n, trial.k)]
        gets_all = self._tries_all or set(kinds) in ({1}, {2})
        self._offered, self.latest = 0, None
        self.turn = 0 if gets_all else 9 * kinds[0] + 3 * kinds[1] + kinds[2]
        yield 0
        for turn in range(1, self._offered if gets_all else 0):
            self.turn = turn
            yield turn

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


def compile_ahead(request: TrialRequest, watchdog: Watchdog) -> None:
    """Fill Triton's disk cache for all trials, by going through them with no kernel launched.

    That is done on a second copy of the user's code, whose state is then of no account. An error
    is ignored, since the trial that meets it again reports it.
    """
    device, threads = request.device, min(allowed_threads(), _MOST_THREADS)
    builds: dict[Hashable, Future[None]] = {}
    claim = backend_of(device.id).claim
    with ThreadPoolExecutor(threads, initializer=claim, initargs=(device,)) as pool:

        def on_launch(key: Hashable, build: Callable[[], None]) -> None:
            if key not in builds:
                builds[key] = pool.submit(build)

        with suppress(KernelError, torch.OutOfMemoryError):
            _rehearse(request, on_launch)
        for _ in as_completed(builds.values()):
            watchdog.restart()


def _rehearse(
    request: TrialRequest, on_launch: Callable[[Hashable, Callable[[], None]], None]
) -> None:
    kernel, device = replace(request.kernel, copy=1), request.device
    configurations = Configurations(request.has_one_shape, is_rehearsal=True)
    every = [*request.trials, *request.regime_trials]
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
