"""Rebuild C from the residues of the integer product, by the Chinese remainder theorem.

Each modulus has a weight, which is 1 modulo itself and 0 modulo the others. The product is the
weighted sum of its residues, less the nearest multiple of P. The sum is taken in four limbs, each
in an int32 with room for all carries, and is exact down to the bits that are dropped.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gemmeter.kernels.gpu.addressing import inside, pointers, reduce_modulo, tile_at
from gemmeter.kernels.gpu.views import Epilogue, Extent
from gemmeter.kernels.residues.floats import store_result, to_floats
from gemmeter.kernels.residues.moduli import (
    C_SIGNS,
    CHOICES,
    DROPPED_BITS,
    NORM_LIMIT,
    SPARE_BITS,
    TOP_LIMB_OVER_P,
    WEIGHT_LIMB_BITS,
    WEIGHTS,
    WRAP,
    chosen_constant,
    in_block,
    signed_sum,
    table_row,
)
from gemmeter.kernels.residues.norms import Norms, line_units

_LIMB, _SPARE = tl.constexpr(WEIGHT_LIMB_BITS), tl.constexpr(SPARE_BITS)
_ROUNDER, _ROUNDER_BITS = tl.constexpr(1.5 * 2**23), tl.constexpr(0x4B400000)
"""Added to a small float, this leaves the nearest integer in its last bits."""


class _Planes(NamedTuple):
    """These say where a program finds its residues."""

    source: tl.tensor
    mask: tl.tensor
    plane_bytes: tl.tensor
    k_splits: tl.tensor
    split_bytes: tl.tensor


@triton.jit
def _load_residues(
    planes: _Planes, plane: tl.tensor, modulus_at: tl.tensor, IS_K_SPLIT: tl.constexpr
) -> tl.tensor:
    source = planes.source + plane * planes.plane_bytes
    residues = tl.load(source, planes.mask).to(tl.int32)
    if IS_K_SPLIT:
        for split in range(1, planes.k_splits):
            residues += tl.load(source + split * planes.split_bytes, planes.mask).to(tl.int32)
        residues = reduce_modulo(residues, tl.load(modulus_at))
    return residues


@triton.jit
def _add_moduli(
    sums: tl.tuple,
    planes: _Planes,
    chosen: tl.tensor,
    first: tl.tensor,
    COUNT: tl.constexpr,
    IS_K_SPLIT: tl.constexpr,
    SCHEME: tl.constexpr,
) -> tl.tuple:
    """Add some moduli's shares to the four limbs of each term."""
    PLANES: tl.constexpr = SCHEME.planes
    # All loads go first, so that they are in flight together.
    by_modulus: tl.tuple = ()
    for i in tl.static_range(COUNT):
        residues: tl.tuple = ()
        for j in tl.static_range(PLANES):
            plane = (first + i) * PLANES + j
            residues += (_load_residues(planes, plane, chosen + 1 + first + i, IS_K_SPLIT),)
        by_modulus += (residues,)
    for i in tl.static_range(COUNT):
        added: tl.tuple = ()
        for term in tl.static_range(len(sums) // 4):
            factor = signed_sum(by_modulus[i], C_SIGNS, term, SCHEME)
            weight = table_row(chosen, first + i, term % SCHEME.parts, SCHEME) + WEIGHTS
            for limb in tl.static_range(4):
                added += (sums[4 * term + limb] + factor * tl.load(weight + limb),)
        sums = added
    return sums


@triton.jit
def _wrapped(
    sums: tl.tuple, TERM: tl.constexpr, count: tl.tensor, SCHEME: tl.constexpr
) -> tl.tensor:
    """Take the nearest multiple of P from a term, and join its limbs."""
    quotient = sums[4 * TERM + 3].to(tl.float32) * chosen_constant(count, TOP_LIMB_OVER_P, SCHEME)
    multiple = (quotient + _ROUNDER).to(tl.int32, bitcast=True) - _ROUNDER_BITS
    limbs: tl.tuple = ()
    for limb in tl.static_range(4):
        limbs += (sums[4 * TERM + limb] + multiple * chosen_constant(count, WRAP + limb, SCHEME),)
    total = (limbs[0] + 2 ** (_SPARE - 1) >> _SPARE).to(tl.int64)
    for limb in tl.static_range(1, 4):
        total += limbs[limb].to(tl.int64) << limb * _LIMB - _SPARE
    return total


@triton.jit
def rebuild_product(
    planes: tl.tensor,
    c: tl.tensor,
    chosen: tl.tensor,
    planes_extent: Extent,
    c_extent: Extent,
    epilogue: Epilogue,
    batches: tl.tensor,
    k_splits: tl.tensor,
    is_triangle: tl.tensor,
    a_norms: Norms,
    b_norms: Norms,
    PLANES_FORM: tl.constexpr,
    C_FORM: tl.constexpr,
    EPILOGUE: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
    IS_K_SPLIT: tl.constexpr,
    SCHEME: tl.constexpr,
) -> None:
    """The moduli that every choice has are loaded in groups, so GROUP must divide their count."""
    FLOAT: tl.constexpr = c.dtype.element_ty
    PARTS: tl.constexpr = SCHEME.parts
    CUTS: tl.constexpr = SCHEME.cuts
    FEWEST: tl.constexpr = len(SCHEME.moduli) - CHOICES + 1
    count = tl.load(chosen)
    batch, rows, cols = tile_at(tl.program_id(0), planes_extent, BLOCK.height, BLOCK.width)
    if count > 0 and (is_triangle == 0 or tl.min(cols) <= tl.max(rows)):
        limit = chosen_constant(count, NORM_LIMIT, SCHEME)
        row_units: tl.tuple = ()
        col_units: tl.tuple = ()
        for cut in tl.static_range(CUTS):
            c_rows, c_cols = in_block(cut * (CUTS + 1), planes_extent, rows, cols, CUTS)
            row_units += (line_units(a_norms, c_extent.rows, batch, c_rows, limit, FLOAT),)
            col_units += (line_units(b_norms, c_extent.cols, batch, c_cols, limit, FLOAT),)

        source = pointers(planes, planes_extent, batch * k_splits, rows, cols, PLANES_FORM)
        mask = inside(planes_extent, rows, cols, PLANES_FORM)
        split_bytes = tl.cast(planes_extent.batch_stride, tl.int64) // 16 * 16
        stack = _Planes(source, mask, split_bytes * batches * k_splits, k_splits, split_bytes)
        sums: tl.tuple = ()
        for _ in tl.static_range(4 * PARTS * CUTS * CUTS):
            sums += (tl.zeros(source.shape, tl.int32),)
        for first in range(0, FEWEST, GROUP):
            sums = _add_moduli(sums, stack, chosen, first, GROUP, IS_K_SPLIT, SCHEME)
        for spare in range(FEWEST, count):
            sums = _add_moduli(sums, stack, chosen, spare, 1, IS_K_SPLIT, SCHEME)

        dropped = chosen_constant(count, DROPPED_BITS, SCHEME)
        for block in tl.static_range(CUTS * CUTS):
            c_rows, c_cols = in_block(block, planes_extent, rows, cols, CUTS)
            unit = row_units[block // CUTS] + dropped + col_units[block % CUTS]
            store_result(
                c,
                c_extent,
                epilogue,
                batch,
                c_rows,
                c_cols,
                to_floats(_wrapped(sums, PARTS * block, count, SCHEME), unit, FLOAT),
                to_floats(_wrapped(sums, PARTS * block + PARTS - 1, count, SCHEME), unit, FLOAT),
                C_FORM,
                EPILOGUE,
                PARTS,
            )
