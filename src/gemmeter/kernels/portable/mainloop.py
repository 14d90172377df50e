"""The main loop that runs on any GPU, with tiles of A and B staged in shared memory."""

import triton
import triton.language as tl

from gemmeter.kernels.gpu.addressing import apply_epilogue, inside, pointers, store_tile
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.schedule import Schedule, Tile, for_chosen_moduli, k_range, locate
from gemmeter.kernels.gpu.views import Epilogue, Extent, Geometry

_CHUNK = tl.constexpr(64)
_SUMS_A_WARP = 64 * 64
"""These take half of a thread's registers."""


@triton.jit
def add_in_fp32(total: tl.tensor, product: tl.tensor) -> tl.tensor:
    """Add outside the tensor cores. The compiler would fold a plain sum into the product."""
    return tl.fma(product, 1.0, total)


@triton.jit
def _round_to_tf32(values: tl.tensor) -> tl.tensor:
    """Round to 11 bits, where the tensor cores would truncate.

    Half a unit is added as a float, since adding it to the bits would turn some NaNs into zero.
    """
    leading_bit = (values.to(tl.int32, bitcast=True) & -(2**23)).to(tl.float32, bitcast=True)
    raised = tl.fma(leading_bit, 2.0**-11, values)
    return (raised.to(tl.int32, bitcast=True) & -(2**13)).to(tl.float32, bitcast=True)


@triton.jit
def _hidden_from_prefetch(values: tl.tensor) -> tl.tensor:
    """Return 8-bit values unchanged, in a way that costs nothing and that Triton cannot follow.

    For Ampere and Ada, Triton 3.9 would load them a step ahead, one to a register, and so spill.
    """
    bits = values.to(tl.int8, bitcast=True)
    return ((bits & 15) | (bits & -16)).to(values.dtype, bitcast=True)


@triton.jit
def multiply_tile(
    a: tl.tensor,
    b: tl.tensor,
    a_extent: Extent,
    b_extent: Extent,
    schedule: Schedule,
    plane: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    A_FORM: tl.constexpr,
    B_FORM: tl.constexpr,
    STEP: tl.constexpr,
    PRECISION: tl.constexpr,
    NO_PREFETCH: tl.constexpr = False,
) -> tl.tensor:
    """Multiply one tile. PRECISION applies to FP32 operands: `ieee`, `tf32`, `fp64` or `chunked`.

    `chunked` is `ieee` summed in two levels, which is as accurate as cuBLAS is with split-K.
    """
    batch, first, last = k_range(plane, schedule)
    depth = first // STEP * STEP + tl.arange(0, STEP)
    # Lines past the edge wrap around and need no mask, if that keeps loads contiguous. If they all
    # repeated the last line, every SM would queue for the one slice of L2 that holds it.
    a_rows = rows if A_FORM.column_major else rows % a_extent.rows
    b_cols = cols % b_extent.cols if B_FORM.column_major else cols
    masked_rows = rows[:, None] if A_FORM.column_major else tl.zeros((1, 1), tl.int32)
    masked_cols = tl.zeros((1, 1), tl.int32) if B_FORM.column_major else cols[None, :]
    a_tile = pointers(a, a_extent, batch, a_rows[:, None], depth[None, :], A_FORM)
    b_tile = pointers(b, b_extent, batch, depth[:, None], b_cols[None, :], B_FORM)
    a_stride = tl.cast(a_extent.pitch, tl.int64) * STEP if A_FORM.column_major else STEP
    b_stride = STEP if B_FORM.column_major else tl.cast(b_extent.pitch, tl.int64) * STEP
    FLOAT: tl.constexpr = tl.float64 if PRECISION == "fp64" else tl.float32
    SUM: tl.constexpr = tl.int32 if a.dtype.element_ty.is_int() else FLOAT
    total = tl.zeros((rows.shape[0], cols.shape[0]), SUM)
    part = total
    for step in range(first // STEP, tl.cdiv(last, STEP)):
        depth = step * STEP + tl.arange(0, STEP)
        left = tl.load(a_tile, inside(a_extent, masked_rows, depth[None, :], A_FORM), other=0.0)
        right = tl.load(b_tile, inside(b_extent, depth[:, None], masked_cols, B_FORM), other=0.0)
        if NO_PREFETCH:
            left = _hidden_from_prefetch(left)
        if PRECISION == "fp64":
            left, right = left.to(tl.float64), right.to(tl.float64)
            # Without `ieee`, Triton 3.7 gives this to Blackwell's tf32 instructions, and fails.
            total = tl.dot(left, right, total, input_precision="ieee", out_dtype=tl.float64)
        elif PRECISION == "chunked":
            part = tl.dot(left, right, part, input_precision="ieee")
            if (step + 1) * STEP % _CHUNK == 0:
                total, part = total + part, tl.zeros_like(part)
        elif a.dtype.element_ty.is_fp8():
            # FP8 sums keep only about 13 bits.
            total = add_in_fp32(total, tl.dot(left, right))
        else:
            if PRECISION == "tf32" and left.dtype == tl.float32:
                left, right = _round_to_tf32(left), _round_to_tf32(right)
            total = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=SUM)
        a_tile += a_stride
        b_tile += b_stride
    return total + part if PRECISION == "chunked" else total


@triton.jit
def portable_product(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    a_extent: Extent,
    b_extent: Extent,
    c_extent: Extent,
    epilogue: Epilogue,
    schedule: Schedule,
    A_FORM: tl.constexpr,
    B_FORM: tl.constexpr,
    C_FORM: tl.constexpr,
    EPILOGUE: tl.constexpr,
    TILE: tl.constexpr,
    PRECISION: tl.constexpr,
    NO_PREFETCH: tl.constexpr,
) -> None:
    # Only the outer test is made when compiling.
    if EPILOGUE == "residues" or EPILOGUE == "optional":  # noqa: SIM102
        if tl.program_id(0) >= for_chosen_moduli(schedule, epilogue).work_tiles:
            return
    plane, tile_m, tile_n = locate(tl.program_id(0), schedule)
    rows = tile_m * TILE.m + tl.arange(0, TILE.m)
    cols = tile_n * TILE.n + tl.arange(0, TILE.n)
    total = multiply_tile(
        a,
        b,
        a_extent,
        b_extent,
        schedule,
        plane,
        rows,
        cols,
        A_FORM,
        B_FORM,
        TILE.k,
        PRECISION,
        NO_PREFETCH,
    )
    total = apply_epilogue(total, epilogue, plane, rows[:, None], cols[None, :], EPILOGUE)
    store_tile(c, c_extent, plane, rows[:, None], cols[None, :], total, C_FORM)


def portable_launch(
    plan: LaunchPlan, geometry: Geometry, tile: Tile, schedule: Schedule, precision: str
) -> None:
    arguments, constants = geometry.arguments()
    no_prefetch = plan.gpu.capability[0] == 8 and geometry.a.dtype.itemsize == 1
    constants |= {"TILE": tile, "PRECISION": precision, "NO_PREFETCH": no_prefetch}
    options = {"warps": max(4, tile.m * tile.n // _SUMS_A_WARP), "stages": tile.stages}
    plan.launch(portable_product, schedule.work_tiles, *arguments, schedule, **options, **constants)
