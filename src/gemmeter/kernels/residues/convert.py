"""Round an operand's lines to integers, and write those modulo each modulus as int8 planes.

The planes have K along their rows, padded with zeros. They are stacked by modulus, then by their
place in the scheme, and then by batch.
"""

import triton
import triton.language as tl

from gemmeter.kernels.gpu.addressing import residue_of_fraction, tile_at
from gemmeter.kernels.gpu.views import Extent
from gemmeter.kernels.residues.floats import load_parts, to_integers
from gemmeter.kernels.residues.moduli import (
    FRACTIONS,
    INPUT_LIMB_BITS,
    NORM_LIMIT,
    chosen_constant,
    in_block,
    signed_sum,
    table_row,
)
from gemmeter.kernels.residues.norms import Norms, line_units

_LIMB = tl.constexpr(INPUT_LIMB_BITS)


@triton.jit
def _limbs(values: tl.tensor, unit: tl.tensor, is_negated: tl.tensor) -> tl.tuple:
    """Return the three limbs of each of the four integers that share a word of a plane."""
    MASK: tl.constexpr = 2**_LIMB - 1
    even, odd = values.reshape(values.shape[0], values.shape[1] // 4, 2, 2).split()
    first, third = even.split()
    second, fourth = odd.split()
    fours = first, second, third, fourth
    limbs: tl.tuple = ()
    for byte in tl.static_range(4):
        integers = to_integers(fours[byte], unit)
        integers = tl.where(is_negated, -integers, integers)
        middle, high = (integers >> _LIMB).to(tl.int32), (integers >> 2 * _LIMB).to(tl.int32)
        limbs += ((integers.to(tl.int32) & MASK, middle & MASK, high),)
    return limbs


@triton.jit
def _fractions(
    terms: tl.tuple, chosen: tl.tensor, index: tl.tensor, SCHEME: tl.constexpr
) -> tl.tuple:
    """Return each byte's terms over a modulus, modulo 1, in 32 bits. Whole turns overflow."""
    PARTS: tl.constexpr = SCHEME.parts
    units: tl.tuple = ()
    for part in tl.static_range(PARTS):
        first = table_row(chosen, index, part, SCHEME) + FRACTIONS
        units += ((tl.load(first), tl.load(first + 1), tl.load(first + 2)),)
    by_byte: tl.tuple = ()
    for byte in tl.static_range(4):
        fractions: tl.tuple = ()
        for term in tl.static_range(len(terms)):
            x, y = terms[term][byte], units[term % PARTS]
            fractions += (x[0] * y[0] + x[1] * y[1] + x[2] * y[2],)
        by_byte += (fractions,)
    return by_byte


@triton.jit
def convert_operand(
    source: tl.tensor,
    planes: tl.tensor,
    chosen: tl.tensor,
    extent: Extent,
    planes_extent: Extent,
    batches: tl.tensor,
    norms: Norms,
    is_conjugated: tl.tensor,
    FORM: tl.constexpr,
    BLOCK: tl.constexpr,
    MATRIX: tl.constexpr,
    SCHEME: tl.constexpr,
) -> None:
    """`planes` points at words of four residues, while its extent counts residues."""
    PARTS: tl.constexpr = SCHEME.parts
    PLANES: tl.constexpr = SCHEME.planes
    CUTS: tl.constexpr = SCHEME.cuts
    count = tl.load(chosen)
    if count > 0:
        batch, rows, cols = tile_at(tl.program_id(0), planes_extent, BLOCK.height, BLOCK.width)
        limit = chosen_constant(count, NORM_LIMIT, SCHEME)
        terms: tl.tuple = ()
        for block in tl.static_range(CUTS * CUTS):
            lines, depth = in_block(block, planes_extent, rows, cols, CUTS)
            unit = line_units(norms, extent.rows, batch, lines, limit, source.dtype.element_ty)
            real, imaginary = load_parts(source, extent, batch, lines, depth, FORM, PARTS)
            terms += (_limbs(real, unit, False),)
            if PARTS == 2:
                terms += (_limbs(imaginary, unit, is_conjugated != 0),)

        pitch, words = planes_extent.cols // 4, tl.arange(0, BLOCK.width // 4)[None, :]
        first_word = tl.program_id(0) % (planes_extent.cols // BLOCK.width) * (BLOCK.width // 4)
        places = (batch.to(tl.int64) * planes_extent.rows + rows) * pitch + first_word + words
        plane_words = tl.cast(batches, tl.int64) * planes_extent.rows * pitch
        for index in range(count):
            modulus = tl.load(chosen + 1 + index)
            fractions = _fractions(terms, chosen, index, SCHEME)
            for plane in tl.static_range(PLANES):
                word = 0
                for byte in tl.static_range(4):
                    fraction = signed_sum(fractions[byte], MATRIX, plane, SCHEME)
                    word |= (residue_of_fraction(fraction, modulus) & 255) << 8 * byte
                tl.store(planes + places, word, rows < planes_extent.rows)
                planes += plane_words
