"""The worker's side of the trials: runs one type's, and finds the smallest that fails."""

import math
import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from gemmeter.commands.check import trials
from gemmeter.commands.check.autotuning import Configurations, compiling_ahead
from gemmeter.commands.check.diagnosis import diagnose, left_over
from gemmeter.commands.check.guarded_call import GuardedCall, GuardedKernel, torch_threads
from gemmeter.commands.check.inspection import is_triton
from gemmeter.commands.check.request import LOADING_PATIENCE, TrialRequest, TrialResults, Watchdog
from gemmeter.commands.check.screening import Screen
from gemmeter.devices.backend import backend_of
from gemmeter.formatting import count, listing
from gemmeter.kernels.user.errors import KernelError
from gemmeter.measure.fingerprint import same_bits
from gemmeter.measure.formula import Operands
from gemmeter.measure.time_estimate import TimeEstimator
from gemmeter.measure.verify import LEAST_MEMORY_BYTES
from gemmeter.measure.worker import describe
from gemmeter.records.check import Coverage, Fault, FaultKind, Trial
from gemmeter.records.errors import InputError

_NO_MEMORY = "too little memory is free"
_ALWAYS_TRIED_FLOPS = 2 * 16**3
_NEEDS_GPU = ("active drivers", "(cpu tensor?)", "not compiled with CUDA", "no NVIDIA driver")
_INTERPRETER_HINT = ". TRITON_INTERPRET=1 checks a Triton kernel without one"
_CUDA_BAD_ADDRESS = re.compile(r"(illegal|misaligned)(?!.*instruction)")
_ENDURANCE_CALLS, _ENDURANCE_S = 1100, 0.3
_OUT_OF_TIME = (
    "they did not fit into {:g} s of its calls (--trial-time), which a busy machine slows"
)
_MEDIUM_FLOPS = 2**27
"""Once a kernel has failed, larger trials than this would add nothing but time."""
_ONE_THREAD_FLOPS = 2**30
_REPEATS, _LEAST_REPEATS, _REPEATING_S = 24, 2, 0.4
_NOTABLE_S = 0.01
_SHRINKING_S = 4.0
_COPIES = 6
"""A trial holds this many copies of its operands and result at once."""

# These make later calls wrong in every way, so they hide plain wrong values.
_STATEFUL: set[FaultKind] = {"left over", "still running", "early start"}
_NOT_OF_SHAPE = {"varies", "left over", "low precision", "hard inputs", "transposed"}
_REUSED = "It returns the same buffer again, so a call overwrites the result before."


class _Failure(NamedTuple):
    fault: Fault
    """The fault before any diagnosis, so that its kind is the symptom."""
    guarded: GuardedKernel | None = None
    call: GuardedCall | None = None
    turn: int = 0
    """Which of an autotuner's configurations was in use."""


Steps = Generator[Trial | TrialResults, None, _Failure | None]


class _DeviceLost(Exception):
    """A CUDA error has occurred that fails every later call in this process."""


def run(request: TrialRequest, watchdog: Watchdog) -> Iterator[Trial | TrialResults]:
    """Yield each trial before it starts, and the results whenever they change.

    The kernel may end this process at any moment, and the parent then goes by what it has heard.
    """
    backend = backend_of(request.device.id)
    backend.claim(request.device)
    loop = _TrialLoop(request, watchdog)
    results = loop.results
    with watchdog.watching():
        try:
            watchdog.restart((LOADING_PATIENCE - 1) * request.timeout_s)
            request.kernel.load()
            with ExitStack() as stack:
                if is_triton(request.kernel):
                    if request.thorough and request.device.is_gpu:
                        stack.enter_context(compiling_ahead(request, watchdog))
                    stack.enter_context(loop.configurations.imposed())
                yield from loop.run()
        except KernelError as error:
            results.faults.append(loop.fault_from(error))
        except _DeviceLost as error:
            kind: FaultKind = "illegal access" if _CUDA_BAD_ADDRESS.search(str(error)) else "crash"
            results.record_loss(kind, str(error), loop.current, request.kernel.file)
    yield results
    del loop
    if not results.device_lost:
        backend.release_cached()


def _with_one_change(operands: Operands, place: int) -> Operands:
    """Change one entry on an operand's diagonal, which keeps it symmetric or triangular."""
    changed = operands[place].clone()
    if changed.numel() and changed.dtype not in (torch.bool, torch.int32, torch.int64):
        index = (2 * min(changed.shape, default=0) // 3,) * changed.dim()
        changed[index].copy_(torch.tensor(7.0))
    return (*operands[:place], changed, *operands[place + 1 :])


class _TrialLoop:
    def __init__(self, request: TrialRequest, watchdog: Watchdog) -> None:
        self.request, self.watchdog = request, watchdog
        self.kernel, self.device = request.kernel, request.device
        self.backend = backend_of(request.device.id)
        self.results = TrialResults(Coverage(dtype=request.dtype))
        self.current: Trial | None = None
        self.estimator = TimeEstimator(request.device.id)
        self.configurations = Configurations(request.timed)
        self.free_bytes = self.backend.free_bytes()
        self.kernel_s = 0.0
        """The time that the kernel's own calls have taken."""
        self.outcomes: dict[Trial, FaultKind | None] = {}
        self.failures: dict[FaultKind, _Failure] = {}
        """For each symptom, the failure that is easiest to diagnose: the largest small one."""

    def run(self) -> Iterator[Trial | TrialResults]:
        for trial in self.request.trials:
            if self.failures and (trial.inputs != "normal" or trial.flops > _MEDIUM_FLOPS):
                continue
            if not self._leave_out_if_too_large(trial):
                yield from self._try(trial)
        if not self.failures:
            yield from self._try_regimes()
        if not self.failures and self.request.thorough:
            yield from self._look_for_races()
        self._note_configurations()

        if self.failures.keys() & _STATEFUL:
            self.failures.pop("wrong values", None)
        faults = self.results.faults = list(map(self._diagnose, self.failures.values()))
        yield self.results
        for fault, symptom in zip(faults, self.failures, strict=True):
            yield from self._shrink(symptom, fault)
        # One mistake may have two symptoms, as a transposed result has when it is not square.
        self.results.faults = list({fault.kind: fault for fault in faults}.values())
        is_of_shape = not any(fault.kind in _NOT_OF_SHAPE for fault in faults)
        if is_of_shape and (note := trials.suggest_limit(self.outcomes, self.kernel.limits)):
            self.results.notes.insert(0, note)

    def _try_regimes(self) -> Iterator[Trial | TrialResults]:
        request, start_s = self.request, self.kernel_s
        # A slow kernel keeps half of its time for the shapes that come from its own source.
        for trial in self._affordable(request.regime_trials, start_s + request.regime_limit_s / 2):
            yield from self._try(trial, brief=True)
        for trial in self._affordable(request.screened_trials, start_s + request.regime_limit_s):
            yield from self._screen(trial)

    def _affordable(self, listed: list[Trial], deadline_s: float) -> Iterator[Trial]:
        """Yield the new trials for which there is time and memory, until one has failed."""
        for trial in listed:
            if self.failures:
                return
            if trial in self.outcomes:
                continue
            if self.kernel_s > deadline_s:
                self.results.left_out[trial] = _OUT_OF_TIME.format(self.request.regime_limit_s)
            elif not self._leave_out_if_too_large(trial):
                yield trial

    @cached_property
    def _screener(self) -> Screen:
        return Screen(self.kernel, self.device, self.request.dtype, self._seed())

    def _screen(self, trial: Trial) -> Iterator[Trial | TrialResults]:
        self.current = trial
        yield trial
        self.watchdog.restart()
        self.configurations.select_one(trial, self.results.coverage.screened)
        try:
            with self._threads_for(trial):
                fault = self._screener.fault_at(trial)
        except torch.OutOfMemoryError:
            self.results.left_out[trial] = _NO_MEMORY
            return
        except Exception as error:  # noqa: BLE001 - any but the kernel's own is raised again.
            fault = self._kernels_fault(error)
        self.kernel_s += self._screener.took_s
        if not fault:
            self.results.coverage.screened += 1
        # A whole trial tells more. If that passes, the fault depends on earlier calls or on chance.
        elif not (yield from self._try(trial)):
            fault.seen_at = fault.smallest = trial
            if fault.kind == "wrong values":
                fault.kind, fault.message = "varies", f"wrong in one call of three; {fault.message}"
            self.outcomes[trial] = fault.kind
            yield from self._record(trial, _Failure(fault))

    def _threads_for(self, trial: Trial) -> AbstractContextManager[None]:
        # On a busy CPU, threads that wait for each other would take most of a small trial.
        return torch_threads(1 if trial.flops <= _ONE_THREAD_FLOPS else self.device.threads)

    def _kernels_fault(self, error: Exception) -> Fault:
        """Return the fault of a call that raised. An error that ends all trials is raised again."""
        self._require_device()
        if not isinstance(error, KernelError) or error.compiling:
            raise error
        return self.fault_from(error)

    def _note_configurations(self) -> None:
        used, unfit = self.configurations.used, set(self.configurations.unfit)
        if used and not self.failures:
            self.results.coverage.configurations = len(used)
        if unfit := unfit - used:
            self.results.notes.append(
                f"The autotuner passes over {count(len(unfit), 'configuration')} that this GPU "
                f"cannot launch: {listing((f'({each})' for each in sorted(unfit)), most=3)}."
            )

    def fault_from(self, error: KernelError) -> Fault:
        """Turn the kernel's error into a fault, or raise InputError if this machine is to blame."""
        if isinstance(error.__cause__, ModuleNotFoundError):
            raise InputError(f"{error}. Install it beside gemmeter") from error
        if not self.device.is_gpu and any(sign in error.message for sign in _NEEDS_GPU):
            raise InputError(
                f"{self.kernel.name} needs a GPU, and was run on the CPU ({error})"
                + ("" if os.environ.get("TRITON_INTERPRET") == "1" else _INTERPRETER_HINT)
            ) from error
        return Fault(
            kind="compile error" if error.compiling else "exception",
            message=error.message,
            seen_at=self.current,
            smallest=self.current,
            file=self.kernel.file if error.file == str(self.kernel.origin) else error.file,
            line=error.line,
        )

    def _leave_out_if_too_large(self, trial: Trial) -> bool:
        needed_bytes = _COPIES * (trial.operand_bytes + trial.result_bytes) + LEAST_MEMORY_BYTES
        limit_s, left_out = self.request.longest_call_s, self.results.left_out
        longest_s = self.estimator.longest_s(self.kernel.name, trial)
        if refusal := self.kernel.refusal(trial, self.device):
            raise InputError(f"{self.kernel.name} {refusal}")
        if needed_bytes > self.free_bytes:
            left_out[trial] = _NO_MEMORY
        elif trial.flops > _ALWAYS_TRIED_FLOPS and longest_s > limit_s:
            left_out[trial] = f"a call might take over {limit_s:g} s (--call-limit)"
            self.results.too_slow.add(trial)
        return trial in left_out

    def _try(self, trial: Trial, repeated: bool = False, brief: bool = False) -> Steps:
        failure = yield from self._attempt(trial, repeated, brief)
        yield from self._record(trial, failure)
        return failure

    def _record(self, trial: Trial, failure: _Failure | None) -> Iterator[TrialResults]:
        coverage = self.results.coverage
        if self.outcomes.get(trial, "left out") is None:
            sizes = zip(coverage.longest or (1, 1, 1), (trial.m, trial.n, trial.k), strict=True)
            m, n, k = map(max, sizes)
            coverage.longest = m, n, k
            coverage.largest = max(coverage.largest or trial, trial, key=trials.rank)
        coverage.passed = sum(symptom is None for symptom in self.outcomes.values())
        coverage.failed = len(self.outcomes) - coverage.passed
        if failure:
            symptom = failure.fault.kind
            if symptom not in self.failures:
                self.results.faults.append(failure.fault)
            is_clearer = symptom != "exception" and min(trial.m, trial.n) > 4 and trial.k < 1024
            if symptom not in self.failures or is_clearer:
                self.failures[symptom] = failure
        yield self.results

    def _attempt(self, trial: Trial, repeated: bool = False, brief: bool = False) -> Steps:
        self.current = trial
        yield trial
        try:
            with self._threads_for(trial):
                guarded = GuardedKernel(self.kernel, self.device, trial, self.watchdog)
                call = self._repeat(guarded) if repeated else self._call_each_way(guarded, brief)
        except torch.OutOfMemoryError:
            self.results.left_out[trial] = _NO_MEMORY
            return None
        except Exception as error:  # noqa: BLE001 - any but the kernel's own is raised again.
            failure = _Failure(self._kernels_fault(error))
        else:
            if not call.symptom:
                self.outcomes[trial] = None
                return None
            if self.configurations.latest:
                call.message += f"; with the configuration ({self.configurations.latest})"
            fault = Fault(kind=call.symptom, message=call.message, seen_at=trial, smallest=trial)
            failure = _Failure(fault, guarded, call, self.configurations.turn)
        self.outcomes[trial] = failure.fault.kind
        return failure

    def _call_each_way(self, guarded: GuardedKernel, brief: bool) -> GuardedCall:
        """Call twice, then with each further configuration of an autotuner, and then as A A."""
        turns = self.configurations.turns(guarded.trial)
        next(turns)
        call = self._call_twice(guarded, brief)
        while not call.symptom and next(turns, None):
            call = guarded.call(call.operands)
            self.kernel_s += call.took_s
        if not (call.symptom or brief) and trials.can_square(guarded.trial):
            a, _, *terms = call.operands
            call = guarded.call((a, a, *terms))
            call.message += "; A and B were one tensor"
        return call

    def _call_twice(self, guarded: GuardedKernel, brief: bool) -> GuardedCall:
        """Call with poisoned allocations, and then as the timer will, with new values in place."""
        trial, seed = guarded.trial, self._seed()
        first = guarded.call(guarded.operands(seed))
        if first.symptom in ("changed input", "write outside"):
            return first
        if brief and guarded.formula.is_odd and not first.symptom:
            # A negated operand needs no second reference. A and B take turns to be that one.
            second = guarded.call(guarded.negated(first, len(self.outcomes) % 2), unset=None)
        else:
            second = guarded.call(guarded.operands(seed + 1), unset=None)
        self.kernel_s += first.took_s + second.took_s
        if not brief or second.took_s > _NOTABLE_S:
            self.estimator.note(self.kernel.name, trial, second.took_s)
        if first.symptom:
            return first
        if second.symptom == "wrong values" and (kept := left_over(guarded, second, first)):
            second.symptom, second.message = "left over", f"{kept}; {second.message}"
        if not second.symptom:
            self.results.fenced |= first.fenced
            if not brief and trial.inputs == "normal" and trial.m * trial.n > 1000:
                self.results.coverage.precision_bits = second.accuracy.precision_bits
            assert first.c is not None and isinstance(first.returned, Tensor)
            is_overwritten = not same_bits(first.c, first.returned)
            if is_overwritten and not guarded.out.is_memory_of(first.returned):
                self.results.notes = [_REUSED]
        return second

    def _look_for_races(self) -> Iterator[Trial | TrialResults]:
        """Repeat the largest trials, since a race shows only now and then, most on a full GPU."""
        tried = [trial for trial in self.request.trials if trial in self.outcomes]
        passed = [t for t in tried if t.inputs == "normal" and min(t.m, t.n) > 1]
        medium = [trial for trial in passed if trial.flops <= _MEDIUM_FLOPS]
        chosen = [max(group, key=trials.rank) for group in (medium, passed) if group]
        # A small trial can be called a thousand times, by when a kernel may have changed its ways.
        small = [trial for trial in passed if min(trial.m, trial.n, trial.k) >= 16]
        for trial in dict.fromkeys([*chosen, *sorted(small, key=trials.rank)[:1]]):
            if (yield from self._try(trial, repeated=True)):
                return

    def _repeat(self, guarded: GuardedKernel) -> GuardedCall:
        operands = guarded.operands(seed := self._seed())
        self.configurations.select_one(guarded.trial)
        first, coverage = guarded.call(operands), self.results.coverage
        deadline_s = time.monotonic() + _REPEATING_S
        call = first
        for turn in range(_REPEATS):
            if call.symptom or (turn >= _LEAST_REPEATS and time.monotonic() > deadline_s):
                break
            call = guarded.call(operands)
            same = call.c is not None and first.c is not None and same_bits(call.c, first.c)
            coverage.repeatable = same and coverage.repeatable is not False
        for place in range(len(operands)) if guarded.trial.flops <= _MEDIUM_FLOPS else ():
            if call.symptom:
                break
            # A cache whose key is a sample of the values would take these for the same.
            earlier, call = call, guarded.call(_with_one_change(call.operands, place), unset=None)
            if call.symptom == "wrong values" and (kept := left_over(guarded, call, earlier)):
                call.symptom, call.message = "left over", f"after one entry changed, {kept}"
        if not call.symptom:
            guarded.exercise(_ENDURANCE_CALLS, _ENDURANCE_S)
            call = guarded.call(guarded.operands(seed + 3), unset=None)
            if call.symptom == "wrong values" and (kept := left_over(guarded, call, first)):
                call.symptom, call.message = (
                    "left over",
                    f"after many calls, {kept}; {call.message}",
                )
        for turn in (1, 2) if self.device.is_gpu else ():
            if call.symptom:
                break
            call = guarded.call(guarded.operands(seed + turn), unset=None, queued=True)
            if call.symptom == "wrong values" and not guarded.call(call.operands).symptom:
                call.symptom = "early start"
                call.message = f"it does not wait for the work that makes A and B; {call.message}"
        return call

    def _diagnose(self, failure: _Failure) -> Fault:
        if not (failure.guarded and failure.call):
            return failure.fault
        self.current, self.configurations.turn = failure.guarded.trial, failure.turn
        try:
            return diagnose(failure.guarded, failure.call)
        except (RuntimeError, MemoryError):
            self._require_device()
            return failure.fault  # The kernel raised on being called again.

    def _shrink(self, symptom: FaultKind, fault: Fault) -> Iterator[Trial | TrialResults]:
        """Find the fault's smallest shape, lowering one size at a time while the symptom stays."""
        best = min((t for t, seen in self.outcomes.items() if seen == symptom), key=trials.rank)
        limits, deadline_s = self.kernel.limits, time.monotonic() + _SHRINKING_S
        fault.smallest = best
        if symptom in _STATEFUL or fault.kind == "varies" or self.request.has_one_shape:
            return

        for names, step in zip(["mnk"] if limits.square else "mnk", limits.steps, strict=False):
            low, sizes = 0, trials.smaller_sizes(getattr(best, names[0]), step)
            while (high := getattr(best, names[0])) - low > step and time.monotonic() < deadline_s:
                upward = [size for size in sizes if low < size < high]
                size = upward[0] if upward else math.ceil((low + high) / 2 / step) * step
                trial = best.model_copy(update=dict.fromkeys(names, size))
                if trial not in self.outcomes:
                    yield from self._attempt(trial)
                if self.outcomes.get(trial) == symptom:
                    best = fault.smallest = trial
                else:
                    low = size

    def _seed(self) -> int:
        """Give each trial its own seed, or a result left over from the last would be right."""
        return (self.request.seed * 2**16 + 4 * len(self.outcomes)) % 2**63

    def _require_device(self) -> None:
        try:
            self.backend.synchronize()
        except RuntimeError as error:
            raise _DeviceLost(describe(error)) from error
