"""The ladder on a real GPU. A newer one also runs it as older architectures."""

import pytest
import torch
from fakes import ladder

from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.measure import inputs
from gemmeter.measure.hard_inputs import HARD_INPUTS, allowed_roundings
from gemmeter.records.problem import Problem

pytestmark = pytest.mark.gpu

KERNELS = [("naive", "fp32"), ("tiled", "fp32"), ("split", "fp32")] + [
    ("tensor", dtype) for dtype in ("tf32", "fp16", "fp16-fp32", "bf16", "fp8", "int8")
]
RAGGED = [
    (1, 1, 1, 1, "rr"),
    (3, 1, 4099, 2, "cc"),
    (131, 257, 20_001, 1, "rc"),
    (2049, 2303, 321, 1, "cr"),
    (1040, 784, 528, 3, "rr"),
]


@pytest.fixture(params=["native", "sm80"])
def gpu(request):
    native = gpu_at(0)
    if request.param == "native":
        return native
    if native.capability <= (8, 0):
        pytest.skip("this GPU is no newer than that")
    return gpu_at(0, request.param)


def with_fp8(gpu, dtype):
    """Ampere has no fp8, so there the portable kernel runs as Ada's."""
    if dtype != "fp8" or gpu.capability >= (8, 9):
        return gpu
    if gpu.card < (8, 9):
        pytest.skip("no fp8 on this GPU")
    return gpu_at(0, "sm89")


@pytest.mark.parametrize(("kernel", "dtype"), KERNELS)
@pytest.mark.parametrize(("m", "n", "k", "batch", "layout"), RAGGED)
def test_ragged_shapes_are_right(gpu, kernel, dtype, m, n, k, batch, layout):
    gpu = with_fp8(gpu, dtype)
    problem = Problem(m=m, n=n, k=k, batch=batch, layout=layout, dtype=dtype)
    assert ladder.fault(kernel, gpu, problem, "cuda:0") is None


@pytest.mark.parametrize(("kernel", "dtype"), [("naive", "fp64"), *KERNELS[:2]])
@pytest.mark.parametrize(("m", "n", "k", "batch", "layout"), RAGGED)
def test_turings_kernels_are_right(kernel, dtype, m, n, k, batch, layout):
    problem = Problem(m=m, n=n, k=k, batch=batch, layout=layout, dtype=dtype)
    assert ladder.fault(kernel, gpu_at(0, "sm75"), problem, "cuda:0") is None


def test_fp64_has_the_same_bits_on_the_portable_loop():
    if gpu_at(0).capability <= (8, 0):
        pytest.skip("this GPU is no newer than sm80")
    problem = Problem(m=2050, n=2310, k=4100, dtype="fp64")
    a, b = inputs.operands(problem, "cuda:0")
    native, portable = (
        ladder.run(
            ladder.planner_for("split"), gpu, a, b, inputs.poisoned_output(problem, "cuda:0")
        )
        for gpu in (gpu_at(0), gpu_at(0, "sm80"))
    )
    assert torch.equal(native, portable)


def test_tf32_rounds_its_operands(gpu):
    a = torch.rand(300, 512, device="cuda") + 1
    a[0, 0] = torch.tensor(2**31 - 1, dtype=torch.int32).view(torch.float32)
    c = torch.empty_like(a)
    ladder.run(ladder.planner_for("tensor"), gpu, a, torch.eye(512, device="cuda"), c)
    assert c[0].isnan().all()
    assert (c - a)[1:].abs().max() <= 2**-11


@pytest.mark.parametrize(("kernel", "dtype"), KERNELS[2:])
def test_many_tiles_are_right(gpu, kernel, dtype):
    gpu = with_fp8(gpu, dtype)
    problem = Problem(m=4100, n=4112, k=1040, layout="rc", dtype=dtype)
    assert ladder.fault(kernel, gpu, problem, "cuda:0") is None


@pytest.mark.parametrize(("size", "k_splits"), [((200, 300, 256), 1), ((1500, 1600, 2050), 2)])
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_split_is_as_trustworthy_as_cublas(gpu, name, size, k_splits):
    ours, cublas = ladder.split_roundings(name, gpu, size, k_splits, "cuda:0")
    print(f"{name} {size}: {ours:.1f} roundings, cuBLAS {cublas:.1f}")
    assert ours <= allowed_roundings(cublas)


def test_long_positive_sums_do_not_drift(gpu):
    ours, cublas = ladder.split_roundings("positive", gpu, (256, 256, 300_000), device="cuda:0")
    assert ours <= max(2 * cublas, 300_000**0.5 / 4)


@pytest.mark.parametrize(("kernel", "dtype"), [*KERNELS[:3], ("tensor", "bf16")])
@pytest.mark.parametrize(("m", "n", "k"), [(175_000, 40, 12_289), (46_400, 46_401, 256)])
def test_more_than_2_to_the_31_elements(kernel, dtype, m, n, k):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB of free GPU memory")
    assert ladder.fault(kernel, gpu_at(0), Problem(m=m, n=n, k=k, dtype=dtype), "cuda:0") is None
    torch.cuda.empty_cache()


@pytest.mark.parametrize("kind", ["bias", "matrix"])
@pytest.mark.parametrize(("m", "n", "k"), [(4100, 4112, 528), (131, 257, 4099)])
@pytest.mark.parametrize(
    ("kernel", "dtype"), [KERNELS[2], *(("tensor", dtype) for dtype in ("bf16", "fp8", "int8"))]
)
def test_alpha_beta_and_the_addend_are_fused(gpu, kernel, dtype, m, n, k, kind):
    gpu = with_fp8(gpu, dtype)
    problem = Problem(m=m, n=n, k=k, layout="rc", dtype=dtype)
    assert ladder.fused_error(kernel, gpu, problem, kind, "cuda:0") < 8


@pytest.mark.parametrize("on_the_right", [False, True])
@pytest.mark.parametrize("name", ladder.SELECTIONS)
def test_split_is_exact_with_a_matrix_that_selects(gpu, name, on_the_right):
    assert ladder.selection_is_exact(name, gpu, 2050, on_the_right, "cuda:0")
