"""The verifier: every entry of a result against an FP64 reference, in bounded memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gemmeter.devices.backend import backend_of
from gemmeter.measure import inputs
from gemmeter.measure.reference import BYTES_PER_BLOCK_ENTRY, ReferenceBlock, blocks, tolerance
from gemmeter.measure.worker import keep_alive
from gemmeter.records.problem import Problem

_SMALLEST_BLOCK = 2**18
LEAST_MEMORY_BYTES = 4 * _SMALLEST_BLOCK * BYTES_PER_BLOCK_ENTRY
"""Verifying needs this much memory beside the operands and the result."""

_ROUNDING_ERROR = 0.425
"""Rounding to p significant bits leaves a relative error of this times 2^-p."""

Expected = Iterator[tuple[ReferenceBlock, Tensor]]
"""Each block of a reference, with how far each of its entries may lie from a right result's."""
Index = tuple[int, ...]
"""An entry's batch, row and column."""


@dataclass
class Mismatch:
    """Where a result is wrong."""

    count: int
    unwritten: int
    """How many of the wrong entries still hold the poison."""
    low: Index
    high: Index
    """`low` and `high` are the inclusive corners of the box around all wrong entries."""
    first: Index
    got: complex
    expected: complex

    def merged(self, other: "Mismatch") -> "Mismatch":
        return replace(
            self if self.first < other.first else other,
            count=self.count + other.count,
            unwritten=self.unwritten + other.unwritten,
            low=tuple(map(min, self.low, other.low)),
            high=tuple(map(max, self.high, other.high)),
        )

    def describe(self, problem: Problem) -> str:
        first_axis = 0 if problem.batch > 1 else 1
        axes = ("batch", "batches"), ("row", "rows"), ("column", "columns")
        spans = [
            f"{one} {low}" if low == high else f"{many} {low}-{high}"
            for (one, many), low, high in zip(axes, self.low, self.high, strict=True)
        ]
        total = problem.batch * problem.m * problem.n
        never_written = self.unwritten == self.count
        where = (
            f"{self.count:,} of {total:,} entries {'never written' if never_written else 'wrong'}, "
            f"in {', '.join(spans[first_axis:])}"
        )
        if never_written:
            return where
        digits = 17 if problem.storage.accumulator == "float64" else 10
        return (
            f"{where}; C{list(self.first[first_axis:])} is {self.got:.{digits}g}, "
            f"not {self.expected:.{digits}g}"
        )


@dataclass
class Accuracy:
    """A verdict on one result. A figure is None where it is not finite."""

    fault: str | None
    """What is wrong and where, or None if the result is right."""
    error: float | None = None
    worst_error: float | None = None
    margin: float | None = None
    """The largest share of its bound that any entry used. Above 1 is wrong."""
    mismatch: Mismatch | None = None

    @property
    def ok(self) -> bool:
        return self.fault is None

    @property
    def precision_bits(self) -> float | None:
        """The width of significand whose rounding alone would leave this error."""
        return max(0.0, math.log2(_ROUNDING_ERROR / self.error)) if self.error else None


def verify(
    problem: Problem, a: Tensor, b: Tensor, c: object, device: str | None = None
) -> Accuracy:
    return verify_all(problem, a, b, [c], device)[0]


def verify_all(
    problem: Problem, a: Tensor, b: Tensor, results: Sequence[object], device: str | None = None
) -> list[Accuracy]:
    """Judge several results in one pass over the reference, computed on `device` or else A's."""
    return verify_against(problem, bounded_product(problem, a, b, device), results, a.device)


def verify_against(
    problem: Problem, expected: Expected, results: Sequence[object], device: torch.device
) -> list[Accuracy]:
    """Judge results that should lie on `device`, whatever computation `expected` describes."""
    faults = [malformed(problem, c, device) for c in results]
    tallies = {
        index: _Tally(problem, _stack(c.detach()))
        for index, c in enumerate(results)
        if isinstance(c, Tensor) and not faults[index]
    }
    if tallies:
        for block, bound in expected:
            keep_alive()
            for tally in tallies.values():
                tally.add(block, bound)
    return [Accuracy(fault) if fault else tallies[i].accuracy() for i, fault in enumerate(faults)]


def wrong_entries(problem: Problem, expected: Expected, c: Tensor) -> Tensor:
    """Return a mask of the entries that `verify` refuses, in the result's shape."""
    mask = torch.zeros_like(c, dtype=torch.bool)
    tally = _Tally(problem, _stack(c.detach()))
    for block, bound in expected:
        _stack(mask)[block.place] = tally.add(block, bound) > 1
    return mask


def bounded_product(problem: Problem, a: Tensor, b: Tensor, where: str | None = None) -> Expected:
    """Yield the blocks of A B with their bounds, computed on the device `where` or else A's."""
    device = torch.device(where) if where else a.device
    backend, entries = backend_of(str(device)), _SMALLEST_BLOCK
    # Asking how much memory is free takes longer than verifying a small product.
    if max(a.numel(), b.numel(), problem.batch * problem.m * problem.n) > entries:
        affordable = backend.free_bytes() // (4 * BYTES_PER_BLOCK_ENTRY)
        entries = backend.reference_block_entries
        while entries > max(affordable, _SMALLEST_BLOCK):
            entries //= 4
    for block in blocks(_stack(a), _stack(b), entries, device):
        yield block, tolerance(problem, block)


def malformed(problem: Problem, c: object, device: torch.device) -> str | None:
    """Say why `c` cannot be the problem's result, whatever its values."""
    if not isinstance(c, Tensor):
        return f"returned {type(c).__name__}, not a tensor"
    expected = inputs.result_shape(problem), inputs.result_type(problem), device, torch.strided
    for (aspect, got), wanted in zip(form_of(c).items(), expected, strict=True):
        if got != wanted:
            return f"the result's {aspect} is {got}, not {wanted}"
    return None


def form_of(c: Tensor) -> dict[str, object]:
    return {"shape": tuple(c.shape), "type": c.dtype, "device": c.device, "layout": c.layout}


def _stack(tensor: Tensor) -> Tensor:
    return tensor if tensor.dim() == 3 else tensor[None]


class _Tally:
    """One result's errors, gathered block by block."""

    def __init__(self, problem: Problem, c: Tensor) -> None:
        self.problem, self.c = problem, c
        self.error_norm = self.reference_norm = self.worst = self.margin = 0.0
        self.mismatch: Mismatch | None = None

    def add(self, block: ReferenceBlock, bound: Tensor) -> Tensor:
        """Take in one block, and return the share of its bound that each entry uses."""
        got, expected = self.c[block.place].to(bound.device), block.value
        error = got.to(expected.dtype) - expected
        if block.remainder is not None:
            error -= block.remainder
        error = error.abs() if error.is_complex() else error.abs_()
        if not error.max().isfinite():
            agreed = self._rightly_not_finite(got, block, bound)
            error.nan_to_num_(math.inf, math.inf).masked_fill_(agreed, 0)
            expected = expected.masked_fill(agreed, 0)
            bound = bound.nan_to_num(0, 0)

        # 0 / 0 is an exact entry.
        shares = (error / bound).nan_to_num_(0, math.inf)
        worst = (error / block.magnitude).nan_to_num_(0, math.inf).max()
        norms = [torch.linalg.vector_norm(values) for values in (error, expected)]
        figures = torch.stack([*norms, worst, shares.max()]).tolist()
        self.error_norm = math.hypot(self.error_norm, figures[0])
        self.reference_norm = math.hypot(self.reference_norm, figures[1])
        self.worst, self.margin = max(self.worst, figures[2]), max(self.margin, figures[3])
        if figures[3] > 1:
            here = _locate(shares > 1, got, block)
            self.mismatch = self.mismatch.merged(here) if self.mismatch else here
        return shares

    def _rightly_not_finite(self, got: Tensor, block: ReferenceBlock, bound: Tensor) -> Tensor:
        """Mark the entries where Inf or NaN is what the operands, or overflow, call for."""
        expected, stored = block.value, torch.finfo(got.dtype)
        summed = torch.finfo(torch.promote_types(got.dtype, torch.float32))
        if got.is_complex():
            # Which parts come out as Inf, and which as NaN, differs between right libraries.
            same = ~got.isfinite() & ~expected.isfinite()
            too_large = ~got.isfinite() & (expected.abs() + bound >= stored.max)
        else:
            same = (got.isnan() & expected.isnan()) | (got.isinf() & (got == expected))
            too_large = got.isinf() & (got.sign() * expected + bound >= stored.max)
        sum_overflows = ~got.isfinite() & (block.magnitude >= summed.max)
        return (same | expected.isfinite() & (too_large | sum_overflows)) & ~inputs.is_poison(got)

    def accuracy(self) -> Accuracy:
        if self.reference_norm:
            error = self.error_norm / self.reference_norm
        else:
            error = math.inf if self.error_norm else 0.0
        figures = (x if math.isfinite(x) else None for x in (error, self.worst, self.margin))
        fault = self.mismatch.describe(self.problem) if self.mismatch else None
        return Accuracy(fault, next(figures), next(figures), next(figures), self.mismatch)


def _locate(wrong: Tensor, got: Tensor, block: ReferenceBlock) -> Mismatch:
    def absolute(batch: int, row: int, column: int) -> Index:
        batches, rows, columns = block.place
        return batches.start + batch, rows.start + row, columns.start + column

    spans = [wrong.any(others).nonzero() for others in ((1, 2), (0, 2), (0, 1))]
    batch, rest = divmod(int(wrong.byte().argmax()), wrong[0].numel())
    first = (batch, *divmod(rest, wrong.shape[2]))
    return Mismatch(
        count=int(wrong.sum()),
        unwritten=int((wrong & inputs.is_poison(got)).sum()),
        low=absolute(*(int(span[0]) for span in spans)),
        high=absolute(*(int(span[-1]) for span in spans)),
        first=absolute(*first),
        got=got[first].to(block.value.dtype).item(),
        expected=block.value[first].item(),
    )
