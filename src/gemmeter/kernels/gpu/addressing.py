"""Pointers to a tile of a matrix. Offsets are 64-bit, so 2^31 elements is no limit.

Rounding a size down to the vector that already divides it tells the compiler that it does.
"""

import triton
import triton.language as tl

from gemmeter.kernels.gpu.views import Extent


@triton.jit
def pointers(
    base: tl.tensor,
    extent: Extent,
    batch: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    FORM: tl.constexpr,
) -> tl.tensor:
    """`rows` and `cols` are indices that broadcast against each other."""
    base += tl.cast(batch, tl.int64) * (extent.batch_stride // FORM.vector * FORM.vector)
    pitch = tl.cast(extent.pitch, tl.int64) // FORM.vector * FORM.vector
    if FORM.column_major:
        return base + cols * pitch + rows
    else:
        return base + rows * pitch + cols


@triton.jit
def inside(extent: Extent, rows: tl.tensor, cols: tl.tensor, FORM: tl.constexpr) -> tl.tensor:
    if FORM.column_major:
        return (rows < extent.rows // FORM.vector * FORM.vector) & (cols < extent.cols)
    else:
        return (rows < extent.rows) & (cols < extent.cols // FORM.vector * FORM.vector)


@triton.jit
def load_tile(
    base: tl.tensor,
    extent: Extent,
    batch: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    FORM: tl.constexpr,
) -> tl.tensor:
    """What lies past the matrix's edge reads as zero."""
    source = pointers(base, extent, batch, rows, cols, FORM)
    return tl.load(source, inside(extent, rows, cols, FORM), other=0.0)


@triton.jit
def store_tile(
    base: tl.tensor,
    extent: Extent,
    batch: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    tile: tl.tensor,
    FORM: tl.constexpr,
) -> None:
    target = pointers(base, extent, batch, rows, cols, FORM)
    tl.store(target, tile.to(base.dtype.element_ty), inside(extent, rows, cols, FORM))


@triton.jit
def residue_of_fraction(fraction: tl.tensor, modulus: tl.tensor) -> tl.tensor:
    """Return x's centred residue as a byte, given x / modulus, modulo 1, as a signed 32-bit word.

    The fraction may be off by less than half of 1 / modulus.
    """
    return (fraction >> 8) * modulus + 2**23 >> 24


@triton.jit
def reduce_modulo(total: tl.tensor, modulus: tl.tensor) -> tl.tensor:
    """Return the centred residues of int32 values, for a modulus of at most 256."""
    # 2^32 / modulus is whole + rest / 2^16, found by long division.
    remainder = 2**24 % modulus << 8
    whole = (2**24 // modulus << 8) + remainder // modulus
    rest = (remainder % modulus << 16) // modulus
    return residue_of_fraction(total * whole + (total >> 16) * rest, modulus)


@triton.jit
def apply_epilogue(
    total: tl.tensor,
    epilogue: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    EPILOGUE: tl.constexpr,
    PART: tl.constexpr = 0,
) -> tl.tensor:
    """Return alpha * total + beta * addend, or else its residues, in the accumulator's type.

    The epilogue is an `Epilogue`, or `Moduli` for residues. PART is 1 for the imaginary part.
    """
    if EPILOGUE == "residues":
        total = reduce_modulo(total, tl.load(epilogue.chosen + 1 + batch // epilogue.planes))
    elif EPILOGUE != "none" and EPILOGUE != "optional":
        total *= epilogue.alpha
    if EPILOGUE == "bias" or EPILOGUE == "matrix":
        source = epilogue.addend + PART + tl.cast(batch, tl.int64) * epilogue.batch_stride
        source = source + cols.to(tl.int64) * epilogue.col_stride
        within = cols < epilogue.cols
        if EPILOGUE == "matrix":
            source = source + rows.to(tl.int64) * epilogue.row_stride
            within = within & (rows < epilogue.rows)
        total += epilogue.beta * tl.load(source, within, other=0.0).to(total.dtype)
    return total


@triton.jit
def corner_at(
    index: tl.tensor, extent: Extent, HEIGHT: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tuple:
    """Return the batch, first row and first column of a stack's tile, counted in reading order."""
    across, down = tl.cdiv(extent.cols, WIDTH), tl.cdiv(extent.rows, HEIGHT)
    return index // across // down, index // across % down * HEIGHT, index % across * WIDTH


@triton.jit
def tile_at(
    index: tl.tensor, extent: Extent, HEIGHT: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tuple:
    """Return the batch, rows and columns of a stack's tile, counted in reading order."""
    batch, top, left = corner_at(index, extent, HEIGHT, WIDTH)
    return batch, top + tl.arange(0, HEIGHT)[:, None], left + tl.arange(0, WIDTH)[None, :]
