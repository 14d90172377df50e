"""FP64, complex and symmetric products in Triton's interpreter, and their constants."""

import math

import pytest
import torch
from fakes import ladder
from fakes.triton_hosts import ORIN, interpreter

from gemmeter.measure.hard_inputs import allowed_roundings
from gemmeter.records.problem import Problem

pytest.importorskip("triton")
slow = pytest.mark.slow
WIDE = torch.float64, torch.complex128, torch.complex64


@pytest.fixture(scope="module")
def interpret():
    with interpreter() as process:
        process.submit(ladder.use_large_blocks).result()
        yield lambda function, *args, **more: process.submit(function, *args, **more).result()


@pytest.mark.parametrize(
    ("dtype", "by_strassen"), [*((each, False) for each in WIDE), (torch.float64, True)]
)
def test_no_sum_of_the_worst_residues_can_overflow_or_mislead(dtype, by_strassen):
    from gemmeter.kernels.residues import moduli

    scheme = moduli.scheme_for(dtype, by_strassen)
    assert math.lcm(*scheme.moduli) == math.prod(scheme.moduli)
    planes = max(sum(map(abs, signs)) for signs in scheme.signs[moduli.C_SIGNS])
    worst = torch.tensor([p // 2 * planes for p in scheme.moduli]).double()[:, None, None]
    for count, choice in enumerate(scheme.choices, scheme.fewest):
        table = scheme.tables[count - scheme.fewest]
        product = math.prod(scheme.moduli[:count])
        limit = torch.tensor(choice[moduli.NORM_LIMIT.value], dtype=torch.int32).view(torch.float32)
        weights = torch.tensor(table).double().view(len(worst), scheme.parts, -1)[..., :4]
        wrap, top_over_p = torch.tensor(choice[moduli.WRAP.value :]), choice[moduli.TOP_LIMB_OVER_P]
        # The multiple of P is found from the top limb alone, which leaves out the next one.
        error = (worst * (weights[..., 2:3].abs() + 1)).sum(0).max() / 2**20 * top_over_p
        assert (1.005 * limit.item()) ** 2 / product + error < 0.5
        assert (worst * weights[..., 3:].abs()).sum(0).max() < 2**31
        # Each residue brings its weight and its share of that multiple, which is then rounded.
        shares = weights + weights[..., 3:] * top_over_p * wrap
        limbs = (worst * shares.abs()).sum(0) + wrap.abs()
        assert limbs.max() + 2**moduli.SPARE_BITS < 2**31
        assert worst.sum() < 2**moduli.SPARE_BITS / 2


@slow
@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *((torch.float64, name) for name in ("equal", "line_scales", "heavy_tails", "zero_lines")),
        *((torch.float64, name) for name in ("subnormal_result", "overflowing")),
        (torch.complex128, "equal"),
        (torch.complex64, "subnormal_result"),
    ],
)
def test_residues_alone_serve_these_inputs(interpret, dtype, name):
    ours, plain = interpret(ladder.wide_roundings, name, ORIN, (4, 6, 200), dtype, repair=False)
    assert ours <= allowed_roundings(plain)


@slow
@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("name", ["scaled", "outlier_meets_zero", "not_finite", "tiny_times_huge"])
def test_the_guard_leaves_these_to_the_repair_with_no_attempt(interpret, dtype, name):
    ours, plain = interpret(ladder.wide_roundings, name, ORIN, (4, 6, 200), dtype)
    assert ours <= allowed_roundings(plain)
    unrepaired, _ = interpret(ladder.wide_roundings, name, ORIN, (4, 6, 200), dtype, repair=False)
    assert unrepaired == math.inf  # Nothing was written.


@slow
def test_integers_multiply_exactly(interpret):
    found = interpret(ladder.wide_roundings, "integers", ORIN, (4, 6, 200), torch.float64)
    assert found == (0, 0)


@slow
def test_a_deep_sum_is_taken_in_parts(interpret):
    problem = Problem(m=3, n=5, k=131, batch=2, layout="cc", dtype="fp64")
    assert interpret(ladder.fault_with_short_sums, ORIN, problem) is None


@slow
@pytest.mark.parametrize("fast_fp64", [False, True])
def test_the_repairs_copies_fit_over_the_planes_of_a_single_line(interpret, fast_fp64):
    problem = Problem(m=1, n=3, k=128, batch=2, dtype="complex64")
    gpu = ORIN._replace(fast_fp64=fast_fp64)
    assert interpret(ladder.fault, "split", gpu, problem, kind="scaled") is None


@slow
def test_strassens_scheme_fills_all_four_blocks(interpret):
    problem = Problem(m=131, n=133, k=140, dtype="fp64")
    assert interpret(ladder.fault_by_strassen, ORIN, problem) is None


@slow
@pytest.mark.parametrize(("name", "wanted"), [("cancelling", False), ("heavy_tails", True)])
def test_only_uneven_lines_are_sampled(interpret, name, wanted):
    assert interpret(ladder.needs_its_sample, name, ORIN, (4, 6, 120), torch.float64) == wanted


@slow
@pytest.mark.parametrize("kind", ["normal", "scaled"])
def test_a_conjugated_operand_and_an_addend(interpret, kind):
    problem = Problem(m=2, n=3, k=70, dtype="complex64")
    assert interpret(ladder.fused_fault, ORIN, problem, kind=kind) is None


@slow
@pytest.mark.parametrize(
    ("kernel", "dtype", "side", "layout", "conjugated"),
    [
        ("tensor", "fp16", 301, "rr", None),
        ("tensor", "int8", 130, "cr", None),
        ("split", "fp32", 140, "cr", None),
        ("split", "fp64", 5, "rr", None),
        ("split", "complex64", 3, "cr", 0),
    ],
)
def test_a_product_with_its_own_transpose_is_exactly_symmetric(
    interpret, kernel, dtype, side, layout, conjugated
):
    problem = Problem(m=side, n=side, k=259, layout=layout, dtype=dtype)
    assert interpret(ladder.symmetric_fault, kernel, ORIN, problem, conjugated=conjugated) is None


@slow
@pytest.mark.parametrize("blocks", [1, 2, 5, 6])
def test_a_triangular_schedule_visits_each_lower_block_once(interpret, blocks):
    lower = [(row, col) for row in range(2 * blocks) for col in range(row // 2 + 1)]
    assert interpret(ladder.tiles_of_a_triangle, 256 * blocks - 3, (128, 256)) == lower
