"""The consumer that computes FP32 as three FP16 products on Hopper's tensor cores."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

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
from gemmeter.kernels.split.guard import combine, guard_and_unscale
from gemmeter.kernels.split.scales import LineScales, ScaleMetadata, b_lines, load_scales


@gluon.jit
def _consumer(
    smem: SharedStorage,
    epilogue: Epilogue,
    schedule: Schedule,
    extras: gl.tuple,
    CONSUMER: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    """Add up hi x hi in FP32 while the tensor cores work on the two corrections."""
    scales, meta = extras
    used = 0
    stored = 0
    taken = 0
    work_tile = gl.program_id(0)
    while work_tile < schedule.work_tiles:
        plane, tile_m, tile_n = locate(work_tile, schedule)
        batch, first, last = k_range(plane, schedule)
        top = (tile_m * CONFIG.consumers + CONSUMER) * ROWS
        # Loaded early and one to a thread, the scales cost no wait and few registers.
        THIN: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
        cols = register_fence(tile_n * CONFIG.tile_n + gl.arange(0, CONFIG.tile_n, THIN))
        on_cols = load_scales(scales, meta, batch, b_lines(meta, cols))
        total = zero_accumulator(smem, CONFIG.tile_n)
        rows = top + gl.arange(0, ROWS, gl.SliceLayout(1, total.type.layout))
        on_rows = load_scales(scales, meta, batch, rows)

        hi_hi = zero_accumulator(smem, CONFIG.tile_n)
        pending = warpgroup_mma_init(zero_accumulator(smem, CONFIG.tile_n))
        for depth in range(first, last, CONFIG.step):
            await_stage(smem, used, True, CONFIG)
            a_hi, b_hi = operand_tiles(smem, used, 0, CONSUMER, CONFIG)
            a_lo, b_lo = operand_tiles(smem, used, 1, CONSUMER, CONFIG)
            started = warpgroup_mma(a_hi, b_hi, hi_hi, use_acc=False, is_async=True)
            pending = warpgroup_mma(a_hi, b_lo, pending, is_async=True)
            pending = warpgroup_mma(a_lo, b_hi, pending, is_async=True)
            # Products finish in order, so the step before is now done with its stage too.
            hi_hi = warpgroup_mma_wait(2, [started])
            release_stage(smem, used - 1, depth > first, CONFIG)
            total += hi_hi
            used += 1
        corrections = warpgroup_mma_wait(0, [pending])
        release_stage(smem, used - 1, True, CONFIG)

        scaled, lower_bound = combine(total, corrections, hi_hi)
        scaled, lower_bound = register_fence(scaled), register_fence(lower_bound)
        ACROSS: gl.constexpr = gl.SliceLayout(0, total.type.layout)
        on_cols = LineScales(
            gl.convert_layout(on_cols.unit, ACROSS),
            gl.convert_layout(on_cols.largest, ACROSS),
            gl.convert_layout(on_cols.underflows, ACROSS),
        )
        flag = scales + meta.flags + work_tile * CONFIG.consumers + CONSUMER
        result, needs_repair = guard_and_unscale(scaled, lower_bound, on_rows, on_cols)
        gl.store(flag, gl.max(needs_repair, 0))
        corner = plane, top, tile_n * CONFIG.tile_n
        stored = store_epilogue(smem, result, epilogue, corner, stored, CONSUMER, CONFIG)
        work_tile, taken = next_work_tile(smem, work_tile, taken, 4, CONFIG)


@gluon.jit
def split_product(
    a: gl.base_value,
    bt: gl.base_value,
    c: gl.base_value,
    c_extent: Extent,
    epilogue: Epilogue,
    schedule: Schedule,
    counter: gl.tensor,
    scales: gl.tensor,
    meta: ScaleMetadata,
    C_FORM: gl.constexpr,
    CONFIG: gl.constexpr,
) -> None:
    run_pipeline(
        _consumer, (scales, meta), a, bt, c, c_extent, epilogue, schedule, counter, C_FORM, CONFIG
    )
