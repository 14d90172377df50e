"""How many microseconds a product takes, for our kernels and for cuBLAS."""

import math
from typing import NamedTuple

from gemmeter.kernels import cublaslt
from gemmeter.kernels.gpu.pack import copies_for_tensor_cores
from gemmeter.kernels.gpu.schedule import Tile, Tiling, ceil_div, schedule_for
from gemmeter.kernels.gpu.views import Geometry, View
from gemmeter.records.profile import KernelCosts, Roofline

_SECTOR_BYTES = 32
_RESIDUE_TILE = Tile(128, 256, 128, 4)
_STORE_DEPTH = 700
"""Reducing and storing a tile of residues takes as long as this much of K."""


class SpeedModel(NamedTuple):
    costs: dict[str, KernelCosts]
    """The keys are `split` and `tensor`, and `tensor int8` where that type was timed apart."""

    def split_us(self, geometry: Geometry, sm_count: int, tiling: Tiling) -> float:
        return _product_us(geometry, sm_count, tiling, self.costs["split"], {0, 1}, step=64)

    def tensor_us(self, geometry: Geometry, sm_count: int, tiling: Tiling) -> float:
        costs, dtype = self.costs["tensor"], geometry.a.dtype
        if not dtype.is_floating_point:
            costs = self.costs.get("tensor int8", costs)
        copied = set(copies_for_tensor_cores(geometry))
        return _product_us(geometry, sm_count, tiling, costs, copied, step=128 // dtype.itemsize)


def _product_us(
    geometry: Geometry,
    sm_count: int,
    tiling: Tiling,
    costs: KernelCosts,
    prepared: set[int],
    step: int,
) -> float:
    batch, m, n, k = geometry.size
    operands = geometry.a, geometry.bt
    distinct = 0.5 if geometry.is_symmetric else 1
    k_splits = tiling[0].schedule.k_splits
    straddles = [place not in prepared and _straddles(view) for place, view in enumerate(operands)]
    ragged = k_splits == 1 and geometry.c.form.vector == 1

    busy_us = 0.0
    for tile, schedule in tiling:
        # The narrowest tiles all cost about what it takes to read A.
        own = costs.tiles[f"{tile.m}x{max(tile.n, 16)}"]
        lines = any(straddles) * (tile.m * (1 + straddles[0]) + tile.n * (1 + straddles[1]))
        step_us = max(own.step_us, lines * costs.straddling_line_ns / 1e3)
        multiply_us = schedule.k_split_depth / step * step_us + own.tile_us
        write_us = ragged * tile.m * tile.n * costs.ragged_write_ns / 1e3
        waves = ceil_div(schedule.work_tiles, sm_count)
        shorter_us, longer_us = sorted((multiply_us, write_us))
        # Writing overlaps the next tile's sums, as far as the kernel lets it. The last has none.
        exposed_us = shorter_us * (1 + (waves - 1) * costs.serial_share)
        busy_us += costs.launch_us + max(waves, 1 + own.lone_share) * longer_us + exposed_us

    read_mb = distinct * batch * (m + n) * _padded(k, 64) * geometry.a.dtype.itemsize / 1e6
    written_mb = (geometry.c.nbytes if k_splits == 1 else 4 * k_splits * batch * m * n) / 1e6
    memory_us = (read_mb + written_mb) * costs.memory_us_per_mb
    # The two overlap, but not wholly when they are about as long.
    total_us: float = (busy_us**3 + memory_us**3) ** (1 / 3)
    if prepared:
        prepared_mb = distinct * sum(operands[place].nbytes for place in prepared) / 1e6
        total_us += costs.prepare_us + prepared_mb * costs.prepare_us_per_mb
    if k_splits > 1:
        total_us += (k_splits + 5) * costs.k_split_us + written_mb * costs.add_us_per_mb
    if geometry.is_symmetric:
        total_us += costs.launch_us + geometry.c.nbytes / 1e6 * costs.add_us_per_mb
    return total_us


def _straddles(view: View) -> bool:
    return view.extent.pitch * view.dtype.itemsize % _SECTOR_BYTES != 0


def cublas_family(geometry: Geometry, ordinal: int) -> str:
    """Name the kind of kernel that cuBLAS has for a product."""
    dtype = geometry.a.dtype
    if dtype.itemsize == 2:
        is_odd = any(view.extent.pitch % 2 for view in geometry.views)
        return "16-bit" if geometry.is_aligned else "16-bit, odd" if is_odd else "16-bit, even"
    if dtype.is_complex:
        return f"complex{8 * dtype.itemsize}"
    if dtype.is_floating_point:
        return "fp64" if dtype.itemsize == 8 else "fp32"
    return "int8" if cublaslt.is_available(ordinal) else "int8 through PyTorch"


def roofline_us(geometry: Geometry, costs: Roofline) -> float:
    batch, m, n, k = geometry.size
    compute_us = 2 * batch * _padded(m, 32) * _padded(n, 32) * k / costs.tflops / 1e6
    return costs.launch_us + math.hypot(compute_us, _memory_us(geometry, costs))


def _memory_us(geometry: Geometry, costs: Roofline) -> float:
    return sum(view.nbytes for view in geometry.views) / 1e6 * costs.memory_us_per_mb


def residues_us(geometry: Geometry, sm_count: int, costs: Roofline, passes: float = 1) -> float:
    """Predict `split` in a wide type. Its arithmetic and its passes over memory take turns."""
    k = geometry.size[3]
    tiles = schedule_for(geometry.size, _RESIDUE_TILE, is_triangle=geometry.is_symmetric)
    # Each tile comes once for each of at least 14 planes, and the last wave may be nearly empty.
    entries = (tiles.work_tiles + sm_count / 14) * _RESIDUE_TILE.m * _RESIDUE_TILE.n
    compute_us = 2 * entries * (_padded(k, _RESIDUE_TILE.k) + _STORE_DEPTH) / costs.tflops / 1e6
    # A symmetric product converts one operand, and rebuilds half of C, which is then mirrored.
    memory_us = _memory_us(geometry, costs) * (0.55 if geometry.is_symmetric else 1)
    return costs.launch_us + compute_us + passes * memory_us


def _padded(length: int, multiple: int) -> int:
    return ceil_div(length, multiple) * multiple
