"""The launches that make up `split`."""

import torch

from gemmeter.devices.toolchain import has_triton
from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.mirror import mirror
from gemmeter.kernels.gpu.plan import PlannedKernel
from gemmeter.kernels.gpu.schedule import Schedule, Tile, Tiling, ceil_div
from gemmeter.kernels.gpu.split_k import split_k
from gemmeter.kernels.gpu.views import Buffer, Geometry
from gemmeter.kernels.portable.tiled import plan_tiled
from gemmeter.kernels.residues.kernel import MOST_SCRATCH_BYTES, plan_residues
from gemmeter.kernels.residues.moduli import scheme_for
from gemmeter.kernels.split.decompose import MOST_SLABS, STEP, decompose_operands
from gemmeter.kernels.split.repair import FLAG_ROWS, PATCHES, repair_tiles
from gemmeter.kernels.split.scales import ScaleMetadata, metadata_for
from gemmeter.records.environment import Device
from gemmeter.records.problem import DType, Problem

SHALLOWEST_SPLIT = 256
"""Below this K, the 22 bits of hi and lo would show beside a sum of so few FP32 roundings."""

_LINES = 32
"""One program decomposes this many lines, which fill a cache line of a column-major operand."""
_FEWEST_PROGRAMS_AN_SM, _MOST_PROGRAMS_AN_SM = 4, 16
_STEPS_THAT_REPAY_A_PROGRAM = 4
_REPAIRS_AN_SM = 9
"""An SM runs three repair programs at once. More even out a long repair, but cost time if idle."""


def plan_split(geometry: Geometry, gpu: Gpu, tiling: Tiling | None = None) -> LaunchPlan:
    batch, m, n, k = geometry.size
    if geometry.c.dtype != torch.float32:
        return plan_residues(geometry, gpu)
    if k < SHALLOWEST_SPLIT:
        return plan_tiled(geometry, gpu)
    plan, steps = LaunchPlan(gpu), ceil_div(k, STEP.value)
    [(tile, schedule)] = tiling or gpu.arch.split_tiling(geometry, gpu)
    meta = _metadata(geometry, gpu, steps)
    bt = plan.scratch(torch.float16, batch, n, 2 * steps * STEP.value)
    a = bt if geometry.is_symmetric else plan.scratch(torch.float16, batch, m, bt.extent.cols)
    flags = schedule.work_tiles * tile.m // FLAG_ROWS.value
    scales = plan.scratch(torch.float32, 1, 1, meta.flags + flags).buffer
    for first_pass in (True, False):
        plan.launch(
            decompose_operands,
            meta.field_size // _LINES * meta.slabs,
            *(geometry.a.buffer, geometry.bt.buffer, a.buffer, bt.buffer, scales),
            *(geometry.a.extent, geometry.bt.extent, meta),
            # The second pass mostly just looks, so many programs at once matter more than spills.
            registers=None if first_pass else 64,
            A_FORM=geometry.a.form,
            BT_FORM=geometry.bt.form,
            LINES=_LINES,
            FIRST_PASS=first_pass,
        )
    with split_k(plan, geometry, schedule.k_splits) as ready:
        gpu.arch.split_launch(plan, ready._replace(a=a, bt=bt), tile, schedule, scales, meta)
        _repair(plan, ready, tile, schedule, scales, meta)
    mirror(plan, geometry)
    return plan


def _metadata(geometry: Geometry, gpu: Gpu, steps: int) -> ScaleMetadata:
    """Divide K into enough slabs that decomposing fills the GPU."""
    batch, m, n, _ = geometry.size
    m = 0 if geometry.is_symmetric else m  # A's lines are then B's.
    groups = metadata_for(batch, m, n, slabs=1).field_size // _LINES
    longest, shortest = (
        ceil_div(steps, min(MOST_SLABS.value, ceil_div(programs * gpu.sm_count, groups)))
        for programs in (_FEWEST_PROGRAMS_AN_SM, _MOST_PROGRAMS_AN_SM)
    )
    slab_steps = max(shortest, min(_STEPS_THAT_REPAY_A_PROGRAM, longest))
    return metadata_for(batch, m, n, slabs=ceil_div(steps, slab_steps))


def _repair(
    plan: LaunchPlan,
    geometry: Geometry,
    tile: Tile,
    schedule: Schedule,
    scales: Buffer,
    meta: ScaleMetadata,
) -> None:
    flags_in_tile = tile.m // FLAG_ROWS.value
    patches = schedule.work_tiles * flags_in_tile * PATCHES.value
    arguments, constants = geometry.arguments()
    plan.launch(
        repair_tiles,
        min(patches, _REPAIRS_AN_SM * plan.gpu.sm_count),
        *(*arguments, schedule, scales, meta, flags_in_tile),
        stages=4,
        registers=168,
        # FP64 has range to spare.
        PRECISION="fp64" if plan.gpu.fast_fp64 else "chunked",
        **constants,
    )


class Split(PlannedKernel):
    def refusal(self, problem: Problem, device: Device) -> str | None:
        if problem.dtype != "fp32" and not has_triton((3, 5)):
            return f"this kernel needs Triton 3.5 in {problem.dtype}, for its repair in FP64"
        return super().refusal(problem, device)

    def scratch_bytes(self, problem: Problem) -> int:
        if problem.dtype == "fp32":
            return super().scratch_bytes(problem)
        return min(4 * (problem.operand_bytes + problem.result_bytes), MOST_SCRATCH_BYTES)

    def arithmetic(self, problem: Problem, device: Device) -> tuple[DType, float]:
        if problem.dtype != "fp32":
            scheme = scheme_for(getattr(torch, problem.storage.operand))
            return "int8", scheme.fewest / scheme.parts
        return ("fp32", 1) if problem.k < SHALLOWEST_SPLIT else ("fp16", 3)


KERNEL = Split(plan_split)
