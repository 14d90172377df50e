"""Decide, before any residue is written, how many moduli to use and which tiles to repair.

Rounding a line to integers moves each value by at most half a unit, and a unit is at most 2/H of
the line's norm. So an entry of C is off by at most sqrt(K) * 2/H of the product of its two lines'
norms. That is small beside |A||B| unless one line's large values meet the other's small ones. The
entry's overlap, which is |A||B| over the product of the norms, measures this. Each further modulus
multiplies H by about 14, and so serves overlaps that many times smaller.

There are two lower bounds on the overlaps. If two lines' magnitudes lie at angles s and t from a
line of ones, their overlap is at least cos(s + t). That costs nothing, and passes most dense
operands. For the rest, one int8 product of sampled magnitudes bounds each overlap by itself.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gemmeter.kernels.gpu.addressing import load_tile
from gemmeter.kernels.gpu.schedule import Schedule, locate
from gemmeter.kernels.gpu.views import Extent
from gemmeter.kernels.residues.moduli import CHOICES, LEAST_OVERLAP, TABLE

_SCAN = tl.constexpr(4096)


class StepTimes(NamedTuple):
    """These are times, in any one unit."""

    modulus: float
    repair_wave: float
    wave_tiles: int
    """The GPU repairs this many tiles at once."""


@triton.jit
def _least(values: tl.tensor, count: tl.tensor) -> tl.tensor:
    least = tl.full((_SCAN,), 1.0, tl.float32)
    for first in range(0, count, _SCAN):
        places = first + tl.arange(0, _SCAN)
        least = tl.minimum(least, tl.load(values + places, places < count, other=1.0))
    return tl.min(least)


@triton.jit
def screen_operands(
    a_evenness: tl.tensor,
    b_evenness: tl.tensor,
    wants_sample: tl.tensor,
    a_lines: tl.tensor,
    b_lines: tl.tensor,
    least_overlap: tl.tensor,
) -> None:
    """Ask for the sample, unless the two least even lines are sure to overlap enough."""
    a, b = _least(a_evenness, a_lines), _least(b_evenness, b_lines)
    overlap = a * b - tl.sqrt((1 - a * a) * (1 - b * b))
    tl.store(wants_sample, (overlap < least_overlap).to(tl.int32))


@triton.jit
def grade_tiles(
    overlaps: tl.tensor,
    is_sampled: tl.tensor,
    needs: tl.tensor,
    extent: Extent,
    n: tl.tensor,
    schedule: Schedule,
    full_overlap: tl.tensor,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
    SCHEME: tl.constexpr,
) -> None:
    """Write how many moduli each tile needs, which is one more than there are if none suffice."""
    need = len(SCHEME.moduli) + 1 - CHOICES
    if tl.load(is_sampled) != 0:
        batch, tile_m, tile_n = locate(tl.program_id(0), schedule)
        rows = tile_m * TILE.m + tl.arange(0, TILE.m)[:, None]
        cols = tile_n * TILE.n + tl.arange(0, TILE.n)[None, :]
        counts = (rows < extent.rows) & (cols < n) & ((cols <= rows) | (schedule.triangle == 0))
        found = load_tile(overlaps, extent, batch, rows, cols, FORM)
        least = tl.min(tl.where(counts, found, 2**31 - 1)).to(tl.float32) / full_overlap
        for choice in tl.static_range(CHOICES):
            need += (least < SCHEME.choices[choice][LEAST_OVERLAP]).to(tl.int32)
    tl.store(needs + tl.program_id(0), need)


@triton.jit
def choose_moduli(
    needs: tl.tensor,
    chosen: tl.tensor,
    repairs: tl.tensor,
    tiles: tl.tensor,
    costs: StepTimes,
    SCHEME: tl.constexpr,
) -> None:
    """Write the count of moduli that is quickest with its repairs, and the count of those.

    The count is zero if it is quickest to leave every tile to the repair. After it, `chosen` gets
    the scheme's moduli and then their table.
    """
    MOST: tl.constexpr = len(SCHEME.moduli)
    best, best_failed = 0, tiles
    least_time = tl.cdiv(tiles, costs.wave_tiles) * costs.repair_wave
    for count in range(MOST - CHOICES + 1, MOST + 1):
        failed = 0
        for first in range(0, tiles, _SCAN):
            places = first + tl.arange(0, _SCAN)
            failed += tl.sum((tl.load(needs + places, places < tiles, 0) > count).to(tl.int32))
        time = count * costs.modulus + tl.cdiv(failed, costs.wave_tiles) * costs.repair_wave
        if time < least_time:
            best, best_failed, least_time = count, failed, time
    tl.store(chosen, best)
    tl.store(repairs, best_failed)
    for index in tl.static_range(MOST):
        tl.store(chosen + 1 + index, SCHEME.moduli[index])
    for index in tl.static_range(len(SCHEME.tables[0])):
        fewer = tl.where(best == MOST - 1, SCHEME.tables[1][index], SCHEME.tables[0][index])
        tl.store(chosen + TABLE + index, tl.where(best == MOST, SCHEME.tables[2][index], fewer))
