"""The portable GPU kernels, run by Triton's interpreter against the verifier."""

import pytest
import torch
from fakes import ladder
from fakes.triton_hosts import ORIN, interpreter

from gemmeter.measure.hard_inputs import HARD_INPUTS, allowed_roundings
from gemmeter.records.problem import Problem

pytest.importorskip("triton")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def interpret():
    with interpreter() as process:
        yield lambda function, *args, **more: process.submit(function, *args, **more).result()


# The interpreter's bf16 product is wrong, so bf16 is only compiled here.
KERNELS = [("naive", "fp32"), ("tiled", "fp32"), ("split", "fp32")] + [
    ("tensor", dtype) for dtype in ("tf32", "fp16", "fp16-fp32", "int8")
]


@pytest.mark.parametrize(("kernel", "dtype"), KERNELS)
@pytest.mark.parametrize(
    ("m", "n", "k", "batch", "layout"),
    [
        (1, 1, 1, 1, "rr"),
        (1, 5, 259, 1, "cc"),
        (7, 1, 257, 2, "cr"),
        (67, 131, 261, 1, "rc"),
        (72, 136, 272, 2, "rr"),
        (16, 48, 288, 1, "cc"),
    ],
)
def test_any_shape_and_layout_is_right(interpret, kernel, dtype, m, n, k, batch, layout):
    k = k % 32 + 1 if kernel == "naive" else k  # It takes a step for each.
    problem = Problem(m=m, n=n, k=k, batch=batch, layout=layout, dtype=dtype)
    assert interpret(ladder.fault, kernel, ORIN, problem) is None


@pytest.mark.parametrize("layout", ["rr", "cc"])
def test_tiled_is_right_where_it_turns_its_operands(interpret, layout):
    problem = Problem(m=257, n=1025, k=35, layout=layout, dtype="fp32")
    assert interpret(ladder.fault, "tiled", ORIN, problem) is None


@pytest.mark.parametrize("k_splits", [1, 2])
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_split_is_as_trustworthy_as_fp32(interpret, name, k_splits):
    ours, fp32 = interpret(ladder.split_roundings, name, ORIN, (40, 70, 300), k_splits)
    assert ours <= allowed_roundings(fp32)


@pytest.mark.parametrize("name", ["positive", "outlier_meets_zero", "not_finite"])
def test_blackwells_taller_tile_is_guarded_in_each_half(interpret, name):
    thor = ORIN._replace(capability=(11, 0))
    ours, fp32 = interpret(ladder.split_roundings, name, thor, (200, 70, 300), 2)
    assert ours <= allowed_roundings(fp32)


@pytest.mark.parametrize("name", ["scaled", "fixed_point", "outlier_meets_zero"])
def test_those_inputs_do_need_the_repair(interpret, name):
    ours, _ = interpret(ladder.split_roundings, name, ORIN, (40, 70, 300), repair=False)
    assert ours > 100


@pytest.mark.parametrize(("kernel", "dtype"), [("split", "fp32"), ("tensor", "fp16")])
def test_a_product_past_the_scratch_limit_is_done_in_parts(interpret, kernel, dtype):
    problem = Problem(m=150, n=75, k=257, batch=2, dtype=dtype)
    fault, largest = interpret(ladder.fault_with_little_scratch, kernel, ORIN, problem, 120_000)
    assert fault is None
    assert 0 < largest <= 120_000


@pytest.mark.parametrize("kind", ladder.FUSIONS)
@pytest.mark.parametrize(
    ("kernel", "dtype"), [*KERNELS[:3], ("tensor", "fp16"), ("tensor", "int8")]
)
def test_alpha_beta_and_the_addend_are_fused(interpret, kernel, dtype, kind):
    problem = Problem(m=9, n=35, k=7 if kernel == "naive" else 259, batch=2, dtype=dtype)
    assert interpret(ladder.fused_error, kernel, ORIN, problem, kind) < 8


def test_a_repaired_tile_is_fused_too(interpret):
    problem = Problem(m=9, n=35, k=259, dtype="fp32")
    assert interpret(ladder.fused_error, "split", ORIN, problem, "matrix", "cpu", "scaled") < 8


@pytest.mark.parametrize("on_the_right", [False, True])
@pytest.mark.parametrize("name", ["diagonal", "one-hot transposed"])
def test_split_is_exact_with_a_matrix_that_selects(interpret, name, on_the_right):
    assert interpret(ladder.selection_is_exact, name, ORIN, 256, on_the_right)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("start", "pitch"), [(0, 515), (3, 519), (5, 0), (1, 1)])
def test_rows_that_start_anywhere_are_copied_and_padded(interpret, dtype, start, pitch):
    assert interpret(ladder.copy_is_exact, ORIN, dtype, start, pitch)
