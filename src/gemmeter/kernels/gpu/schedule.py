"""The tile scheduler: the order in which every kernel walks the tiles of C."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gemmeter.kernels.gpu.views import Moduli

# Tiles in flight together should cover a compact block of C, so that L2 serves most of their loads.
_GROUP_ROWS = 1024


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    stages: int
    """Shared memory holds the operands of this many steps along K at once."""


class Schedule(NamedTuple):
    """A work tile is one tile of C, summed over all of K or, with split-K, over one part of it."""

    work_tiles: int
    top: int
    left: int
    """These are the first row and column of tiles that this launch computes."""
    tiles_m: int
    tiles_n: int
    group_m: int
    """This many rows of tiles are walked together, column by column."""
    k_splits: int
    k_split_depth: int
    depth: int
    triangle: int
    """If only C's lower triangle is computed, C has this many square blocks a side. Otherwise 0."""
    block_shift: int
    """A block is one tile wide, and two to this power tiles high."""


class Part(NamedTuple):
    """A part of C is computed by one launch, with one size of tile."""

    tile: Tile
    schedule: Schedule


Tiling = tuple[Part, ...]


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def schedule_for(
    size: tuple[int, int, int, int],
    tile: Tile,
    k_splits: int = 1,
    rows: range | None = None,
    cols: range | None = None,
    is_triangle: bool = False,
) -> Schedule:
    """Schedule all of C, its lower triangle, or some rows and columns from a tile's corner on."""
    batch, m, n, k = size
    rows, cols, steps = rows or range(m), cols or range(n), ceil_div(k, tile.k)
    tiles_m, tiles_n = ceil_div(len(rows), tile.m), ceil_div(len(cols), tile.n)
    triangle = block_shift = 0
    if is_triangle:
        # The triangle's far corner is cut off and turned, which makes the whole a rectangle.
        triangle, block_shift = tiles_n, (tile.n // tile.m).bit_length() - 1
        tiles_m, tiles_n = (triangle | 1) << block_shift, ceil_div(triangle, 2)
    k_split_steps = ceil_div(steps, k_splits)
    k_splits = ceil_div(steps, k_split_steps)
    work_tiles = batch * k_splits * tiles_m * tiles_n
    group_m = _GROUP_ROWS // tile.m
    grid = rows.start // tile.m, cols.start // tile.n, tiles_m, tiles_n, group_m
    depths = k_splits, k_split_steps * tile.k, k
    return Schedule(work_tiles, *grid, *depths, triangle, block_shift)


def in_square_waves(schedule: Schedule, tile: Tile, sm_count: int) -> Schedule:
    """Group the tiles so that one on each SM covers a square of C, which takes the fewest loads."""
    groups = round(schedule.tiles_m / math.sqrt(sm_count * tile.n / tile.m))
    return schedule._replace(group_m=ceil_div(schedule.tiles_m, max(groups, 1)))


@triton.jit
def locate(work_tile: tl.tensor, schedule: Schedule) -> tl.tuple:
    """Return a work tile's plane (its matrix in the output stack), tile row and tile column."""
    tiles = schedule.tiles_m * schedule.tiles_n
    group_tiles = schedule.group_m * schedule.tiles_n
    first_row = work_tile % tiles // group_tiles * schedule.group_m
    height = tl.minimum(schedule.tiles_m - first_row, schedule.group_m)
    within = work_tile % tiles % group_tiles
    row, col = schedule.top + first_row + within % height, schedule.left + within // height
    if schedule.triangle:
        spare_row = 1 - (schedule.triangle & 1)
        is_turned = (row >> schedule.block_shift) - spare_row < col
        last_row = (schedule.triangle << schedule.block_shift) - 1
        row = tl.where(is_turned, last_row - row, row - (spare_row << schedule.block_shift))
        col = tl.where(is_turned, schedule.triangle - spare_row - col, col)
    return work_tile // tiles, row, col


@triton.jit
def for_chosen_moduli(schedule: Schedule, moduli: Moduli) -> Schedule:
    """Leave out the work tiles of the moduli that the device chose not to use."""
    work_tiles = schedule.work_tiles // moduli.most * tl.load(moduli.chosen)
    return Schedule(work_tiles, *schedule[1:])


@triton.jit
def k_range(plane: tl.tensor, schedule: Schedule) -> tl.tuple:
    """Return a plane's index in the batch, and its first and past-the-last index along K."""
    first = plane % schedule.k_splits * schedule.k_split_depth
    return (
        plane // schedule.k_splits,
        first,
        tl.minimum(schedule.depth - first, schedule.k_split_depth) + first,
    )
