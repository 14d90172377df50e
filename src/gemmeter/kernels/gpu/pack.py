"""Copy operands into the form that a kernel loads fastest: aligned, and turned if need be."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gemmeter.kernels.gpu.addressing import corner_at, load_tile, pointers, store_tile
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.schedule import ceil_div
from gemmeter.kernels.gpu.views import Block, Extent, Geometry, View

_LINE_BYTES = 128


class _Copy(NamedTuple):
    source: View
    target: View
    block: Block
    tiles: int


@triton.jit
def _words(start: tl.tensor) -> tl.tuple:
    """Load the four words of an aligned vector from each address."""
    source = tl.multiple_of(start.to(tl.pointer_type(tl.uint32)), 16)[:, None] + tl.arange(0, 4)
    even, odd = tl.load(source).reshape(start.shape[0], 2, 2).split()
    first, third = even.split()
    second, fourth = odd.split()
    return first, second, third, fourth


@triton.jit
def _from_bit(low: tl.tensor, high: tl.tensor, bit: tl.tensor) -> tl.tensor:
    return ((high.to(tl.uint64) << 32 | low.to(tl.uint64)) >> bit).to(tl.uint32)


@triton.jit
def _copy_vectors(source: tl.tensor, target: tl.tensor) -> None:
    """Copy 16 bytes from each address to an aligned one, out of the two vectors that they span."""
    offset = source.to(tl.int64).to(tl.uint32) & 15
    start = source.to(tl.pointer_type(tl.int8)) - offset.to(tl.int32)
    w0, w1, w2, w3 = _words(start)
    w4, w5, w6, w7 = _words(start + 16)
    skip = offset & 8 != 0
    w0, w1, w2 = tl.where(skip, w2, w0), tl.where(skip, w3, w1), tl.where(skip, w4, w2)
    w3, w4, w5 = tl.where(skip, w5, w3), tl.where(skip, w6, w4), tl.where(skip, w7, w5)
    skip = offset & 4 != 0
    w0, w1, w2 = tl.where(skip, w1, w0), tl.where(skip, w2, w1), tl.where(skip, w3, w2)
    w3, w4 = tl.where(skip, w4, w3), tl.where(skip, w5, w4)
    bit = (offset & 3) * 8
    even = tl.join(_from_bit(w0, w1, bit), _from_bit(w2, w3, bit))
    odd = tl.join(_from_bit(w1, w2, bit), _from_bit(w3, w4, bit))
    words = tl.multiple_of(target.to(tl.pointer_type(tl.uint32)), 16)[:, None] + tl.arange(0, 4)
    tl.store(words, tl.join(even, odd).reshape(target.shape[0], 4))


@triton.jit
def _copy_tile(
    source: tl.tensor,
    target: tl.tensor,
    source_extent: Extent,
    target_extent: Extent,
    index: tl.tensor,
    FORM: tl.constexpr,
    COPY_FORM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    batch, top, left = corner_at(index, target_extent, BLOCK.height, BLOCK.width)
    rows_below = source_extent.rows - top - BLOCK.height
    cols_after = source_extent.cols - left - BLOCK.width
    # Whole vectors are a tenth faster, and read up to one vector past the block's rows.
    memory_after = tl.cast(rows_below, tl.int64) * source_extent.pitch + cols_after
    is_inner = (rows_below >= 0) & (cols_after >= 0) & (memory_after >= COPY_FORM.vector)
    if not FORM.column_major and is_inner:
        places = tl.arange(0, BLOCK.height * BLOCK.width // COPY_FORM.vector) * COPY_FORM.vector
        row, col = top + places // BLOCK.width, left + places % BLOCK.width
        _copy_vectors(
            pointers(source, source_extent, batch, row, col, FORM),
            pointers(target, target_extent, batch, row, col, COPY_FORM),
        )
    else:
        rows, cols = top + tl.arange(0, BLOCK.height)[:, None], left + tl.arange(0, BLOCK.width)
        tile = load_tile(source, source_extent, batch, rows, cols[None, :], FORM)
        store_tile(target, target_extent, batch, rows, cols[None, :], tile, COPY_FORM)


@triton.jit
def pack_operands(
    first: tl.tensor,
    first_copy: tl.tensor,
    second: tl.tensor,
    second_copy: tl.tensor,
    first_extent: Extent,
    first_copy_extent: Extent,
    second_extent: Extent,
    second_copy_extent: Extent,
    first_tiles: tl.tensor,
    zero: tl.tensor,
    FIRST_FORM: tl.constexpr,
    FIRST_BLOCK: tl.constexpr,
    SECOND_FORM: tl.constexpr,
    SECOND_BLOCK: tl.constexpr,
    COPY_FORM: tl.constexpr,
) -> None:
    """Both operands share a launch, which matters when they are small.

    The tiles go from last to first, so that those which the product needs first are still in L2.
    """
    index = tl.num_programs(0) - 1 - tl.program_id(0)
    if index == 0:
        tl.store(zero, 0)
    if index < first_tiles:
        _copy_tile(
            first,
            first_copy,
            first_extent,
            first_copy_extent,
            index,
            FIRST_FORM,
            COPY_FORM,
            FIRST_BLOCK,
        )
    else:
        index -= first_tiles
        _copy_tile(
            second,
            second_copy,
            second_extent,
            second_copy_extent,
            index,
            SECOND_FORM,
            COPY_FORM,
            SECOND_BLOCK,
        )


def pack(plan: LaunchPlan, geometry: Geometry, wanted: dict[int, bool]) -> Geometry:
    """Copy the operands that have an entry in `wanted`, which says if K is to run down columns.

    A copy's lines are padded with zeros, so a product may run on into the padding.
    """
    operands = [geometry.a, geometry.bt]
    copies: list[_Copy] = []
    is_shared = geometry.is_symmetric and wanted.get(0) == wanted.get(1)
    for place, column_major in wanted.items():
        if is_shared and copies:
            operands[1] = operands[0]
            break
        source = operands[place].transposed() if column_major else operands[place]
        rows, cols = source.extent[:2]
        line = _LINE_BYTES // source.dtype.itemsize
        copy = plan.scratch(source.dtype, source.batch, rows, ceil_div(cols, line) * line)
        operands[place] = copy.transposed() if column_major else copy
        block = _block_for(source)
        tiles = copy.batch * ceil_div(rows, block.height) * ceil_div(copy.extent.cols, block.width)
        copies.append(_Copy(source, copy, block, tiles))
    if copies:
        first, second = copies[0], copies[-1]
        views = first.source, first.target, second.source, second.target
        plan.zeros.append(plan.scratch(torch.int32, 1, 1, 1).buffer)
        plan.launch(
            pack_operands,
            sum(each.tiles for each in copies),
            *[view.buffer for view in views],
            *[view.extent for view in views],
            first.tiles,
            plan.zeros[-1],
            FIRST_FORM=first.source.form,
            FIRST_BLOCK=first.block,
            SECOND_FORM=second.source.form,
            SECOND_BLOCK=second.block,
            COPY_FORM=first.target.form,
        )
    return geometry._replace(a=operands[0], bt=operands[1])


def copies_for_tensor_cores(geometry: Geometry) -> dict[int, bool]:
    """Tell `pack` what to copy, so that TMA and the tensor cores can take the operands."""
    wanted = {}
    for place, view in enumerate((geometry.a, geometry.bt)):
        column_major = view.form.column_major and view.dtype.itemsize == 2
        line = view.extent.rows if view.form.column_major else view.extent.cols
        repeats = view.extent.pitch < line or (view.batch > 1 and view.extent.batch_stride == 0)
        if repeats or column_major != view.form.column_major or not view.lines_on_boundaries:
            wanted[place] = column_major
    return wanted


def _block_for(source: View) -> Block:
    """Whole cache lines on both sides, also when the copy is a transposition."""
    side = max(64, _LINE_BYTES // source.dtype.itemsize)
    return Block(side, side) if source.form.column_major else Block(8, 256)
