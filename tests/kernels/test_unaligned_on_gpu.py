"""Rows that start anywhere, on a real GPU. The inputs are small integers, so sums are exact."""

from functools import partial
from itertools import product

import pytest
import torch
from fakes import ladder

from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.kernels.gpu.views import Fusion, geometry_of, signature_of
from gemmeter.records.problem import STORAGE

pytestmark = pytest.mark.gpu

UNTOUCHED = -12_288
WIDTHS = 1, 2, 7, 8, 9, 63, 129, 249, 255, 256, 257, 263, 264, 777


def integers(shape, dtype):
    return torch.randint(-4, 5, shape, device="cuda").to(dtype)


def view_into(memory, shape, start, gap):
    """Return matrices whose rows, and which themselves, lie `gap` elements apart."""
    _, rows, cols = shape
    return memory.as_strided(shape, (rows * (cols + gap) + gap, cols + gap, 1), start)


def fills_only_its_view(planner, a, b, result_type, start, gap, fusion=None):
    expected = a.double() @ b.double()
    if fusion:
        expected *= fusion.alpha
        expected += 0 if fusion.addend is None else fusion.beta * fusion.addend.double()
    batch, m, n = expected.shape
    size = 128 + batch * (m + 1) * (n + gap)
    found, wanted = (torch.full((size,), UNTOUCHED, dtype=result_type, device="cuda") for _ in "fw")
    view_into(wanted, expected.shape, 64 + start, gap).copy_(expected)
    ladder.run(planner, gpu_at(0), a, b, view_into(found, expected.shape, 64 + start, gap), fusion)
    return torch.equal(found, wanted)


def plan_with_tile(tile, geometry, gpu):
    from gemmeter.kernels.gpu.tiling import single_launch

    return ladder.planner_for("tensor")(geometry, gpu, single_launch(geometry, tile))


def tilings_for(a, b, c):
    geometry, gpu = geometry_of(*map(signature_of, (a, b, c))), gpu_at(0)
    return list(gpu.arch.tensor_tilings(geometry, gpu))


def test_every_tile_stores_rows_of_any_start_and_length():
    small, large = (torch.empty(n, n, dtype=torch.bfloat16, device="meta") for n in (99, 4097))
    tiles = {part.tile for x in (small, large) for way in tilings_for(x, x, x) for part in way}
    for tile, n in product(tiles, WIDTHS):
        planner = partial(plan_with_tile, tile)
        a, b = integers((2, 203, 72), torch.bfloat16), integers((2, 72, n), torch.bfloat16)
        for start, gap in product((0, 1, 4, 7), range(4)):
            assert fills_only_its_view(planner, a, b, a.dtype, start, gap), (tile, n, start, gap)


@pytest.mark.parametrize(("m", "n"), [(4097, 4097), (2309, 2053), (1, 70_001), (70_001, 3)])
def test_every_tiling_covers_a_ragged_result(m, n):
    a, b = integers((1, m, 521), torch.bfloat16), integers((1, 521, n), torch.bfloat16)
    for tiling in tilings_for(a, b, a.new_empty(1, m, n)):
        planner = partial(ladder.planner_for("tensor"), tiling=tiling)
        assert fills_only_its_view(planner, a, b, a.dtype, start=3, gap=0), tiling


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [("split", "fp32"), *(("tensor", dtype) for dtype in ("fp16", "fp16-fp32", "fp8", "int8"))],
)
@pytest.mark.parametrize(("m", "n"), [(77, 263), (4099, 2311)])
def test_every_type_is_stored_unaligned(kernel, dtype, m, n):
    if gpu_at(0).capability < STORAGE[dtype].least_capability:
        pytest.skip(f"no {dtype} on this GPU")
    operand, result = getattr(torch, STORAGE[dtype].operand), getattr(torch, STORAGE[dtype].result)
    a, b = integers((2, m, 259), operand), integers((2, 259, n), operand)
    for gap in range(4):
        assert fills_only_its_view(ladder.planner_for(kernel), a, b, result, 1 + gap, gap)


@pytest.mark.parametrize("dtype", ["bf16", "tf32", "int8"])
def test_the_last_step_along_k_may_have_any_depth(dtype):
    operand, result = getattr(torch, STORAGE[dtype].operand), getattr(torch, STORAGE[dtype].result)
    for k in (1, 8, 9, 16, 17, 32, 33, 64, 129, 136, 137, 144, 145, 160, 161):
        a, b = integers((1, 2304, k), operand), integers((1, k, 4096), operand)
        for pair in ((a, b), (a.mT.contiguous().mT, b.mT.contiguous().mT)):
            assert fills_only_its_view(ladder.planner_for("tensor"), *pair, result, 0, 0), k


def test_alpha_alone_is_stored_unaligned():
    a, b = integers((1, 4099, 72), torch.bfloat16), integers((1, 72, 2311), torch.bfloat16)
    assert fills_only_its_view(ladder.planner_for("tensor"), a, b, a.dtype, 5, 2, Fusion(-2))


@pytest.mark.parametrize("addend_rows", [1, 4099])
def test_fused_terms_are_stored_unaligned(addend_rows):
    a, b = integers((2, 4099, 72), torch.bfloat16), integers((2, 72, 2311), torch.bfloat16)
    fusion = Fusion(-2, 3, integers((addend_rows, 2311), a.dtype).expand(2, 4099, 2311))
    assert fills_only_its_view(ladder.planner_for("tensor"), a, b, a.dtype, 5, 2, fusion)


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("k", [1, 7, 255, 256, 257, 1031, 2056])
def test_operands_are_copied_from_any_start_and_without_their_neighbours(k, is_turned):
    def among_nans(shape, start, gap):
        memory = torch.full((2**20,), torch.nan, dtype=torch.bfloat16, device="cuda")
        return view_into(memory, shape, start, gap).copy_(integers(shape, memory.dtype))

    for start, gap in product((0, 1, 6), range(3)):
        a, b = among_nans((2, 67, k), start, gap), among_nans((2, k, 136), 7 - start, gap)
        a, b = (b.mT, a.mT) if is_turned else (a, b)
        assert fills_only_its_view(ladder.planner_for("tensor"), a, b, a.dtype, 1, 0), (start, gap)
