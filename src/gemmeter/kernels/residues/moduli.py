"""The moduli for each type, and the constants that follow from them.

A complex product takes two real ones for each modulus p, if p has a root r of -1. With
U = (Ar + r Ai)(Br + r Bi), and V likewise with -r, the real part is (U + V) / 2 and the imaginary
part is (U - V) / 2r, modulo p.

Strassen's scheme has the same shape: it multiplies seven pairs of sums of the operands' quarters,
and each quarter of C is a sum of those products. On residues it is exact, since a sum of two,
reduced, is a byte again.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from gemmeter.kernels.gpu.views import Extent

CHOICES = tl.constexpr(3)
"""A product uses all of its type's moduli, or leaves out the last one or two."""
INPUT_LIMB_BITS, WEIGHT_LIMB_BITS = 21, 20
SPARE_BITS = 4 * WEIGHT_LIMB_BITS - 64
"""The weights keep this many of the dropped bits, which absorb their rounding errors."""
ROUNDINGS = 6
"""The guard holds each real sum of K terms within this times sqrt(K) roundings of |A||B|."""

_MARGIN = 0.99
"""This covers the growth of a norm as its values are rounded, and the error of the sum over P."""
_REAL = 256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197, 193
_COMPLEX = 241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149, 137, 113, 109, 101, 97, 89
_MODULI = {torch.float64: _REAL, torch.complex128: _COMPLEX, torch.complex64: _COMPLEX[:9]}

Signs = tuple[tuple[int, ...], ...]
A_SIGNS, B_SIGNS, C_SIGNS = map(tl.constexpr, range(3))
_PLAIN_SIGNS: tuple[Signs, ...] = (((1,),),) * 3
_COMPLEX_SIGNS: tuple[Signs, ...] = (((1, 1), (1, -1)),) * 3
# The quarters of A, of B's transpose and of C each count in reading order.
_STRASSEN_SIGNS: tuple[Signs, ...] = (
    ((1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 0, 0), (0, 0, 0, 1), (1, 1, 0, 0), (-1, 0, 1, 0),
     (0, 1, 0, -1)),
    ((1, 0, 0, 1), (1, 0, 0, 0), (0, 0, 1, -1), (-1, 1, 0, 0), (0, 0, 0, 1), (1, 0, 1, 0),
     (0, 1, 0, 1)),
    ((1, 0, 0, 1, -1, 0, 1), (0, 0, 1, 0, 1, 0, 0), (0, 1, 0, 1, 0, 0, 0), (1, -1, 1, 0, 0, 1, 0)),
)  # fmt: skip

# These are the places of the constants in a choice. P is the product of the moduli in use.
NORM_LIMIT = tl.constexpr(0)
"""These are the FP32 bits of the norm H that no scaled line exceeds, so sums stay below P/2."""
DROPPED_BITS = tl.constexpr(1)
"""The integer product is rebuilt in units of this power of two, so that it fits 64 bits."""
LEAST_OVERLAP = tl.constexpr(2)
"""An entry is within the bound if its |A||B| is this share of the product of its lines' norms."""
TOP_LIMB_OVER_P = tl.constexpr(3)
WRAP = tl.constexpr(4)
"""The four limbs of -P start here."""

# Each modulus has a row of constants for each part, at these places.
WEIGHTS = tl.constexpr(0)
"""The four limbs of its weight start here."""
FRACTIONS = tl.constexpr(4)
"""From here on lie the three input limbs' units over the modulus, modulo 1."""
_ROW_LENGTH = tl.constexpr(8)
TABLE = tl.constexpr(20)
"""The device's choice holds the count of moduli, the moduli and, from here on, their rows."""


class Scheme(NamedTuple):
    """A type's constants. Triton can index these tuples, but cannot pass them on alone."""

    moduli: tuple[int, ...]
    parts: int
    """A complex number has two."""
    cuts: int
    """Each side of a matrix is cut into this many pieces. A term is one part of one block."""
    planes: int
    """Each modulus takes this many int8 products."""
    signs: tuple[Signs, ...]
    """Each plane of A or B is a sum of its terms, and each term of C a sum of its planes."""
    choices: tuple[tuple[float, ...], ...]
    """These constants depend on how many moduli are used. The fewest come first."""
    tables: tuple[tuple[int, ...], ...]
    """For each choice, these are the rows of all moduli."""

    @property
    def fewest(self) -> int:
        return len(self.moduli) - len(self.choices) + 1


@triton.jit
def chosen_constant(count: tl.tensor, PLACE: tl.constexpr, SCHEME: tl.constexpr) -> tl.tensor:
    unused = len(SCHEME.moduli) - count
    fewer = tl.where(unused == 1, SCHEME.choices[1][PLACE], SCHEME.choices[0][PLACE])
    return tl.where(unused == 0, SCHEME.choices[2][PLACE], fewer)


@triton.jit
def table_row(
    chosen: tl.tensor, index: tl.tensor, PART: tl.constexpr, SCHEME: tl.constexpr
) -> tl.tensor:
    return chosen + TABLE + (index * SCHEME.parts + PART) * _ROW_LENGTH


@triton.jit
def in_block(
    BLOCK: tl.constexpr, planes: Extent, rows: tl.tensor, cols: tl.tensor, CUTS: tl.constexpr
) -> tl.tuple:
    """Return where a plane's rows and columns lie in one block of the whole matrix."""
    height, width = planes.rows // 16 * 16, planes.cols // 16 * 16
    return rows + BLOCK // CUTS * height, cols + BLOCK % CUTS * width


@triton.jit
def signed_sum(
    values: tl.tuple, MATRIX: tl.constexpr, INDEX: tl.constexpr, SCHEME: tl.constexpr
) -> tl.tensor:
    """Return one plane of A or B from its terms, or one term of C from its planes."""
    total = 0
    for place in tl.static_range(len(values)):
        if SCHEME.signs[MATRIX][INDEX][place] != 0:
            total += values[place] * SCHEME.signs[MATRIX][INDEX][place]
    return total


@cache
def scheme_for(dtype: torch.dtype, by_strassen: bool = False) -> Scheme:
    """Return a type's constants. Only a real product can use Strassen's scheme."""
    moduli, parts = _MODULI[dtype], 2 if dtype.is_complex else 1
    products = [math.prod(moduli[: len(moduli) - unused]) for unused in range(CHOICES.value)][::-1]
    choices = tuple(_choice(product, torch.finfo(dtype).eps) for product in products)
    tables = tuple(tuple(_table(moduli, parts, product)) for product in products)
    signs = _COMPLEX_SIGNS if dtype.is_complex else _STRASSEN_SIGNS if by_strassen else _PLAIN_SIGNS
    cuts = math.isqrt(len(signs[C_SIGNS]) // parts)
    return Scheme(moduli, parts, cuts, len(signs[A_SIGNS]), signs, choices, tables)


def _table(moduli: tuple[int, ...], parts: int, product: int) -> Iterator[int]:
    for modulus in moduli:
        for part in range(parts):
            yield from (*_weight(modulus, part, parts, product), *_fractions(modulus, part), 0)


def _choice(product: int, eps: float) -> tuple[float, ...]:
    limit = _MARGIN * min(math.sqrt(product / 2), 2.0**62)
    # A scaled line's norm is at least half the limit. Each operand, and the rebuilt product, is
    # off by half a unit.
    noise = 2 / limit + 2 * 2.0 ** _dropped(product) / limit**2
    return (
        *(int(np.float32(limit).view(np.int32)), _dropped(product), noise / (ROUNDINGS * eps / 2)),
        2.0 ** (_dropped(product) + 64 - WEIGHT_LIMB_BITS) / product,
        *_limbs(-product, product),
    )


def _unit(part: int, modulus: int) -> int:
    """Return what stands for 1 or, in the imaginary part, for the root of -1."""
    return next(r for r in range(modulus) if (r * r + 1) % modulus == 0) if part else 1


def _fractions(modulus: int, part: int) -> tuple[int, ...]:
    units = (_unit(part, modulus) << limb * INPUT_LIMB_BITS for limb in range(3))
    return tuple(_signed(round(Fraction(unit << 32, modulus)), 32) for unit in units)


def _dropped(product: int) -> int:
    return product.bit_length() - 64


def _weight(modulus: int, part: int, parts: int, product: int) -> Iterator[int]:
    others, is_unused = divmod(product, modulus)
    inverse = 0 if is_unused else pow(others * parts * _unit(part, modulus), -1, modulus)
    centred = inverse - modulus if 2 * inverse > modulus else inverse
    return _limbs(centred * others, product)


def _limbs(value: int, product: int) -> Iterator[int]:
    rest = round(value * Fraction(2) ** (SPARE_BITS - _dropped(product)))
    for _ in range(3):
        yield (limb := _signed(rest, WEIGHT_LIMB_BITS))
        rest = rest - limb >> WEIGHT_LIMB_BITS
    yield rest


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
