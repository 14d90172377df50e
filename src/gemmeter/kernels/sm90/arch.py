"""Hopper's tiles and launchers. Its costs are in profile.json."""

from collections.abc import Iterator
from functools import partial

from gemmeter.kernels.gpu.arch import Arch, Gpu
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.profiles import shipped
from gemmeter.kernels.gpu.schedule import (
    Part,
    Schedule,
    Tile,
    Tiling,
    in_square_waves,
    schedule_for,
)
from gemmeter.kernels.gpu.speed_model import SpeedModel
from gemmeter.kernels.gpu.tiling import tile_count, with_finer_last_wave, with_split_k
from gemmeter.kernels.gpu.views import Geometry
from gemmeter.kernels.portable.mainloop import portable_launch
from gemmeter.kernels.sm90.launch import pipeline_launch
from gemmeter.kernels.sm90.split import split_product
from gemmeter.kernels.sm90.tensor import tensor_product

_NARROW = Tile(32, 8, 256, 6)
"""This tile is for a few columns. It only reads A once, so the portable kernel does as well."""


def _tensor_tilings(geometry: Geometry, gpu: Gpu) -> Iterator[Tiling]:
    step = 128 // geometry.a.dtype.itemsize
    large = Tile(128, 256, step, 4)
    sixteen_bit = geometry.a.dtype.itemsize == geometry.c.dtype.itemsize == 2
    if sixteen_bit and tile_count(geometry, large) > gpu.sm_count:
        # This leaves room to park a whole result, which frees the consumers for the next tile.
        large = large._replace(stages=3)
    tiles = large, Tile(128, 128, step, 5), Tile(64, 128, step, 8)
    yield from with_split_k(geometry, gpu, tiles)
    yield from with_finer_last_wave(geometry, gpu, tiles)
    if sixteen_bit:
        yield from _with_narrow_edge(geometry, large)


def _with_narrow_edge(geometry: Geometry, large: Tile) -> Iterator[Tiling]:
    """Give C's last few columns to narrow tiles, where large ones would be nearly empty."""
    _, _, n, _ = size = geometry.size
    cut = n - n % large.n
    if 0 < cut < n <= cut + _NARROW.n and not geometry.is_symmetric:
        edge = Part(_NARROW, schedule_for(size, _NARROW, cols=range(cut, n)))
        yield edge, Part(large, schedule_for(size, large, cols=range(cut)))


def _tensor_launch(plan: LaunchPlan, geometry: Geometry, tile: Tile, schedule: Schedule) -> None:
    if tile == _NARROW:
        portable_launch(plan, geometry, tile, schedule, precision="tf32")
    else:
        schedule = in_square_waves(schedule, tile, plan.gpu.sm_count)
        pipeline_launch(tensor_product, plan, geometry, tile, schedule)


ARCH = Arch(
    tensor_tilings=_tensor_tilings,
    split_tilings=partial(with_split_k, tiles=(Tile(128, 128, 64, 3), Tile(64, 128, 64, 4))),
    tensor_launch=_tensor_launch,
    split_launch=partial(pipeline_launch, split_product, parts=2),
    speed_model=SpeedModel(shipped("sm90").kernels),
)
