"""Tries a kernel on one shape in a small part of a trial's time, so that thousands can be tried.

The operands are cut from memory that is filled once, and the result is compared with a product in
working precision. Only a result that stands out from that one goes to the verifier.
"""

import math
import time
from functools import cache

import torch
from torch import Tensor

from gemmeter.commands.check.fences import OUTPUT_FENCE
from gemmeter.commands.check.guarded_call import torch_threads
from gemmeter.devices.backend import backend_of
from gemmeter.kernels import pytorch
from gemmeter.kernels.interface import Kernel
from gemmeter.kernels.user.arrays import as_tensor
from gemmeter.measure import inputs
from gemmeter.measure.formula import Formula, Operands
from gemmeter.measure.reference import ReferenceBlock, tolerance
from gemmeter.measure.user_formula import formula_for
from gemmeter.records.check import Fault, Trial
from gemmeter.records.environment import Device
from gemmeter.records.problem import DType, Problem

_PERIOD = 1_000_003
"""The operands' values repeat after this many. It is prime, so that no two rows are alike."""
_FENCE_ENTRIES = 1024
_FULL_FP32 = Problem(m=1, n=1, k=1, dtype="fp32")


class Screen:
    """Holds the memory for the screened shapes of one type."""

    def __init__(self, kernel: Kernel, device: Device, dtype: DType, seed: int) -> None:
        self._kernel, self._device, self._seed = kernel, device, seed
        self._backend = backend_of(device.id)
        vectors = Problem(m=1, n=1, k=_PERIOD, dtype=dtype)
        self._values = [x.flatten() for x in inputs.operands(vectors, device.id, seed=seed)]
        self._outputs = inputs.poisoned_output(vectors, device.id).flatten()
        self._pristine = self._fenced_output((0,))[1].clone()
        self.took_s = 0.0
        """The time that the kernel's latest call took."""

    def fault_at(self, trial: Trial) -> Fault | None:
        formula = formula_for(trial, self._device, [self._kernel])
        a = self._operand(0, trial.m, trial.k, trial.layout[0])
        b = self._operand(1, trial.k, trial.n, trial.layout[1])
        operands = formula.completed(a, b, self._seed)
        out, fence = self._fenced_output(formula.result_shape)
        formula.reset(out, operands)
        call = formula.bind(self._kernel.prepare(trial, self._device), operands, out)
        started_s = time.perf_counter()
        with torch_threads(self._device.threads):
            c = as_tensor(call(), trial, self._device.id)
        self._backend.synchronize()
        self.took_s = time.perf_counter() - started_s
        if form := formula.malformed(c):
            return Fault(kind="wrong form", message=form)

        # This comes after the call, so that a change to the operands shows as well.
        estimate = self._estimate(formula, operands)
        size, error = _peaks(estimate, estimate - c.detach())
        if not torch.equal(fence, self._pristine):
            return Fault(kind="write outside", message="values were written past the end of C")
        is_close = error <= size * _allowance(trial.dtype, trial.k.bit_length())
        if not is_close and (wrong := formula.verify(operands, [c])[0].fault):
            return Fault(kind="wrong values", message=wrong)
        return None

    def _operand(self, place: int, rows: int, columns: int, order: str) -> Tensor:
        values, entries = self._values[place], rows * columns
        if entries > len(values):
            repeated = values.view(torch.uint8).repeat(math.ceil(entries / len(values)))
            values = self._values[place] = repeated.view(values.dtype)
        cut = values[:entries]
        return cut.view(rows, columns) if order == "r" else cut.view(columns, rows).mT

    def _fenced_output(self, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Return an output, and the memory just after it, where a store with no guard lands."""
        entries = math.prod(shape)
        end = entries + _FENCE_ENTRIES
        if end > len(self._outputs):
            self._outputs = self._outputs.new_empty(2 * end)
        fence = self._outputs[entries:end].view(torch.int16).fill_(OUTPUT_FENCE)
        return self._outputs[:entries].view(shape), fence

    def _estimate(self, formula: Formula, operands: Operands) -> Tensor:
        working = torch.promote_types(inputs.result_type(formula.problem), torch.float32)
        # The user's file may have allowed TF32.
        estimate = pytorch.KERNEL.at_precision(
            lambda *values, out: formula.evaluate(values), _FULL_FP32, self._device
        )
        return estimate(*(x.to(working) for x in operands), None)


def _peaks(*tensors: Tensor) -> list[float]:
    """Return the largest size of an entry in each tensor, which is NaN if an entry is."""
    ends = torch.stack([end for each in tensors for end in inputs.real_view(each).aminmax()])
    return [max(most, -least) for least, most in ends.view(-1, 2).tolist()]


@cache
def _allowance(dtype: DType, k_bits: int) -> float:
    """Give the verifier's bound on a result's largest entry, as a share of that entry."""
    # The estimate of an integer product is in FP32, and is therefore not exact.
    problem = Problem(m=1, n=1, k=2**k_bits, dtype="fp32" if dtype == "int8" else dtype)
    one = torch.ones((), dtype=torch.float64, device="cpu")
    entry = ReferenceBlock((slice(1),) * 3, one, None, one * math.sqrt(problem.k), one / 3)
    return float(tolerance(problem, entry))
