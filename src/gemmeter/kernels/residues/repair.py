"""Compute in ordinary floating point the tiles that need more moduli than were used.

The operands are first copied over their planes, which have served by then. Each part of a line
becomes a real line of its own, so a complex tile is one real product of twice the rows and columns,
whose entries are added up in fours at the end.
"""

import triton
import triton.language as tl

from gemmeter.kernels.gpu.addressing import store_tile, tile_at
from gemmeter.kernels.gpu.schedule import Schedule, locate
from gemmeter.kernels.gpu.views import Epilogue, Extent
from gemmeter.kernels.portable.mainloop import multiply_tile
from gemmeter.kernels.residues.floats import load_parts, store_result


@triton.jit
def separate_parts(
    source: tl.tensor,
    copy: tl.tensor,
    repairs: tl.tensor,
    extent: Extent,
    copy_extent: Extent,
    batches: tl.tensor,
    is_conjugated: tl.tensor,
    FORM: tl.constexpr,
    COPY_FORM: tl.constexpr,
    BLOCK: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Usually nothing needs repair, so a few programs each take many blocks."""
    if tl.load(repairs) > 0:
        padded = Extent(extent.rows, copy_extent.cols, 0, 0)
        blocks = batches * tl.cdiv(padded.rows, BLOCK.height) * tl.cdiv(padded.cols, BLOCK.width)
        for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
            batch, lines, depth = tile_at(block, padded, BLOCK.height, BLOCK.width)
            real, imaginary = load_parts(source, extent, batch, lines, depth, FORM, PARTS)
            store_tile(copy, copy_extent, batch, PARTS * lines, depth, real, COPY_FORM)
            if PARTS == 2:
                imaginary = tl.where(is_conjugated != 0, -imaginary, imaginary)
                store_tile(copy, copy_extent, batch, 2 * lines + 1, depth, imaginary, COPY_FORM)


@triton.jit
def repair_product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    a_extent: Extent,
    b_extent: Extent,
    c_extent: Extent,
    epilogue: Epilogue,
    schedule: Schedule,
    needs: tl.tensor,
    chosen: tl.tensor,
    A_FORM: tl.constexpr,
    B_FORM: tl.constexpr,
    C_FORM: tl.constexpr,
    EPILOGUE: tl.constexpr,
    TILE: tl.constexpr,
    PARTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A and B are the copies, while the tile and the schedule count C's entries."""
    if tl.load(needs + tl.program_id(0)) > tl.load(chosen):
        batch, tile_m, tile_n = locate(tl.program_id(0), schedule)
        top, left = tile_m * TILE.m, tile_n * TILE.n
        total = multiply_tile(
            a,
            b,
            a_extent,
            b_extent,
            schedule,
            batch,
            PARTS * top + tl.arange(0, PARTS * TILE.m),
            PARTS * left + tl.arange(0, PARTS * TILE.n),
            A_FORM,
            B_FORM,
            TILE.k,
            PRECISION,
        )
        real, imaginary = total, total
        if PARTS == 2:
            by_re, by_im = total.reshape(TILE.m, 2, TILE.n, 2).permute(0, 2, 1, 3).split()
            re_re, im_re = by_re.split()
            re_im, im_im = by_im.split()
            real, imaginary = re_re - im_im, re_im + im_re
        rows, cols = top + tl.arange(0, TILE.m)[:, None], left + tl.arange(0, TILE.n)[None, :]
        store_result(
            c, c_extent, epilogue, batch, rows, cols, real, imaginary, C_FORM, EPILOGUE, PARTS
        )
