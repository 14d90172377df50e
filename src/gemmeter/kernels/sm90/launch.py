"""Set up the pipeline for a problem: its shared memory, registers and TMA descriptors."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from gemmeter import compat
from gemmeter.kernels.gpu.compiling import Descriptor
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.schedule import Schedule, Tile
from gemmeter.kernels.gpu.views import Buffer, Geometry, View
from gemmeter.kernels.sm90.pipeline import LINE_BYTES, ROWS, PipelineConfig

_SHARED_BYTES = 224 * 1024
"""This much of an SM's 227 KiB is left beside the barriers."""
_REGISTERS = 168
"""Each thread starts with this many. The other warps then give most of theirs to the consumers."""
_MOST_STATIC_WAVES = 2
"""With no more waves than this, clearing the counter would cost more than taking tiles gains."""


@triton.jit
def clear_counter(counter: tl.tensor) -> None:
    tl.store(counter, 0)


def pipeline_launch(
    kernel: triton.JITFunction,
    plan: LaunchPlan,
    geometry: Geometry,
    tile: Tile,
    schedule: Schedule,
    *extras: Any,
    parts: int = 1,
) -> None:
    """Add a kernel that runs on the pipeline to the plan. `extras` are its own arguments."""
    a, bt, c = geometry.views
    assert not c.form.column_major
    consumers = tile.m // ROWS.value
    ring_bytes = tile.stages * parts * (tile.m + tile.n) * tile.k * a.dtype.itemsize
    result_bytes = min(_SHARED_BYTES - ring_bytes, tile.m * tile.n * c.dtype.itemsize)
    # These consumers hold 192 sums a thread, where the others hold at most 128.
    crowded = parts > 1 or (a.dtype.is_floating_point and a.dtype.itemsize == 1)
    c_by_tma = c.form.vector > 1
    # Without TMA, longer rows mean fewer addresses to work out, if there are registers for them.
    is_narrow = c_by_tma or crowded or geometry.epilogue_kind in ("bias", "matrix")
    subtile_bytes = LINE_BYTES.value if is_narrow else result_bytes // tile.m
    config = PipelineConfig(
        consumers,
        tile.n,
        tile.k,
        tile.stages,
        parts,
        subtiles=result_bytes // (tile.m * subtile_bytes),
        subtile_width=subtile_bytes // c.dtype.itemsize,
        a_transposed=a.form.column_major,
        bt_transposed=bt.form.column_major,
        consumer_registers=232 if crowded else 200,
        epilogue_registers=40 if crowded and consumers == 2 else 104,
        epilogue_warps=2 // consumers,
        c_by_tma=c_by_tma,
        epilogue_kind=geometry.epilogue_kind,
        is_dynamic=schedule.work_tiles > _MOST_STATIC_WAVES * plan.gpu.sm_count,
    )
    counter = _counter(plan) if config.is_dynamic else plan.scratch(torch.int32, 1, 1, 0).buffer
    c_argument = _descriptor(c, ROWS.value, config.subtile_width, False) if c_by_tma else c.buffer
    plan.launch(
        kernel,
        min(schedule.work_tiles, plan.gpu.sm_count),
        _descriptor(a, ROWS.value, tile.k, is_operand=True),
        _descriptor(bt, tile.n, tile.k, is_operand=True),
        *(c_argument, c.extent, geometry.epilogue, schedule, counter, *extras),
        registers=_REGISTERS,
        C_FORM=c.form,
        CONFIG=config,
    )


def _counter(plan: LaunchPlan) -> Buffer:
    if plan.zeros:
        return plan.zeros.pop()
    counter = plan.scratch(torch.int32, 1, 1, 1).buffer
    plan.launch(clear_counter, 1, counter, warps=1)
    return counter


def _descriptor(view: View, tile_rows: int, step: int, is_operand: bool) -> Descriptor:
    rows, cols, pitch, batch_stride = view.extent
    shape, block = (rows, cols), (tile_rows, step)
    if view.form.column_major:
        shape, block = shape[::-1], block[::-1]
    return Descriptor(
        view.buffer,
        (view.batch, *shape),
        (batch_stride or pitch, pitch, 1),
        _descriptor_type(view.dtype, block),
        # TMA rounds as it loads, where the tensor cores would truncate.
        rounds_to_tf32=is_operand and view.dtype == torch.float32,
    )


@cache
def _descriptor_type(dtype: torch.dtype, block: tuple[int, int]) -> str:
    layout = NVMMASharedLayout(min(128, block[1] * dtype.itemsize), 8 * dtype.itemsize, rank=3)
    base, shape = torch.empty(0, dtype=dtype, device="meta"), [1, *block]
    example = TensorDescriptor(base, shape, [block[1], block[1], 1], shape, layout)
    return str(compat.triton_type_of(example))
