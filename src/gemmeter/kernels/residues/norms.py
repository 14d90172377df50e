"""Find each line's 2-norm, which sets its scale, and what the guard must know of its magnitudes.

By the Cauchy-Schwarz inequality, no entry of C exceeds the product of its two lines' norms, so no
sum can wrap. A norm is held as the biased exponent of the line's largest value, and an FP32 factor.

A line's evenness is its 1-norm over sqrt(K) times its 2-norm. That is the cosine of the angle
between its magnitudes and a line of ones.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gemmeter.kernels.gpu.views import Extent
from gemmeter.kernels.residues.floats import leading_word, load_parts, relative_size

LINES, STEP = tl.constexpr(32), tl.constexpr(64)
MOST_SLABS = tl.constexpr(32)
RUN, PERIOD = tl.constexpr(32), tl.constexpr(128)
"""The sample is the first RUN values of every PERIOD along K."""

_LEAST_EXPONENT = tl.constexpr(24)
"""In a line of smaller values than this, `relative_size` would mistake the subnormals."""
_WORD_ERROR = tl.constexpr(2.0**-16)
"""This covers the bits that a leading word leaves out, and the roundings of one FP32 formula."""
_EVENNESS_ERROR = tl.constexpr(2.0**-8)
"""This covers the zeros too, which `relative_size` overstates."""
_OF_A_ZERO_LINE = tl.constexpr(1.0)
"""A zero line passes every test. No other reaches this evenness, since the error is taken off."""


class Norms(NamedTuple):
    """Each of these holds a value for every line of one operand, or for every line and slab."""

    exponents: tl.tensor
    factors: tl.tensor
    evenness: tl.tensor
    slab_words: tl.tensor
    slab_sizes: tl.tensor
    slab_squares: tl.tensor
    slabs: int


@triton.jit
def _program_lines(extent: Extent, slabs: tl.tensor) -> tl.tuple:
    """Return this program's batch, lines and slab of K."""
    groups = tl.cdiv(extent.rows, LINES)
    group, slab = tl.program_id(0) // slabs, tl.program_id(0) % slabs
    return group // groups, group % groups * LINES + tl.arange(0, LINES), slab


@triton.jit
def _exponent(word: tl.tensor, FLOAT: tl.constexpr) -> tl.tensor:
    return word >> FLOAT.fp_mantissa_width % 32


@triton.jit
def _is_held(exponent: tl.tensor, FLOAT: tl.constexpr) -> tl.tensor:
    """Tell whether the moduli can hold a line, which they cannot if it is tiny or not finite."""
    return (exponent >= _LEAST_EXPONENT) & (exponent <= 2 * FLOAT.exponent_bias)


@triton.jit
def _rescaled(
    sizes: tl.tensor, squares: tl.tensor, word: tl.tensor, new_word: tl.tensor, FLOAT: tl.constexpr
) -> tl.tuple:
    """Change sums of sizes and of squares from the unit of one largest value to a larger one's."""
    steps = tl.minimum(_exponent(new_word, FLOAT) - _exponent(word, FLOAT), 63)
    ratio = (127 - steps << 23).to(tl.float32, bitcast=True)
    return sizes * ratio, squares * (ratio * ratio)


@triton.jit
def _size_and_square(
    real: tl.tensor, imaginary: tl.tensor, exponent: tl.tensor, PARTS: tl.constexpr
) -> tl.tuple:
    size = relative_size(leading_word(real), exponent, real.dtype)
    square = size * size
    if PARTS == 2:
        size = relative_size(leading_word(imaginary), exponent, real.dtype)
        square += size * size
        size = tl.sqrt(square)
    return size, square


@triton.jit
def sum_slabs(
    source: tl.tensor, extent: Extent, norms: Norms, FORM: tl.constexpr, PARTS: tl.constexpr
) -> None:
    """Sum a slab in units of the largest value so far, so that no square overflows."""
    FLOAT: tl.constexpr = source.dtype.element_ty
    WIDTH: tl.constexpr = STEP // PARTS
    batch, lines, slab = _program_lines(extent, norms.slabs)
    largest = tl.zeros((LINES, WIDTH), tl.int32)
    sizes = tl.zeros((LINES, WIDTH), tl.float32)
    squares = sizes
    for step in range(slab, tl.cdiv(extent.cols, WIDTH), norms.slabs):
        depth = step * WIDTH + tl.arange(0, WIDTH)[None, :]
        real, imaginary = load_parts(source, extent, batch, lines[:, None], depth, FORM, PARTS)
        grown = tl.maximum(largest, tl.maximum(leading_word(real), leading_word(imaginary)))
        sizes, squares = _rescaled(sizes, squares, largest, grown, FLOAT)
        size, square = _size_and_square(real, imaginary, _exponent(grown, FLOAT), PARTS)
        sizes, squares, largest = sizes + size, squares + square, grown
    word = tl.max(largest, 1)
    sizes, squares = _rescaled(sizes, squares, largest, word[:, None], FLOAT)
    places = (batch.to(tl.int64) * extent.rows + lines) * norms.slabs + slab
    tl.store(norms.slab_words + places, word, lines < extent.rows)
    tl.store(norms.slab_sizes + places, tl.sum(sizes, 1), lines < extent.rows)
    tl.store(norms.slab_squares + places, tl.sum(squares, 1), lines < extent.rows)


@triton.jit
def finish_norms(extent: Extent, norms: Norms, FLOAT: tl.constexpr, PARTS: tl.constexpr) -> None:
    """Add up the slabs. A line that the moduli cannot hold gets an evenness of zero."""
    batch, lines, _ = _program_lines(extent, 1)
    places, is_line = batch.to(tl.int64) * extent.rows + lines, lines < extent.rows
    slabs = tl.arange(0, MOST_SLABS)[None, :]
    parts, is_part = places[:, None] * norms.slabs + slabs, is_line[:, None] & (slabs < norms.slabs)
    words = tl.load(norms.slab_words + parts, is_part, other=0)
    word = tl.max(words, 1)
    sizes = tl.load(norms.slab_sizes + parts, is_part, other=0.0)
    squares = tl.load(norms.slab_squares + parts, is_part, other=0.0)
    sizes, squares = _rescaled(sizes, squares, words, word[:, None], FLOAT)
    # The norm must not be too small, nor the evenness too large, however each addition rounded.
    additions = (extent.cols // norms.slabs // (STEP // PARTS)).to(tl.float32)
    margin = 1 + _WORD_ERROR + additions * 2.0**-23
    factor = tl.sqrt(tl.maximum(tl.sum(squares, 1), 1.0)) * margin
    evenness = tl.sum(sizes, 1) / (tl.sqrt(tl.cast(extent.cols, tl.float32)) * factor * margin)
    exponent = _exponent(word, FLOAT)
    evenness = tl.where(_is_held(exponent, FLOAT), tl.maximum(evenness - _EVENNESS_ERROR, 0.0), 0.0)
    tl.store(norms.exponents + places, exponent, is_line)
    tl.store(norms.factors + places, factor, is_line)
    tl.store(norms.evenness + places, tl.where(word == 0, _OF_A_ZERO_LINE, evenness), is_line)


@triton.jit
def sample_magnitudes(
    source: tl.tensor,
    sample: tl.tensor,
    is_wanted: tl.tensor,
    extent: Extent,
    sample_depth: tl.tensor,
    norms: Norms,
    gain: tl.tensor,
    FORM: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Write the sample's magnitudes over their lines' norms, times `gain`, rounded down.

    A line that the moduli cannot hold gets zeros, which fail the guard. A zero line passes it.
    """
    if tl.load(is_wanted) != 0:
        batch, lines, slab = _program_lines(extent, norms.slabs)
        lines = lines[:, None]
        places, is_line = batch.to(tl.int64) * extent.rows + lines, lines < extent.rows
        exponent = tl.load(norms.exponents + places, is_line, other=0)
        scale = gain * (1 - _WORD_ERROR) / tl.load(norms.factors + places, is_line, other=1.0)
        scale = tl.where(_is_held(exponent, source.dtype.element_ty), scale, 0.0)
        evenness = tl.load(norms.evenness + places, is_line, other=0.0)
        floor = tl.where(evenness == _OF_A_ZERO_LINE, 127.0, 0.0)
        starts = sample + places * (sample_depth // PERIOD * PERIOD)
        for run in range(slab, sample_depth // RUN, norms.slabs):
            within = tl.arange(0, RUN)[None, :]
            depth = run * PERIOD + within
            real, imaginary = load_parts(source, extent, batch, lines, depth, FORM, PARTS)
            size, _ = _size_and_square(real, imaginary, exponent, PARTS)
            levels = tl.minimum(size * scale + floor, 127.0).to(tl.int8)
            tl.store(starts + run * RUN + within, levels, is_line)


@triton.jit
def line_units(
    norms: Norms,
    line_count: tl.tensor,
    batch: tl.tensor,
    lines: tl.tensor,
    limit_bits: tl.tensor,
    FLOAT: tl.constexpr,
) -> tl.tensor:
    """Return the exponent of the least power of two in whose units a norm is within the limit."""
    places = batch.to(tl.int64) * line_count + lines
    exponent = tl.load(norms.exponents + places, lines < line_count, other=0)
    factor = tl.load(norms.factors + places, lines < line_count, other=1.0)
    doublings = limit_bits - factor.to(tl.int32, bitcast=True) >> 23
    return exponent - FLOAT.exponent_bias - doublings
