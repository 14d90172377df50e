"""What a kernel has to compute: its operands, its output, and the bound that it must meet."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gemmeter.kernels.interface import Product
from gemmeter.measure import inputs
from gemmeter.measure.reference import ReferenceBlock, tolerance
from gemmeter.measure.timers import Call
from gemmeter.measure.verify import (
    Accuracy,
    Expected,
    bounded_product,
    malformed,
    verify_against,
    wrong_entries,
)
from gemmeter.records.plan import Inputs
from gemmeter.records.problem import PLAIN, Problem

Operands = tuple[Tensor, ...]
"""A and B, and then C and the bias if the problem has them."""

_UNSET_C = 777
"""A kernel that takes beta may multiply C by zero, so its output starts as this and not as NaN."""


def rounding_units(problem: Problem) -> tuple[float, float]:
    """Give the relative error of one rounding in the result's type, and in that of the sums."""
    if problem.dtype == "int8":
        return 0, 0
    names = problem.storage.result, problem.storage.accumulator
    stored, summed = (torch.finfo(getattr(torch, name)).eps / 2 for name in names)
    return stored, summed


class Formula:
    """Computes alpha A B + beta C + bias, of which the plain product is the usual case."""

    def __init__(self, problem: Problem, device_id: str, reads_c: bool = False) -> None:
        self.problem, self.device_id, self._reads_c = problem, device_id, reads_c
        self.fused = problem.fused or PLAIN
        self.terms = ["c"] * bool(self.fused.beta) + ["bias"] * self.fused.bias
        self.names = ["A", "B", *("C" if term == "c" else "the bias" for term in self.terms)]

    @property
    def is_odd(self) -> bool:
        """Whether negating an operand only negates the result."""
        return not self.terms and not self.fused.reference

    @property
    def presets_output(self) -> bool:
        """Whether an output starts as numbers, and not as poison."""
        return self._reads_c or "c" in self.terms

    @property
    def result_shape(self) -> tuple[int, ...]:
        return inputs.result_shape(self.problem)

    def operands(self, kind: Inputs = "normal", seed: int = 0) -> Operands:
        return self.completed(*inputs.operands(self.problem, self.device_id, kind, seed), seed)

    def completed(self, a: Tensor, b: Tensor, seed: int) -> Operands:
        """Make all the operands from these two, which are left as they are."""
        shapes = {"c": inputs.result_shape(self.problem), "bias": (self.problem.n,)}
        dtype = inputs.result_type(self.problem)
        terms = [a.new_empty(shapes[term], dtype=dtype) for term in self.terms]
        self._fill_terms(terms, seed)
        return a, b, *terms

    def fill(self, operands: Operands, kind: Inputs, seed: int) -> None:
        """Overwrite operands with what `operands` would give."""
        a, b, *terms = operands
        inputs.fill(self.problem, a, b, kind, seed)
        self._fill_terms(terms, seed)

    def _fill_terms(self, terms: Sequence[Tensor], seed: int) -> None:
        for place, term in enumerate(terms):
            generator = torch.Generator(term.device).manual_seed(seed + 2**31 + place)
            if self.problem.dtype == "int8":
                term.random_(-1000, 1000, generator=generator)
            else:  # They are as large as the product's entries, so that neither hides the other.
                inputs.real_view(term).normal_(0, self._term_size, generator=generator)

    @property
    def _term_size(self) -> float:
        return min(float(self.problem.k**0.5), 256)

    def vary(self, operands: Sequence[Tensor], chance: random.Random) -> None:
        """Move the values of operands, or stacks of them, to new places of the same kind."""
        m, n, k = (chance.randrange(2**30) for _ in "mnk")
        shifts = [(m, k), (k, n), *((n,) for _ in self.terms)]
        for operand, shift in zip(operands, shifts, strict=True):
            values = operand.view(torch.int8) if operand.element_size() == 1 else operand
            values.copy_(values.roll(shift, (-2, -1)[-len(shift) :]))

    def output(self) -> Tensor:
        dtype = inputs.result_type(self.problem)
        return inputs.poison(torch.empty(self.result_shape, dtype=dtype, device=self.device_id))

    def reset(self, out: Tensor, operands: Operands, poison: bool = True) -> None:
        """Give an output what it holds before a call."""
        if "c" in self.terms and out.shape == operands[2].shape:
            out.copy_(operands[2])
        elif self._reads_c:
            out.fill_(_UNSET_C if poison else 0)
        elif poison:
            inputs.poison(out)
        else:
            out.zero_()

    def bind(self, product: Product, operands: Operands, out: Tensor) -> Call:
        a, b, *terms = operands
        return partial(product, a, b, out, **dict(zip(self.terms, terms, strict=True)))

    def evaluate(self, operands: Operands) -> Tensor:
        """Compute the result in the operands' own type, with no bound on its error."""
        a, b, *terms = operands
        value = a @ b if self.fused.alpha == 1 else self.fused.alpha * (a @ b)
        for name, term in zip(self.terms, terms, strict=True):
            value += self.fused.beta * term if name == "c" else term
        return value

    def malformed(self, c: object) -> str | None:
        return malformed(self.problem, c, torch.device(self.device_id))

    def verify(
        self, operands: Operands, results: Sequence[Any], where: str | None = None
    ) -> list[Accuracy]:
        """Judge results against a reference that is computed on the device `where`."""
        expected = self.expected(operands, where)
        return verify_against(self.problem, expected, results, operands[0].device)

    def wrong_entries(self, operands: Operands, c: Tensor) -> Tensor:
        return wrong_entries(self.problem, self.expected(operands), c)

    def expected(self, operands: Operands, where: str | None = None) -> Expected:
        a, b, *terms = operands
        blocks = bounded_product(self.problem, a, b, where)
        return blocks if self.fused == PLAIN else (self._fuse(each, terms) for each, _ in blocks)

    def _fuse(self, block: ReferenceBlock, terms: list[Tensor]) -> tuple[ReferenceBlock, Tensor]:
        """Count C and the bias as more terms of each sum, since a kernel may start from them."""
        alpha, problem = self.fused.alpha, self.problem
        value = alpha * block.value
        scaled_size, added_size = value.abs(), torch.zeros_like(block.norm)
        for name, term in zip(self.terms, terms, strict=True):
            added = term.expand(problem.batch, problem.m, problem.n)[block.place].to(value)
            added = self.fused.beta * added if name == "c" else added
            value += added
            added_size += added.abs()
        remainder = None if block.remainder is None else alpha * block.remainder
        sizes = (abs(alpha) * size + added_size for size in (block.magnitude, block.norm))
        fused = ReferenceBlock(block.place, value, remainder, *sizes)
        # The product may be rounded to the result's type before each step of the epilogue.
        steps = 1 + len(terms)
        rounding = steps * sum(rounding_units(problem)) * (scaled_size + added_size)
        return fused, tolerance(problem, fused) + rounding
