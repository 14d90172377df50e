"""Run a GPU kernel of the ladder on a problem, on a real GPU or in the interpreter."""

from contextlib import contextmanager
from unittest.mock import patch

import torch

from gemmeter.measure import inputs
from gemmeter.measure.hard_inputs import hard_operands, large_product, worst_roundings
from gemmeter.measure.verify import verify

_MARGIN = 64


def planner_for(kernel):
    from gemmeter.kernels.registry import find

    return find(kernel, "cuda:0").planner


def run(planner, gpu, a, b, c, fusion=None):
    from gemmeter.kernels.gpu.plan import run_planned

    return run_planned(planner, gpu, a, b, c, fusion)


def fault(kernel, gpu, problem, device="cpu", kind="normal"):
    """What the verifier finds wrong, or None."""
    a, b = inputs.operands(problem, device, kind)
    poisoned = inputs.poisoned_output(problem, device)
    padded = poisoned.new_full((poisoned.numel() + 2 * _MARGIN,), 7)
    c = padded[_MARGIN:-_MARGIN].view(poisoned.shape).copy_(poisoned)
    run(planner_for(kernel), gpu, a, b, c)
    if (padded[:_MARGIN] != 7).any() or (padded[-_MARGIN:] != 7).any():
        return "wrote outside C"
    return verify(problem, a, b, c).fault


def split_roundings(name, gpu, size, k_splits=1, device="cpu", repair=True):
    """The worst error of `split` on a hard input, and of PyTorch's FP32 product."""
    from gemmeter.kernels.gpu.schedule import Part, schedule_for
    from gemmeter.kernels.split.kernel import plan_split
    from gemmeter.kernels.split.repair import repair_tiles

    def planner(geometry, gpu):
        [(tile, _)] = gpu.arch.split_tiling(geometry, gpu)
        plan = plan_split(geometry, gpu, (Part(tile, schedule_for(geometry.size, tile, k_splits)),))
        if not repair:
            plan.launches = [each for each in plan.launches if each.key.kernel is not repair_tiles]
        return plan

    a, b = hard_operands(name, *size, device)
    c = run(planner, gpu, a, b, torch.full(size[:2], torch.nan, device=device))
    return worst_roundings(a, b, c), worst_roundings(a, b, a @ b)


def fault_with_little_scratch(kernel, gpu, problem, limit_bytes, device="cpu"):
    """Also returns the most scratch memory that any part of the product took."""
    from gemmeter.kernels.gpu import plan

    with (
        patch.object(plan, "SCRATCH_LIMIT_BYTES", limit_bytes),
        patch.object(torch.Tensor, "new_empty", _counting(taken := [0])),
    ):
        return fault(kernel, gpu, problem, device), max(taken)


def _counting(taken, allocate=torch.Tensor.new_empty):
    def new_empty(beside, size, **options):
        fresh = allocate(beside, size, **options)
        if "device" not in options:  # The interpreter's own copies name one.
            taken.append(fresh.nbytes)
        return fresh

    return new_empty


FUSIONS = ("scale", "bias", "column", "matrix")


def fused_error(kernel, gpu, problem, kind, device="cpu", inputs_kind="normal"):
    """A fused product's worst error, in units of what one rounding of each term would leave."""
    from gemmeter.kernels.gpu.views import Fusion

    a, b = inputs.operands(problem, device, inputs_kind)
    c = inputs.poisoned_output(problem, device)
    shape = {"bias": (problem.n,), "column": (problem.m, 1)}.get(kind, c.mT.shape)
    addend = (50 * torch.randn(shape, device=device)).to(c.dtype)
    addend = (addend.mT if kind in ("scale", "matrix") else addend).expand(c.shape)
    fusion = Fusion(-3) if kind == "scale" else Fusion(-3, 5, addend)
    run(planner_for(kernel), gpu, a, b, c, fusion)
    product, added = -3 * (a.double() @ b.double()), fusion.beta * addend.double()
    if not c.is_floating_point():
        return 0 if torch.equal(c.double(), product + added) else torch.inf
    summed = {"tf32": 2.0**-11, "fp8": 2.0**-14}.get(problem.dtype, 2.0**-24)
    size = 3 * (a.double().abs() @ b.double().abs()) + added.abs()
    unit = summed * size + torch.finfo(c.dtype).eps / 2 * (product + added).abs()
    return ((c - product - added).abs() / unit).nan_to_num(torch.inf).max().item()


SELECTIONS = ("identity", "permutation", "diagonal", "one-hot", "one-hot transposed")


def selection_is_exact(name, gpu, size, on_the_right, device="cpu"):
    """Whether `split` carries 24-bit values through a matrix that only selects or scales them."""
    torch.manual_seed(0)
    values = torch.randint(2**23, 2**24, (size, 40)).float()
    one_hot = torch.eye(size)[torch.randint(size, (size,))]
    if name == "one-hot transposed":  # Its sums must stay below 2^24 too.
        values[1:] = torch.randint(-9, 0, (size - 1, 40))
    selector = {
        "identity": torch.eye(size),
        "permutation": torch.eye(size)[torch.randperm(size)],
        "diagonal": torch.randn(size).diag(),
        "one-hot": one_hot,
    }.get(name, one_hot.T)
    a, b = (x.to(device) for x in ((values.T, selector.T) if on_the_right else (selector, values)))
    c = run(planner_for("split"), gpu, a, b, torch.empty(len(a), b.shape[1], device=device))
    return torch.equal(c, (a.double() @ b.double()).float())


def wide_roundings(name, gpu, size, dtype, device="cpu", repair=True):
    """The worst error of `split` on a hard input in a wide type, and of PyTorch's product."""
    from gemmeter.kernels.residues.kernel import plan_residues
    from gemmeter.kernels.residues.repair import repair_product

    def without_repair(geometry, gpu):
        plan = plan_residues(geometry, gpu)
        plan.launches = [each for each in plan.launches if each.key.kernel is not repair_product]
        return plan

    a, b = hard_operands(name, *size, device, dtype)
    c = inputs.poison(a.new_empty(size[:2]))
    run(plan_residues if repair else without_repair, gpu, a, b, c)
    return worst_roundings(a, b, c), worst_roundings(a, b, large_product(a, b))


def symmetric_fault(kernel, gpu, problem, device="cpu", conjugated=None, kind="normal"):
    """Multiply A by its own transpose, with the operand at the place `conjugated` conjugated."""
    a, _ = inputs.operands(problem, device, kind)
    a, b = (x.conj() if place == conjugated else x for place, x in enumerate((a, a.mT)))
    c = run(planner_for(kernel), gpu, a, b, inputs.poisoned_output(problem, device))
    if not torch.equal(c, c.mT if conjugated is None else c.mH):
        return "not exactly symmetric"
    return verify(problem, a, b, c).fault


def fused_fault(gpu, problem, device="cpu", kind="normal"):
    """Compare `split` in a wide type, fused and with B conjugated, with its own plain product."""
    from gemmeter.kernels.gpu.views import Fusion

    a, b = inputs.operands(problem, device, kind)
    plain, fused = (inputs.poisoned_output(problem, device) for _ in "pf")
    addend = torch.randn_like(plain.mT.contiguous()).mT
    run(planner_for("split"), gpu, a, b.conj().resolve_conj(), plain)
    run(planner_for("split"), gpu, a, b.conj(), fused, Fusion(-2, 4, addend))
    apart = (fused - (4 * addend - 2 * plain)).abs().max() / fused.abs().max()
    if not apart <= torch.finfo(a.dtype).eps:
        return f"off by {apart}"
    return verify(problem, a, b.conj(), plain).fault


def fault_with_short_sums(gpu, problem):
    with patch("gemmeter.kernels.residues.kernel.DEEPEST_SUM", 128):
        return fault("split", gpu, problem)


@contextmanager
def by_strassen():
    """Plan even a small product by Strassen's scheme."""
    from gemmeter.kernels.gpu.plan import cached_plan

    cached_plan.cache_clear()
    with patch("gemmeter.kernels.residues.kernel.SHORTEST_STRASSEN_SIDE", 1):
        try:
            yield
        finally:
            cached_plan.cache_clear()


def fault_by_strassen(gpu, problem):
    with by_strassen():
        return fault("split", gpu, problem)


def use_large_blocks():
    """The interpreter's time goes by the program, so let the residues take few."""
    from gemmeter.kernels.gpu.views import Block
    from gemmeter.kernels.residues import kernel

    kernel._CONVERTED, kernel._REBUILT = Block(256, 128), Block(64, 256)


def needs_its_sample(name, gpu, size, dtype):
    """Whether the guard's choice changes if its sample is left unwritten."""
    from gemmeter.kernels.residues.kernel import plan_residues
    from gemmeter.kernels.residues.norms import sample_magnitudes

    def unsampled(geometry, gpu):
        plan = plan_residues(geometry, gpu)
        plan.launches = [each for each in plan.launches if each.key.kernel is not sample_magnitudes]
        return plan

    a, b = hard_operands(name, *size, dtype=dtype)
    whole, cut = (run(way, gpu, a, b, a.new_empty(size[:2])) for way in (plan_residues, unsampled))
    return not torch.equal(whole, cut)


def tiles_of_a_triangle(side, tile):
    import triton
    import triton.language as tl

    from gemmeter.kernels.gpu.schedule import Tile, locate, schedule_for

    schedule = schedule_for((1, side, side, 1), Tile(*tile, 1, 1), is_triangle=True)
    found = torch.zeros(schedule.work_tiles, 2, dtype=torch.int32)

    def write(found, schedule):
        _, row, col = locate(tl.program_id(0), schedule)
        tl.store(found + 2 * tl.program_id(0), row)
        tl.store(found + 2 * tl.program_id(0) + 1, col)

    write.__globals__.update(tl=tl, locate=locate)
    triton.jit(write)[(schedule.work_tiles,)](found, schedule)
    return sorted(map(tuple, found.tolist()))


def copy_is_exact(gpu, dtype, start, pitch):
    """Pack a stack of matrices that lies among other values, and compare every byte."""
    from gemmeter.kernels.gpu.launch import LaunchPlan
    from gemmeter.kernels.gpu.pack import pack
    from gemmeter.kernels.gpu.views import C, geometry_of, signature_of

    shape = batch, rows, cols = 2, 17, 515
    memory = torch.randint(1, 100, (start + batch * rows * pitch + cols,)).to(dtype)
    a, plan = memory.as_strided(shape, (rows * pitch, pitch, 1), start), LaunchPlan(gpu)
    copy = pack(plan, geometry_of(*map(signature_of, (a, a.mT, a))), {0: False}).a
    # The copy goes to C in place of the scratch, so that it can be read afterwards.
    [launch] = plan.launches
    into_c = copy.buffer._replace(base=C)
    arguments = (into_c if x == copy.buffer else x for x in launch.arguments)
    plan.launches = [launch._replace(arguments=tuple(arguments))]
    plan(a, a, found := a.new_full((batch, rows, copy.extent.cols), 101))
    return torch.equal(found, torch.nn.functional.pad(a, (0, copy.extent.cols - cols)))
