"""Formulas that the user gives: a reference function, or a KernelBench file's model."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from gemmeter.kernels import pytorch
from gemmeter.kernels.interface import Kernel, Product
from gemmeter.kernels.user import kernelbench
from gemmeter.kernels.user.errors import KernelError, blame
from gemmeter.kernels.user.loader import Reference, UserKernel
from gemmeter.measure import inputs
from gemmeter.measure.formula import Formula, Operands
from gemmeter.measure.propagation import bounded_reference, reference_shape, sole_product
from gemmeter.measure.reference import ReferenceBlock
from gemmeter.measure.timers import Call
from gemmeter.measure.verify import (
    Accuracy,
    Expected,
    bounded_product,
    form_of,
    verify_against,
    wrong_entries,
)
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.plan import Inputs
from gemmeter.records.problem import Problem


def formula_for(problem: Problem, device: Device, kernels: Iterable[Kernel]) -> Formula:
    """Return what these kernels are all to compute on the problem."""
    own = [kernel for kernel in kernels if isinstance(kernel, UserKernel)]
    reads_c = any(kernel.reads_c for kernel in own)
    reference = next((kernel.reference for kernel in own if kernel.reference), None)
    if reference is None:
        return Formula(problem, device.id, reads_c)
    kind = ModelFormula if reference.problem else ReferenceFormula
    return kind(problem, device, reference, reads_c)


@dataclass(frozen=True)
class ReferenceRival(UserKernel):
    """The reference itself, run by PyTorch in the problem's type, as the row to beat."""

    @classmethod
    def running(cls, reference: Reference) -> "ReferenceRival":
        return replace(cls(**vars(reference.source)), reference=reference)

    def refusal(self, problem: Problem, device: Device) -> str | None:
        return super().refusal(problem, device) if self.is_model else None

    def calls(self, problem: Problem, device: Device) -> dict[str, Product]:
        return {f"{self.function_name} in PyTorch": self.prepare(problem, device)}

    def prepare(self, problem: Problem, device: Device) -> Product:
        product = super().prepare(problem, device)
        return pytorch.KERNEL.at_precision(
            lambda *operands, out, **terms: product(*operands, out, **terms), problem, device
        )


@contextmanager
def blaming_reference(source: UserKernel) -> Iterator[None]:
    """Report a reference's failure as bad input, so that it is never held against the kernel."""
    try:
        yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        placed = error if isinstance(error, KernelError) else blame(error, source.file)
        raise InputError(f"the reference failed: {placed}") from error


class ReferenceFormula(Formula):
    """Computes what the user's function does in FP64. Its result may have any shape."""

    def __init__(
        self, problem: Problem, device: Device, reference: Reference, reads_c: bool = False
    ) -> None:
        super().__init__(problem, device.id, reads_c)
        self._device, self._reference = device, reference
        self._source = replace(reference.source, reference=reference)

    def completed(self, a: Tensor, b: Tensor, seed: int) -> Operands:
        return super().completed(a, self._scale(b.clone()), seed)

    def fill(self, operands: Operands, kind: Inputs, seed: int) -> None:
        super().fill(operands, kind, seed)
        self._scale(operands[1])

    def _scale(self, b: Tensor) -> Tensor:
        """Bring the product near 1, as a layer's weights do, where an activation is not flat."""
        return b.mul_(2.0 ** -round(math.log2(self.problem.k) / 2)) if b.element_size() > 1 else b

    @property
    def _term_size(self) -> float:
        return 1 if self.problem.storage.operand_bytes > 1 else super()._term_size

    @cached_property
    def _function(self) -> Callable[..., Any]:
        """The reference, as a function of the operands in FP64."""
        product = self._source.prepare(self.problem, self._device)

        def function(*operands: Tensor) -> Any:
            c = operands[2] if "c" in self.terms else None
            if c is None and "c" in self._source.takes:
                c = operands[0].new_zeros(inputs.result_shape(self.problem))
            return self.bind(product, operands, c)()  # type: ignore[arg-type]

        return function

    @property
    def _typed_function(self) -> Callable[..., Any]:
        """The reference, as a function of the operands in their own type."""
        return self._function

    @cached_property
    def _form(self) -> tuple[tuple[int, ...], Problem, bool]:
        """The result's shape, the matrices that it is judged as, and if it is a mere product."""
        operands = self.operands("zeros")
        if sole := sole_product(self._typed_function, operands):
            x, y, shape = sole
            (*stack, m, k), n = x.shape, y.shape[-1]
            sizes = {"m": m, "n": n, "k": k, "batch": math.prod(stack)}
        else:
            with blaming_reference(self._source):
                shape = reference_shape(self.problem, self._function, operands)
            *leading, n = shape or (1,)
            sizes = {"m": math.prod(leading), "n": n, "batch": 1}
        return shape, self.problem.model_copy(update=sizes), bool(sole)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self._form[0]

    @property
    def _frame(self) -> Problem:
        return self._form[1]

    def evaluate(self, operands: Operands) -> Tensor:
        with blaming_reference(self._source):
            value: Tensor = self._function(*operands)
        return value

    def malformed(self, c: object) -> str | None:
        if isinstance(c, Tensor) and (shape := form_of(c)["shape"]) != self.result_shape:
            return f"the result's shape is {shape}, and the reference's is {self.result_shape}"
        return Formula(self._frame, self.device_id).malformed(self._framed(c))

    def _framed(self, c: Any) -> Any:
        is_shaped = (
            isinstance(c, Tensor) and c.shape == self.result_shape and c.layout == torch.strided
        )
        return c.reshape(inputs.result_shape(self._frame)) if is_shaped else c

    def verify(
        self, operands: Operands, results: Sequence[Any], where: str | None = None
    ) -> list[Accuracy]:
        framed = [self._framed(c) for c in results]
        verdicts = verify_against(self._frame, self.expected(operands), framed, operands[0].device)
        faults = map(self.malformed, results)
        return [Accuracy(f) if f else verdict for f, verdict in zip(faults, verdicts, strict=True)]

    def wrong_entries(self, operands: Operands, c: Tensor) -> Tensor:
        return wrong_entries(self._frame, self.expected(operands), self._framed(c))

    def expected(self, operands: Operands, where: str | None = None) -> Expected:
        if self._form[2] and (sole := sole_product(self._typed_function, operands)):
            yield from bounded_product(self._frame, *sole[:2])
            return
        with blaming_reference(self._source):
            value, bound = bounded_reference(self.problem, self._function, operands)
        m, n = self._frame.m, self._frame.n
        value, bound = value.reshape(1, m, n), bound.reshape(1, m, n)
        # An entry's error is stated against the size of the whole result, since its own may be 0.
        size = value.abs().nan_to_num_(0, 0)
        size += size.mean()
        yield (
            ReferenceBlock((slice(0, 1), slice(0, m), slice(0, n)), value, None, size, size),
            bound,
        )


class ModelFormula(ReferenceFormula):
    """Computes what a KernelBench model does, on the inputs that its file draws."""

    def operands(self, kind: Inputs = "normal", seed: int = 0) -> Operands:
        with blaming_reference(self._source):
            drawn = kernelbench.draw_inputs(self._source.task, seed)
        dtype, where = self.problem.dtype, self.device_id
        tensors = [kernelbench.placed(x, dtype, where) for x in drawn if isinstance(x, Tensor)]
        self.names = [f"input {place}" for place in range(len(tensors))]
        # Sums of positive values hide lost precision, so every other draw is centred on zero.
        # That keeps the zeros and the symmetry of a structured matrix.
        for x in tensors:
            if seed % 2 and x.is_floating_point() and x.numel() > 1:
                is_set = x != 0
                x.sub_(is_set * (x.sum(dtype=torch.float64) / is_set.sum().clamp(min=1)).to(x))
        return tuple(tensors)

    def fill(self, operands: Operands, kind: Inputs, seed: int) -> None:
        for operand, values in zip(operands, self.operands(kind, seed), strict=True):
            operand.copy_(values)

    def vary(self, operands: Sequence[Tensor], chance: random.Random) -> None:
        """Scale the inputs, since moving values would spoil a triangular matrix."""
        for operand in operands:
            if operand.is_floating_point():
                operand.mul_(chance.uniform(1.01, 1.03) ** chance.choice((-1, 1)))

    def bind(self, product: Product, operands: Operands, out: Tensor) -> Call:
        return partial(product, *operands, out)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        model = self._source.model(self.problem, self.device_id).double()
        return kernelbench.on_tensors(model, self._source.task)

    @cached_property
    def _typed_function(self) -> Callable[..., Any]:
        model = self._source.model(self.problem, self.device_id)
        return kernelbench.on_tensors(model, self._source.task)
