"""The launches that make up `split` in FP64 and the complex types."""

import math
from functools import partial
from typing import NamedTuple

import torch
import triton.language as tl

from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.mirror import mirror
from gemmeter.kernels.gpu.schedule import (
    Schedule,
    Tile,
    Tiling,
    ceil_div,
    in_square_waves,
    schedule_for,
)
from gemmeter.kernels.gpu.views import (
    SCRATCH,
    VECTOR_BYTES,
    Block,
    Buffer,
    Geometry,
    Moduli,
    View,
    view_of,
)
from gemmeter.kernels.residues.convert import convert_operand
from gemmeter.kernels.residues.guard import StepTimes, choose_moduli, grade_tiles, screen_operands
from gemmeter.kernels.residues.moduli import (
    A_SIGNS,
    B_SIGNS,
    LEAST_OVERLAP,
    TABLE,
    Scheme,
    scheme_for,
)
from gemmeter.kernels.residues.norms import (
    LINES,
    MOST_SLABS,
    PERIOD,
    RUN,
    Norms,
    finish_norms,
    sample_magnitudes,
    sum_slabs,
)
from gemmeter.kernels.residues.rebuild import rebuild_product
from gemmeter.kernels.residues.repair import repair_product, separate_parts

MOST_SCRATCH_BYTES = 24 * 2**30
DEEPEST_SUM = 2**17
"""An int32 holds a sum of this many products of residues. Modulo 256 it may wrap, harmlessly."""
SHORTEST_STRASSEN_SIDE = 10_000
"""Below this, writing and reading more planes would cost what the eighth product saves."""

_LINE_BYTES = 128
_PROGRAMS_AN_SM = 16
_TYPICAL_LEVEL, _MOST_GAIN = 32, 2**15
"""A line's root mean square is sampled as this level, unless the sums could then overflow."""
_CONVERTED, _COPIED, _REBUILT = Block(16, 128), Block(32, 64), Block(1, 256)
"""A program takes this much of a real matrix, and less if the scheme has more terms."""
_MODULI_AT_ONCE = {(14, 1): 14, (14, 7): 2, (15, 2): 3, (7, 2): 7}
"""The rebuild loads this many together, given a scheme's fewest moduli and its planes for each."""
_FAST_FP64_TILE = Tile(64, 128, 16, 4)
_OTHER_TILES = {torch.float64: Tile(64, 64, 16, 3), torch.float32: Tile(64, 128, 32, 3)}
"""The repair's tiles count real numbers, so they hold half as many complex lines."""
_INT8_OVER_FAST_FP64, _INT8_OVER_SLOW_FP64, _INT8_OVER_FP32 = 30, 500, 16
"""These rough ratios of rates only weigh more moduli against more repairs."""


class _Operand(NamedTuple):
    view: View
    is_conjugated: bool
    norms: Norms
    matrix: int
    """It picks the operand's signs in the scheme."""


class _Repair(NamedTuple):
    tile: Tile
    schedule: Schedule
    dtype: torch.dtype
    needs: Buffer
    """This gets how many moduli each tile needs."""
    failed: Buffer
    """This gets how many tiles need more than were chosen."""


def plan_residues(geometry: Geometry, gpu: Gpu) -> LaunchPlan:
    plan, real = LaunchPlan(gpu, MOST_SCRATCH_BYTES), geometry.as_real()
    # Strassen's scheme would compute both triangles of a symmetric product.
    by_strassen = min(real.size[1:]) >= SHORTEST_STRASSEN_SIDE and not real.is_symmetric
    plain, scheme = (scheme_for(geometry.c.dtype, each) for each in (False, by_strassen))
    # A symmetric product's operands are the same memory, which is then read only once.
    norms = {view: _measure(plan, view, plain) for view in dict.fromkeys((real.a, real.bt))}
    repair = _plan_repair(plan, real, plain)
    chosen = _guard(plan, real, norms, repair, plain)

    # Outside Strassen's scheme both operands have the same signs, and may share their planes.
    b_signs = B_SIGNS if scheme.cuts > 1 else A_SIGNS
    a = _Operand(real.a, real.conjugated[0], norms[real.a], A_SIGNS.value)
    b = _Operand(real.bt, real.conjugated[1], norms[real.bt], b_signs.value)
    planes = {each: _convert(plan, each, chosen, scheme) for each in dict.fromkeys((a, b))}
    moduli = Moduli(chosen, scheme.planes * real.c.batch, len(scheme.moduli))
    products = _multiply(plan, planes[a], planes[b], real.is_symmetric, moduli, "residues")
    _rebuild(plan, real, products, chosen, a.norms, b.norms, scheme)

    copies = {each: _copy(plan, each, planes[each], repair, plain) for each in planes}
    _repair(plan, real._replace(a=copies[a], bt=copies[b]), repair, chosen, plain)
    mirror(plan, geometry)
    return plan


def _padded(length: int, multiple: int = _LINE_BYTES) -> int:
    return ceil_div(length, multiple) * multiple


def _gain(k: int) -> float:
    return min(_TYPICAL_LEVEL * math.sqrt(k), float(_MOST_GAIN))


def _integers(plan: LaunchPlan, count: int) -> Buffer:
    return plan.scratch(torch.int32, 1, 1, count).buffer


def _line_groups(view: View) -> int:
    return view.batch * ceil_div(view.extent.rows, LINES.value)


def _measure(plan: LaunchPlan, view: View, scheme: Scheme) -> Norms:
    (rows, k), groups = view.extent[:2], _line_groups(view)
    filling = ceil_div(_PROGRAMS_AN_SM * plan.gpu.sm_count, groups)
    slabs = min(filling, MOST_SLABS.value, ceil_div(k, PERIOD.value))
    buffers = (
        plan.scratch(dtype, view.batch, rows, count).buffer
        for count in (1, slabs)
        for dtype in (torch.int32, torch.float32, torch.float32)
    )
    norms, parts = Norms._make((*buffers, slabs)), scheme.parts
    arguments = view.buffer, view.extent, norms
    plan.launch(sum_slabs, groups * slabs, *arguments, warps=8, FORM=view.form, PARTS=parts)
    real = tl.float64 if view.dtype == torch.float64 else tl.float32
    plan.launch(finish_norms, groups, view.extent, norms, FLOAT=real, PARTS=parts)
    return norms


def _sample(plan: LaunchPlan, view: View, norms: Norms, is_wanted: Buffer, scheme: Scheme) -> View:
    rows, k = view.extent[:2]
    depth = _padded(ceil_div(k, PERIOD.value) * RUN.value)
    sample = plan.scratch(torch.int8, view.batch, rows, depth)
    plan.launch(
        sample_magnitudes,
        _line_groups(view) * norms.slabs,
        *(view.buffer, sample.buffer, is_wanted, view.extent, depth, norms, _gain(k)),
        FORM=view.form,
        PARTS=scheme.parts,
    )
    return sample


def _multiply(
    plan: LaunchPlan, a: View, bt: View, is_symmetric: bool, moduli: Moduli, kind: str
) -> View:
    """Multiply two stacks of int8 planes. As residues, each part of K gets a plane of its own."""
    (m, k), n = a.extent[:2], bt.extent.rows
    k_splits = ceil_div(k, DEEPEST_SUM) if kind == "residues" else 1
    dtype = torch.int8 if kind == "residues" else torch.int32
    c = plan.scratch(dtype, a.batch * k_splits, m, _padded(n))
    moduli = moduli._replace(planes=moduli.planes * k_splits)
    geometry, gpu = Geometry(a, bt, c, moduli, kind, is_symmetric), plan.gpu
    tilings = (way for way in gpu.arch.tensor_tilings(geometry, gpu) if _is_whole(way))
    [(tile, _)] = min(tilings, key=partial(gpu.speed_model.tensor_us, geometry, gpu.sm_count))
    schedule = schedule_for((a.batch, m, n, k), tile, k_splits, is_triangle=is_symmetric)
    assert schedule.k_splits == k_splits
    gpu.arch.tensor_launch(plan, geometry, tile, in_square_waves(schedule, tile, gpu.sm_count))
    return c


def _is_whole(tiling: Tiling) -> bool:
    return len(tiling) == 1 and tiling[0].schedule.k_splits == 1


def _plan_repair(plan: LaunchPlan, geometry: Geometry, scheme: Scheme) -> _Repair:
    dtype = torch.float64 if plan.gpu.fast_fp64 else geometry.c.dtype
    tile = _FAST_FP64_TILE if plan.gpu.fast_fp64 else _OTHER_TILES[dtype]
    tile = tile._replace(m=tile.m // scheme.parts, n=tile.n // scheme.parts)
    schedule = schedule_for(geometry.size, tile, is_triangle=geometry.is_symmetric)
    return _Repair(tile, schedule, dtype, _integers(plan, schedule.work_tiles), _integers(plan, 1))


def _guard(
    plan: LaunchPlan, geometry: Geometry, norms: dict[View, Norms], repair: _Repair, scheme: Scheme
) -> Buffer:
    """Return where the count of moduli will lie."""
    (batch, m, n, k), tiles = geometry.size, repair.schedule.work_tiles
    wants_sample = _integers(plan, 1)
    plan.launch(
        screen_operands,
        1,
        *(norms[geometry.a].evenness, norms[geometry.bt].evenness, wants_sample),
        *(batch * m, batch * n, scheme.choices[0][LEAST_OVERLAP]),
        warps=8,
    )
    samples = {view: _sample(plan, view, norms[view], wants_sample, scheme) for view in norms}
    overlaps = _multiply(
        plan,
        *(samples[geometry.a], samples[geometry.bt], geometry.is_symmetric),
        *(Moduli(wants_sample, batch, most=1), "optional"),
    )
    plan.launch(
        grade_tiles,
        tiles,
        *(overlaps.buffer, wants_sample, repair.needs, overlaps.extent, n, repair.schedule),
        _gain(k) ** 2,
        warps=8,
        FORM=overlaps.form,
        TILE=repair.tile,
        SCHEME=scheme,
    )
    slow = _INT8_OVER_SLOW_FP64 if repair.dtype == torch.float64 else _INT8_OVER_FP32
    ratio = _INT8_OVER_FAST_FP64 if plan.gpu.fast_fp64 else slow
    wave_tiles = plan.gpu.sm_count
    costs = StepTimes(
        float(max(tiles, wave_tiles)), float(scheme.parts * ratio * wave_tiles), wave_tiles
    )
    chosen = _integers(plan, TABLE.value + len(scheme.tables[0]))
    plan.launch(
        choose_moduli, 1, repair.needs, chosen, repair.failed, tiles, costs, warps=8, SCHEME=scheme
    )
    return chosen


def _convert(plan: LaunchPlan, operand: _Operand, chosen: Buffer, scheme: Scheme) -> View:
    view = operand.view
    rows, k = (ceil_div(side, scheme.cuts) for side in view.extent[:2])
    if scheme.cuts > 1:  # The next block must start where a program of the rebuild does.
        rows = _padded(rows, _REBUILT.width // scheme.cuts)
    count = len(scheme.moduli) * scheme.planes * view.batch
    planes = plan.scratch(torch.int8, count, rows, _padded(k))
    words = planes.buffer._replace(dtype=torch.int32)
    block = _CONVERTED._replace(height=_CONVERTED.height // (scheme.parts * scheme.cuts**2))
    plan.launch(
        convert_operand,
        view.batch * ceil_div(rows, block.height) * _padded(k) // block.width,
        *(view.buffer, words, chosen, view.extent, planes.extent),
        *(view.batch, operand.norms, int(operand.is_conjugated)),
        FORM=view.form,
        BLOCK=block,
        MATRIX=operand.matrix,
        SCHEME=scheme,
    )
    return planes


def _rebuild(
    plan: LaunchPlan,
    geometry: Geometry,
    products: View,
    chosen: Buffer,
    a_norms: Norms,
    b_norms: Norms,
    scheme: Scheme,
) -> None:
    c, planes, (rows, cols) = geometry.c, len(scheme.moduli) * scheme.planes, products.extent[:2]
    k_splits = products.batch // (planes * c.batch)
    block = _REBUILT._replace(width=_REBUILT.width // scheme.cuts)
    plan.launch(
        rebuild_product,
        c.batch * ceil_div(rows, block.height) * ceil_div(cols, block.width),
        *(products.buffer, c.buffer, chosen, products.extent, c.extent, geometry.epilogue),
        *(c.batch, k_splits, int(geometry.is_symmetric), a_norms, b_norms),
        warps=1,
        PLANES_FORM=products.form,
        C_FORM=c.form,
        EPILOGUE=geometry.epilogue_kind,
        BLOCK=block,
        GROUP=_MODULI_AT_ONCE[scheme.fewest, scheme.planes],
        IS_K_SPLIT=k_splits > 1,
        SCHEME=scheme,
    )


def _copy(
    plan: LaunchPlan, operand: _Operand, planes: View, repair: _Repair, scheme: Scheme
) -> View:
    """Copy an operand for the repair, over its planes."""
    view = operand.view
    rows, k = scheme.parts * view.extent.rows, _padded(view.extent.cols)
    strides = k, 1
    if repair.dtype == torch.float32:
        # FP32 cores would meet bank conflicts if K ran along memory, as tensor cores want it.
        rows = _padded(rows, VECTOR_BYTES // repair.dtype.itemsize)
        strides = 1, rows
    copy = view_of(((view.batch, rows, k), (rows * k, *strides), repair.dtype, True), SCRATCH)
    copy = copy._replace(buffer=planes.buffer._replace(dtype=repair.dtype))
    assert copy.nbytes <= planes.nbytes
    block = _COPIED._replace(width=_COPIED.width // scheme.parts)
    blocks = view.batch * ceil_div(view.extent.rows, block.height) * k // block.width
    plan.launch(
        separate_parts,
        min(blocks, _PROGRAMS_AN_SM * plan.gpu.sm_count),
        *(view.buffer, copy.buffer, repair.failed, view.extent, copy.extent),
        *(view.batch, int(operand.is_conjugated)),
        FORM=view.form,
        COPY_FORM=copy.form,
        BLOCK=block,
        PARTS=scheme.parts,
    )
    return copy


def _repair(
    plan: LaunchPlan, geometry: Geometry, repair: _Repair, chosen: Buffer, scheme: Scheme
) -> None:
    arguments, constants = geometry.arguments()
    plan.launch(
        repair_product,
        repair.schedule.work_tiles,
        *(*arguments, repair.schedule, repair.needs, chosen),
        stages=repair.tile.stages,
        TILE=repair.tile,
        PARTS=scheme.parts,
        PRECISION="fp64" if repair.dtype == torch.float64 else "ieee",
        **constants,
    )
