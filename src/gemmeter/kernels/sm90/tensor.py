"""The consumers that compute one plain product on Hopper's tensor cores."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma, warpgroup_mma_wait

from gemmeter.kernels.gpu.schedule import Schedule, k_range, locate
from gemmeter.kernels.gpu.views import Epilogue, Extent
from gemmeter.kernels.sm90.pipeline import (
    ROWS,
    SharedStorage,
    await_stage,
    next_work_tile,
    operand_tiles,
    register_fence,
    release_stage,
    run_pipeline,
    store_epilogue,
    zero_accumulator,
)


@gluon.jit
def _consumer(
    smem: SharedStorage,
    epilogue: Epilogue,
    schedule: Schedule,
    _: gl.tuple,
    CONSUMER: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    """Keep one step in flight while the next is issued, so the tensor cores never wait.

    They do idle between tiles. So the next tile is found during the last step, and its first step
    overwrites the sums, which saves clearing them.
    """
    used = 0
    stored = 0
    taken = 0
    work_tile = gl.program_id(0)
    plane, tile_m, tile_n = locate(work_tile, schedule)
    _batch, first, last = k_range(plane, schedule)
    total = zero_accumulator(smem, CONFIG.tile_n)
    while work_tile < schedule.work_tiles:
        if CONFIG.epilogue_kind != "none":
            # This tells the compiler that the epilogue may use the old sums' registers.
            total = zero_accumulator(smem, CONFIG.tile_n)
        for depth in range(first, last, CONFIG.step):
            await_stage(smem, used, True, CONFIG)
            a, b = operand_tiles(smem, used, 0, CONSUMER, CONFIG)
            started = warpgroup_mma(a, b, total, use_acc=depth > first, is_async=True)
            total = warpgroup_mma_wait(1, [started])
            release_stage(smem, used - 1, depth > first, CONFIG)
            used += 1
        corner = plane, (tile_m * CONFIG.consumers + CONSUMER) * ROWS, tile_n * CONFIG.tile_n
        work_tile, taken = next_work_tile(smem, work_tile, taken, 4, CONFIG)
        plane, tile_m, tile_n = locate(work_tile, schedule)
        _batch, first, last = k_range(plane, schedule)
        total = warpgroup_mma_wait(0, [total])
        release_stage(smem, used - 1, True, CONFIG)
        stored = store_epilogue(smem, total, epilogue, corner, stored, CONSUMER, CONFIG)


@gluon.jit
def _fp8_consumer(
    smem: SharedStorage,
    epilogue: Epilogue,
    schedule: Schedule,
    _: gl.tuple,
    CONSUMER: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    """FP8 sums keep only about 13 bits, so each step starts from zero and is added in FP32.

    The tile goes in two halves, since the registers cannot hold it twice. The barriers are
    seen to while a half is in flight, since the tensor cores would idle between halves.
    """
    HALF: gl.constexpr = CONFIG.tile_n // 2
    used = 0
    stored = 0
    taken = 0
    work_tile = gl.program_id(0)
    while work_tile < schedule.work_tiles:
        plane, tile_m, tile_n = locate(work_tile, schedule)
        _batch, first, last = k_range(plane, schedule)
        top, first_col = (tile_m * CONFIG.consumers + CONSUMER) * ROWS, tile_n * CONFIG.tile_n
        left = zero_accumulator(smem, HALF)
        right = zero_accumulator(smem, HALF)
        part = zero_accumulator(smem, HALF)
        await_stage(smem, used, True, CONFIG)
        for depth in range(first, last, CONFIG.step):
            a, b = operand_tiles(smem, used, 0, CONSUMER, CONFIG)
            started = warpgroup_mma(a, b.slice(0, HALF, 1), part, use_acc=False, is_async=True)
            release_stage(smem, used - 1, depth > first, CONFIG)
            part = warpgroup_mma_wait(0, [started])
            left = register_fence(left + part)
            started = warpgroup_mma(a, b.slice(HALF, HALF, 1), part, use_acc=False, is_async=True)
            used += 1
            await_stage(smem, used, depth + CONFIG.step < last, CONFIG)
            part = warpgroup_mma_wait(0, [started])
            right = register_fence(right + part)
        release_stage(smem, used - 1, True, CONFIG)
        corner, middle = (plane, top, first_col), (plane, top, first_col + HALF)
        stored = store_epilogue(smem, left, epilogue, corner, stored, CONSUMER, CONFIG)
        stored = store_epilogue(smem, right, epilogue, middle, stored, CONSUMER, CONFIG)
        work_tile, taken = next_work_tile(smem, work_tile, taken, 4, CONFIG)


@gluon.jit
def tensor_product(
    a: gl.base_value,
    bt: gl.base_value,
    c: gl.base_value,
    c_extent: Extent,
    epilogue: Epilogue,
    schedule: Schedule,
    counter: gl.tensor,
    C_FORM: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    if a.dtype.is_fp8():
        run_pipeline(
            _fp8_consumer, (), a, bt, c, c_extent, epilogue, schedule, counter, C_FORM, CONFIG
        )
    else:
        run_pipeline(_consumer, (), a, bt, c, c_extent, epilogue, schedule, counter, C_FORM, CONFIG)
