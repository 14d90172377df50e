"""Rebuild C from the residues of the integer product, by the Chinese remainder theorem.

Each modulus has a weight, which is 1 modulo itself and 0 modulo the others. The product is the
weighted sum of its residues, less the nearest multiple of P. The sum is taken in four limbs, each
in an int32 with room for all carries, and is exact down to the bits that are dropped.
"""

import triton
import triton.language as tl

from gemmeter.kernels.gpu.addressing import inside, pointers, reduce_modulo, tile_at
from gemmeter.kernels.gpu.views import Epilogue, Extent
from gemmeter.kernels.residues.floats import store_result, to_floats
from gemmeter.kernels.residues.moduli import (
    C_SIGNS,
    DROPPED_BITS,
    NORM_LIMIT,
    PART_CONSTANTS,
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


@triton.jit
def _load_residues(
    source: tl.tensor,
    mask: tl.tensor,
    split_bytes: tl.tensor,
    k_splits: tl.tensor,
    modulus: tl.tensor,
    IS_K_SPLIT: tl.constexpr,
) -> tl.tensor:
    """`modulus` points at the modulus."""
    residues = tl.load(source, mask).to(tl.int32)
    if IS_K_SPLIT:
        for split in range(1, k_splits):
            residues += tl.load(source + split * split_bytes, mask).to(tl.int32)
        residues = reduce_modulo(residues, tl.load(modulus))
    return residues


@triton.jit
def _add_modulus(
    sums: tl.tuple, residues: tl.tuple, row: tl.tensor, SCHEME: tl.constexpr
) -> tl.tuple:
    """Add one modulus's share to the four limbs of each term."""
    added: tl.tuple = ()
    for term in tl.static_range(len(sums) // 4):
        factor = signed_sum(residues, C_SIGNS, term, SCHEME)
        weight = row + (term % SCHEME.parts * PART_CONSTANTS + WEIGHTS)
        for limb in tl.static_range(4):
            added += (sums[4 * term + limb] + factor * tl.load(weight + limb),)
    return added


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
    STAGES: tl.constexpr,
    IS_K_SPLIT: tl.constexpr,
    SCHEME: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = c.dtype.element_ty
    PARTS: tl.constexpr = SCHEME.parts
    PLANES: tl.constexpr = SCHEME.planes
    CUTS: tl.constexpr = SCHEME.cuts
    count = tl.load(chosen)
    batch, rows, cols = tile_at(tl.program_id(0), planes_extent, BLOCK.height, BLOCK.width)
    if count > 0 and (is_triangle == 0 or tl.min(cols) <= tl.max(rows)):
        source = pointers(planes, planes_extent, batch * k_splits, rows, cols, PLANES_FORM)
        mask = inside(planes_extent, rows, cols, PLANES_FORM)
        split_bytes = tl.cast(planes_extent.batch_stride, tl.int64) // 16 * 16
        plane_bytes = split_bytes * batches * k_splits
        sums: tl.tuple = ()
        for _ in tl.static_range(4 * PARTS * CUTS * CUTS):
            sums += (tl.zeros(source.shape, tl.int32),)
        for first in tl.range(0, count, GROUP, num_stages=STAGES):
            # A group's loads go first, so that they are in flight together.
            group: tl.tuple = ()
            for member in tl.static_range(GROUP):
                residues: tl.tuple = ()
                for _ in tl.static_range(PLANES):
                    residues += (
                        _load_residues(
                            source,
                            mask & ((member == 0) | (first + member < count)),
                            split_bytes,
                            k_splits,
                            chosen + 1 + tl.minimum(first + member, count - 1),
                            IS_K_SPLIT,
                        ),
                    )
                    source += plane_bytes
                group += (residues,)
            for member in tl.static_range(GROUP):
                row = table_row(chosen, first + member, SCHEME)
                sums = _add_modulus(sums, group[member], row, SCHEME)

        limit = chosen_constant(count, NORM_LIMIT, SCHEME)
        for block in tl.static_range(CUTS * CUTS):
            c_rows, c_cols = in_block(block, planes_extent, rows, cols, CUTS)
            unit = chosen_constant(count, DROPPED_BITS, SCHEME)
            unit += line_units(a_norms, c_extent.rows, batch, c_rows, limit, FLOAT)
            unit += line_units(b_norms, c_extent.cols, batch, c_cols, limit, FLOAT)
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
