"""FP64, complex and symmetric products on a real GPU."""

import pytest
import torch
from fakes import ladder

from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.measure import inputs
from gemmeter.measure.hard_inputs import WIDE_INPUTS, allowed_roundings
from gemmeter.measure.verify import verify
from gemmeter.records.problem import STORAGE, Problem

pytestmark = pytest.mark.gpu

WIDE = ["fp64", "complex128", "complex64"]


@pytest.fixture(params=[None, "sm80"])
def gpu(request):
    if request.param and gpu_at(0).capability <= (8, 0):
        pytest.skip("this GPU is no newer than that")
    return gpu_at(0, request.param)


def too_inaccurate(gpu, dtype, size):
    found = {name: ladder.wide_roundings(name, gpu, size, dtype, "cuda:0") for name in WIDE_INPUTS}
    return {name: pair for name, pair in found.items() if pair[0] > allowed_roundings(pair[1])}


def split(gpu, problem, a, b):
    c = inputs.poisoned_output(problem, "cuda:0")
    return ladder.run(ladder.planner_for("split"), gpu, a, b, c)


@pytest.mark.parametrize("dtype", WIDE)
def test_hard_inputs_are_as_accurate_as_cublas(gpu, dtype):
    assert not too_inaccurate(gpu, getattr(torch, STORAGE[dtype].operand), (20, 38, 1030))


@pytest.mark.parametrize("dtype", WIDE)
def test_ragged_shapes_are_right(gpu, dtype):
    problem = Problem(m=1042, n=786, k=530, batch=2, dtype=dtype)
    for kind in ("normal", "relu", "scaled"):
        assert ladder.fault("split", gpu, problem, "cuda:0", kind) is None


@pytest.mark.parametrize("dtype", WIDE)
def test_a_few_bad_lines_are_repaired_among_good_ones(dtype):
    problem = Problem(m=4102, n=4098, k=1030, dtype=dtype)
    a, b = inputs.operands(problem, "cuda:0")
    a[300, 7], a[:, 50], b[50, -1] = torch.nan, 0, 1e15
    assert verify(problem, a, b, split(gpu_at(0), problem, a, b)).fault is None


@pytest.mark.parametrize("dtype", WIDE)
def test_the_portable_loop_gives_the_same_bits(dtype):
    problem = Problem(m=1042, n=786, k=530, batch=2, dtype=dtype)
    for kind in ("normal", "positive"):
        a, b = inputs.operands(problem, "cuda:0", kind)
        assert torch.equal(*(split(gpu_at(0, arch), problem, a, b) for arch in (None, "sm80")))


def test_fp64_is_right_when_deep_and_odd(gpu):
    problem = Problem(m=131, n=257, k=270_001, layout="cc", dtype="fp64")
    for kind in ("normal", "ones", "scaled"):
        assert ladder.fault("split", gpu, problem, "cuda:0", kind) is None


@pytest.mark.parametrize("dtype", ["fp64", "complex128"])
def test_a_conjugated_operand_and_a_fused_addend(dtype):
    problem = Problem(m=300, n=520, k=700, dtype=dtype)
    for kind in ("normal", "scaled"):
        assert ladder.fused_fault(gpu_at(0), problem, "cuda:0", kind) is None


def test_strassens_scheme_is_right_on_ragged_shapes(gpu):
    problem = Problem(m=601, n=777, k=531, batch=2, layout="cc", dtype="fp64")
    with ladder.by_strassen():
        for kind in ("normal", "relu"):
            assert ladder.fault("split", gpu, problem, "cuda:0", kind) is None


def test_strassens_scheme_is_right_on_hard_inputs():
    gpu, problem = gpu_at(0), Problem(m=4102, n=4098, k=1030, dtype="fp64")
    with ladder.by_strassen():
        assert not too_inaccurate(gpu, torch.float64, (20, 258, 260))
        # A bad line shares its planes with a good one, and must not harm it.
        a, b = inputs.operands(problem, "cuda:0")
        a[300, 7], b[9, 4000] = torch.nan, torch.inf
        assert verify(problem, a, b, split(gpu, problem, a, b)).fault is None


@pytest.mark.parametrize(
    ("kernel", "dtype", "layout", "conjugated"),
    [
        ("split", "fp64", "rr", None),
        ("split", "fp64", "cr", None),
        ("split", "fp32", "rr", None),
        ("tensor", "bf16", "rr", None),
        ("tensor", "bf16", "cr", None),
        ("split", "complex128", "rr", 1),
        ("split", "complex128", "rr", None),
        ("split", "complex64", "cr", 0),
    ],
)
def test_a_product_with_its_own_transpose_is_exactly_symmetric(kernel, dtype, layout, conjugated):
    for side, kind in ((1304, "normal"), (1304, "wide"), (4008, "normal")):
        problem = Problem(m=side, n=side, k=520, layout=layout, dtype=dtype)
        assert not ladder.symmetric_fault(kernel, gpu_at(0), problem, "cuda:0", conjugated, kind)
