"""Calls a kernel on fenced and poisoned memory, and reports the plainest sign of a fault."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from gemmeter import compat
from gemmeter.commands.check.fences import INPUT_FENCE, OUTPUT_FENCE, Allocations, Breach, Fenced
from gemmeter.commands.check.request import Watchdog
from gemmeter.devices.backend import backend_of
from gemmeter.formatting import count
from gemmeter.kernels.interface import Kernel
from gemmeter.kernels.user.arrays import as_tensor
from gemmeter.measure import inputs
from gemmeter.measure.fingerprint import VerdictCache, same_bits
from gemmeter.measure.formula import Operands
from gemmeter.measure.inputs import POISON
from gemmeter.measure.timers import Call
from gemmeter.measure.user_formula import formula_for
from gemmeter.measure.verify import Accuracy
from gemmeter.records.check import FaultKind, Trial
from gemmeter.records.environment import Device

_HOLD_CYCLES = 40_000_000
"""This is about 20 ms, which is long enough for a function to queue all its work behind it."""
_THREAD_WAIT_S, _POOL_WAIT_S = 2.0, 0.02


@dataclass
class GuardedCall:
    """Records what one call did with its operands."""

    operands: Operands
    returned: object
    c: Tensor | None
    """A copy of the result as it was when the call returned, if it has the right form."""
    accuracy: Accuracy
    fenced: bool
    """Whether anything that could be the result had a fence around it."""
    took_s: float
    symptom: FaultKind | None = None
    message: str = ""


class GuardedKernel:
    """Holds one trial's tensors, which keep their addresses between calls as they do in timing."""

    def __init__(
        self,
        kernel: Kernel,
        device: Device,
        trial: Trial,
        watchdog: Watchdog,
        around: int = INPUT_FENCE,
    ) -> None:
        self.kernel, self.device, self.trial, self.watchdog = kernel, device, trial, watchdog
        self._verdicts, self._verified_on = VerdictCache(keep_copy=True), cast(Operands, ())
        watchdog.restart()
        self.formula, self._around = formula_for(trial, device, [kernel]), around
        self._product = kernel.prepare(trial, device)
        self._fenced: list[Fenced] = []
        self.out = Fenced(self.formula.output(), POISON, OUTPUT_FENCE)

    def operands(self, seed: int) -> Operands:
        return self.formula.operands(self.trial.inputs, seed)

    def negated(self, call: GuardedCall, place: int) -> Operands:
        """Return a right call's operands with one negated, and foresee the verdict on those."""
        assert self.formula.is_odd and call.c is not None
        operands = tuple(x.clone() if i == place else x for i, x in enumerate(call.operands))
        inputs.negate(operands[place])
        self._verified_on = operands
        self._verdicts.add(call.c, call.accuracy, negated=True)
        return operands

    def exercise(self, calls: int, limit_s: float) -> None:
        """Call again and again on the latest values, as a timer does, and look at nothing."""
        call, deadline_s = self._bound(), time.monotonic() + limit_s
        self.watchdog.restart(limit_s)
        for turn in range(calls):
            call()
            if turn % 16 == 0:
                backend_of(self.device.id).synchronize()
            if time.monotonic() > deadline_s:
                break

    def call(
        self, operands: Operands, *, unset: int | None = POISON, queued: bool = False
    ) -> GuardedCall:
        """Compute on these values.

        Memory that the kernel has not set is poisoned, or zero if `unset` is 0. None leaves the
        kernel's own allocations alone. If `queued`, the operands arrive behind other work on the
        GPU's current stream. If B is given as A itself, the kernel gets one tensor as both.
        """
        self._fenced = self._fenced or [Fenced(x, POISON, self._around) for x in operands]
        out = self.out.tensor
        self.formula.reset(out, operands, poison=unset != 0)
        allocations = Allocations(out.device, out.numel(), unset or 0)
        watched = unset is not None and not compat.dispatch_modes_spoil_compiling()
        threads = set(threading.enumerate())
        call = self._bound(b_is_a=len(operands) > 1 and operands[1] is operands[0])

        self.watchdog.restart()
        if queued:
            compat.spin_gpu(_HOLD_CYCLES)
        for fenced, values in zip(self._fenced, operands, strict=True):
            # Writing through `data` leaves no version counter to tell a cache of the new values.
            fenced.tensor.data.copy_(values)
        if not queued:
            backend_of(self.device.id).synchronize()
        started_s = time.perf_counter()
        with torch_threads(self.device.threads), allocations if watched else nullcontext():
            returned = call()
        returned = as_tensor(returned, self.trial, self.device.id)
        form, c = self.formula.malformed(returned), None
        if not form:
            c = returned.detach().clone(memory_format=torch.contiguous_format)
        backend_of(self.device.id).synchronize()
        took_s = time.perf_counter() - started_s

        self.watchdog.restart()
        accuracy = Accuracy(form) if c is None else self._verify(operands, c)
        is_fenced = self.out.is_memory_of(returned) or bool(allocations.fenced)
        made = GuardedCall(operands, returned, c, accuracy, is_fenced, took_s)
        if not made.accuracy.ok:
            _wait_for_threads(threads)
        made.symptom, made.message = self._symptom(made, allocations.fenced)
        return made

    def _bound(self, b_is_a: bool = False) -> Call:
        tensors = [fenced.tensor for fenced in self._fenced]
        if b_is_a:
            tensors[1] = tensors[0]
        return self.formula.bind(self._product, tuple(tensors), self.out.tensor)

    def _verify(self, operands: Operands, c: Tensor) -> Accuracy:
        if self._verified_on is not operands:
            self._verified_on = operands
            self._verdicts.clear()
        known = self._verdicts.find(c)
        return known or self._verdicts.add(c, self.formula.verify(operands, [c])[0])

    def _symptom(self, call: GuardedCall, allocated: list[Fenced]) -> tuple[FaultKind | None, str]:
        """Return the most direct sign of a fault, since it would explain any others."""
        for fenced in (self.out, *allocated, *self._fenced):
            if breach := fenced.breach():
                return "write outside", _describe(breach, self._name(fenced, call), fenced.tensor)
        for name, given, fenced in zip(
            self.formula.names, call.operands, self._fenced, strict=True
        ):
            now = fenced.tensor
            if (now.shape, now.stride()) != (given.shape, given.stride()):
                return "changed input", f"the shape or strides of {name} were changed in place"
            if not same_bits(given, now):
                changed = (inputs.bits(given) != inputs.bits(now)).nonzero()
                return "changed input", (
                    f"{len(changed):,} of {name}'s {given.numel():,} entries changed, "
                    f"the first at {name}{changed[0].tolist()}"
                )
        if call.c is None:
            return "wrong form", call.accuracy.fault or ""
        assert isinstance(call.returned, Tensor)
        if not same_bits(call.c, call.returned):
            late = int((inputs.bits(call.c) != inputs.bits(call.returned.detach())).sum())
            where = "another stream" if self.device.is_gpu else "a thread"
            return "still running", (
                f"{late:,} of {call.c.numel():,} entries were written by {where} "
                "after the call was over"
            )
        return (None, "") if call.accuracy.ok else ("wrong values", call.accuracy.fault or "")

    def _name(self, fenced: Fenced, call: GuardedCall) -> str:
        if fenced in self._fenced:
            return self.formula.names[self._fenced.index(fenced)]
        if fenced.is_memory_of(call.returned):
            return "C"
        return f"a buffer of shape {tuple(fenced.tensor.shape)}"


@contextmanager
def torch_threads(threads: int | None) -> Iterator[None]:
    """Give PyTorch this many threads for a while. None leaves it as it is."""
    before = torch.get_num_threads()
    if threads in (None, before):
        yield
        return
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _wait_for_threads(earlier: set[threading.Thread]) -> None:
    """Give work left on the CPU the time to land. A pool's threads outlive their work."""
    deadline_s = time.monotonic() + _THREAD_WAIT_S
    for thread in set(threading.enumerate()) - earlier:
        thread.join(max(0.0, deadline_s - time.monotonic()))
    if threading.active_count() > 1:
        time.sleep(_POOL_WAIT_S)


def _describe(breach: Breach, name: str, tensor: Tensor) -> str:
    size = tensor.numel()
    reaches = [
        *([f"{-breach.first:,} before its start"] if breach.first < 0 else []),
        *([f"{breach.last - size + 1:,} past its end"] if breach.last >= size else []),
    ]
    text = f"{count(breach.count_entries, 'value')} written outside {name}, as far as "
    text += " and ".join(reaches)
    if tensor.dim() == 2 and tensor.is_contiguous() and breach.last >= size:
        text += f" (row {breach.last // tensor.shape[1]}, where the last is {len(tensor) - 1})"
    return text
