"""The FP64 product, a block at a time, and the bound on each entry's error.

A complex number's size, and that of its error, is its modulus.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from gemmeter.devices.backend import backend_of
from gemmeter.measure.inputs import real_view, result_type
from gemmeter.records.problem import Problem

BYTES_PER_BLOCK_ENTRY = 128
"""The most that the reference and the verifier hold at once, for each entry of a block."""
_ROUNDINGS = 6
"""A sequential sum needs about 1 on a million entries, and 3 on 2^31."""
_TF32_STEP = 2.0**-10
"""Tensor cores drop an FP32 operand's low 13 bits, rather than round them."""
_FP8_STEP, _FP8_CHUNK = 2.0**-13, 128
"""FP8 tensor cores keep 13 bits until a chunk of terms is promoted to FP32."""

Place = tuple[slice, slice, slice]


class ReferenceBlock(NamedTuple):
    place: Place
    """The batches, rows and columns of the result that the block covers."""
    value: Tensor
    remainder: Tensor | None
    """With FP64 operands, the low part of the product, which `value` cannot hold."""
    magnitude: Tensor
    """|A||B|: the sum of the terms' sizes."""
    norm: Tensor
    """The root of the sum of the terms' squares."""


def blocks(a: Tensor, b: Tensor, entries: int, device: torch.device) -> Iterator[ReferenceBlock]:
    """Yield the product of two stacks of matrices, with no temporary above `entries` values."""
    (batch, m, k), n = a.shape, b.shape[2]
    entries //= 2 if a.is_complex() else 1
    side = math.isqrt(entries)
    columns = min(n, side)
    depth = min(k, entries // max(min(m, side), columns))
    rows = min(m, entries // max(columns, depth))
    columns = min(n, entries // max(rows, depth))
    stack = max(1, entries // max(rows * columns, rows * depth, depth * columns))

    for batches, down, across in product(_cuts(batch, stack), _cuts(m, rows), _cuts(n, columns)):
        left, right = a[batches, down], b[batches, :, across]
        panels = _Panels(left, right, depth, device)
        value, remainder = _extended(panels) if a.dtype == panels.wide else (_plain(panels), None)
        yield ReferenceBlock((batches, down, across), value, remainder, *_sizes(panels))


def _cuts(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


class _Panels(NamedTuple):
    """The rows of A and columns of B behind one block."""

    left: Tensor
    right: Tensor
    depth: int
    device: torch.device

    @property
    def wide(self) -> torch.dtype:
        return torch.complex128 if self.left.is_complex() else torch.float64

    def along_k(self, dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor]]:
        for x, y in zip(
            self.left.split(self.depth, 2), self.right.split(self.depth, 1), strict=True
        ):
            yield self._converted(x, dtype), self._converted(y, dtype)

    def _converted(self, panel: Tensor, dtype: torch.dtype) -> Tensor:
        """Convert a panel. In a real type, a complex number is represented by its modulus."""
        panel = panel.to(self.device)
        if panel.is_complex() and not dtype.is_complex:
            panel = panel.to(self.wide).abs()
        return panel.to(dtype)

    def zeros(self, dtype: torch.dtype) -> Tensor:
        shape = (*self.left.shape[:2], self.right.shape[2])
        return torch.zeros(shape, dtype=dtype, device=self.device)


def _plain(panels: _Panels) -> Tensor:
    value = panels.zeros(panels.wide)
    for x, y in panels.along_k(panels.wide):
        value.baddbmm_(x, y)
    return value


def _extended(panels: _Panels) -> tuple[Tensor, Tensor | None]:
    """Multiply more finely than FP64, or the vendor's FP64 would match itself and look exact.

    Rounding each row and column to a coarse grid gives hi parts whose product FP64 holds exactly
    (Ozaki's splitting). Only the far smaller products with the lo parts are rounded.
    """
    terms = real_view(panels.left[0, 0]).numel()
    hi_bits = (52 - math.ceil(math.log2(terms))) // 2
    row_grid, column_grid = (
        torch.linalg.vector_norm(operand, math.inf, dim, keepdim=True).to(panels.device)
        for operand, dim in ((panels.left, 2), (panels.right, 1))
    )
    for grid in (row_grid, column_grid):
        if not grid.max() < 2.0**500:
            return _plain(panels), None
        # Adding and subtracting this shift rounds a value to the grid.
        grid.clamp_(min=2.0**-500).mul_(2.0 ** (54 - hi_bits))
    if panels.wide.is_complex:
        row_grid, column_grid = (torch.complex(grid, grid) for grid in (row_grid, column_grid))
    hi, lo = panels.zeros(panels.wide), panels.zeros(panels.wide)
    for x, y in panels.along_k(panels.wide):
        x_hi, y_hi = (x + row_grid).sub_(row_grid), (y + column_grid).sub_(column_grid)
        hi.baddbmm_(x_hi, y_hi)
        lo.baddbmm_(x_hi, y - y_hi).baddbmm_(x - x_hi, y)
    value = hi + lo
    return value, hi.sub_(value).add_(lo)


def _sizes(panels: _Panels) -> tuple[Tensor, Tensor]:
    """Compute a block's magnitude and norm. Two digits suffice, so a fast type is tried first."""
    has_fast_bf16 = backend_of(str(panels.device)).has_fast_bf16()
    for dtype in (torch.bfloat16 if has_fast_bf16 else torch.float32, torch.float64):
        total_type = torch.promote_types(dtype, torch.float32)
        magnitude, squares = panels.zeros(total_type), panels.zeros(total_type)
        largest = magnitude.new_zeros(())
        for x, y in panels.along_k(dtype):
            x, y = x.abs(), y.abs()
            largest = largest.maximum(x.max().maximum(y.max()))
            magnitude += x @ y
            squares += x.square_() @ y.square_()
        if (largest < 2.0**15) & (squares.min() > 2.0**-64):
            break
    magnitude = magnitude.double()
    # The norm lies between these limits, which rescue it where even FP64's squares overflow.
    return magnitude, squares.double().sqrt_().clamp_(
        magnitude / math.sqrt(panels.left.shape[2]), magnitude
    )


def tolerance(problem: Problem, block: ReferenceBlock) -> Tensor:
    """Return how far each entry of a right kernel's result may lie from the reference.

    The textbook bound, K u |A||B|, would pass TF32 as FP32. This one rests on two facts. Rounding
    errors mostly cancel, so they grow as the root of K. And unless the signs of the terms are
    arranged along K on purpose, no partial sum is much larger than |R| plus the norm of the terms.
    """
    if problem.dtype == "int8":
        return torch.zeros_like(block.value)
    parts = 2 if problem.storage.part else 1
    k = parts * problem.k
    summed = torch.finfo(getattr(torch, problem.storage.accumulator))
    stored = torch.finfo(result_type(problem))
    unit, stored_unit = summed.eps / 2, stored.eps / 2
    truncates = problem.storage.truncates

    # Per unit of partial sum. The 2 covers each term's own rounding, even if built from pieces.
    growth = _ROUNDINGS * unit * (math.sqrt(k) + 2)
    if truncates:
        # Tensor cores cut each running sum towards zero, and such errors do not cancel.
        growth += unit * k / 2
    if problem.dtype == "fp8":
        growth += _FP8_STEP * min(k, _FP8_CHUNK)
    if problem.dtype in ("fp16", "bf16") and _may_split_k(problem):
        growth += 4 * stored_unit

    size = block.value.abs()
    partial_sum = size + block.norm
    bound = growth * partial_sum
    if problem.dtype == "tf32":
        bound += _TF32_STEP * torch.minimum(4 * partial_sum, 2.1 * block.magnitude)

    # Equal terms all round the same way. (R / norm)^2 counts the terms that pull together.
    alike = (size / block.norm).square_().mul_(parts).nan_to_num_(0, 0)
    bound.addcmul_(size, alike.mul_(unit * (1.5 if truncates else 0.5)).add_(stored_unit))

    underflow = k * summed.tiny * (1 if truncates else summed.eps) + stored.tiny * stored.eps
    return bound.add_(underflow)


def _may_split_k(problem: Problem) -> bool:
    """Tell whether cuBLAS, with PyTorch's defaults, may reduce split-K in the 16-bit type.

    It does so to occupy the GPU when the result has few tiles, and at any size in the older
    kernels that it falls back on for unaligned operands.
    """
    is_small = problem.batch * problem.m * problem.n <= 2**22
    is_unaligned = any(side % 8 for side in (problem.m, problem.n, problem.k))
    # An H200 splits a K of 9 in BF16, and none below 256 in FP16.
    is_deep = problem.k >= (9 if problem.dtype == "bf16" else 256)
    return is_deep and (is_small or is_unaligned)
