import math
from fractions import Fraction
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from gemmeter.devices.backend import CpuBackend
from gemmeter.measure.fingerprint import fingerprint, value_fingerprint
from gemmeter.measure.inputs import operands, poisoned_output, result_type
from gemmeter.measure.verify import bounded_product, verify, verify_all, wrong_entries
from gemmeter.records.plan import Inputs
from gemmeter.records.problem import STORAGE, Problem

KINDS = get_args(Inputs)
sides = st.integers(1, 40)
problems = st.builds(
    Problem,
    m=sides,
    n=sides,
    k=st.integers(1, 300),
    batch=st.integers(1, 3),
    layout=st.sampled_from(["rr", "rc", "cr", "cc"]),
    dtype=st.sampled_from(list(STORAGE)),
)


def right(problem, a, b):
    summed = torch.float64 if problem.dtype in ("fp64", "int8") else torch.float32
    summed = a.dtype if a.is_complex() else summed
    return (a.to(summed) @ b.to(summed)).to(result_type(problem))


def sequential(a, b):
    """Each term rounded, then added in order: the least accurate of the right ways."""
    terms = a.numpy()[:, None, :] * b.numpy().T[None]
    return torch.from_numpy(np.cumsum(terms, axis=2, dtype=terms.dtype)[..., -1].copy())


def as_tf32(x, rounded=False):
    return ((x.view(torch.int32) + 0x1000 * rounded) & ~0x1FFF).view(torch.float32)


def solved(kind="normal", **fields):
    problem = Problem(**{"dtype": "fp32"} | fields)
    a, b = operands(problem, "cpu", kind)
    return problem, a, b, right(problem, a, b)


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(CpuBackend, "reference_block_entries", 256)


@given(problems, st.sampled_from(KINDS), st.integers(0, 1000))
def test_a_right_product_passes(problem, kind, seed):
    a, b = operands(problem, "cpu", kind, seed)
    assert verify(problem, a, b, right(problem, a, b)).fault is None


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("part", [0, 1])
def test_either_part_of_a_complex_result_is_judged(dtype, part):
    problem, a, b, c = solved(m=9, n=7, k=50, dtype=dtype)
    assert problem.flops == 8 * 9 * 7 * 50
    assert 0.1 < verify(problem, a, b, c).error / torch.finfo(c.dtype).eps < 4
    assert not verify(problem, a, b, c.conj()).ok
    assert not verify(problem, a, b, a.conj() @ b).ok
    torch.view_as_real(c)[3, 4, part] += 2000 * torch.finfo(c.dtype).eps
    found = verify(problem, a, b, c).mismatch
    assert (found.count, found.first, found.got) == (1, (0, 3, 4), c[3, 4].item())
    torch.view_as_real(c)[..., part] = torch.view_as_real(poisoned_output(problem, "cpu"))[..., 0]
    assert "63 of 63 entries never written" in verify(problem, a, b, c).fault
    assert value_fingerprint(a, 1) != value_fingerprint(a.conj(), 1)


@pytest.mark.parametrize("dtype", ["fp32", "fp64", "complex64", "complex128"])
@pytest.mark.parametrize(("side", "k"), [(64, 1), (64, 3), (48, 100), (16, 4096), (2, 500_000)])
@pytest.mark.slow
def test_a_sequential_loop_and_the_blas_pass_with_room_to_spare(dtype, side, k):
    for kind in KINDS:
        problem, a, b, blas = solved(kind, m=side, n=side, k=k, dtype=dtype)
        for found in verify_all(problem, a, b, [blas, sequential(a, b)]):
            assert found.margin < 0.5, kind


@given(st.floats(0.01, 100), st.sampled_from([10, 1000, 30_000, 500_000]))
def test_equal_terms_pass_though_their_roundings_never_cancel(value, k):
    a, b = torch.full((1, k), value), torch.full((k, 1), 0.3)
    assert verify(Problem(m=1, n=1, k=k, dtype="fp32"), a, b, sequential(a, b)).ok


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("k", [1, 64, 4096, 500_000])
def test_tf32_fails_as_fp32_and_passes_as_itself(k, rounded):
    problem, a, b, _ = solved(m=12, n=12, k=k)
    c = as_tf32(a, rounded) @ as_tf32(b, rounded)
    found = verify(problem, a, b, c)
    assert not found.ok
    assert 8.5 < found.precision_bits < 11.5
    assert verify(problem.model_copy(update={"dtype": "tf32"}), a, b, c).ok


@pytest.mark.parametrize("dtype", ["tf32", "fp16", "fp16-fp32"])
def test_bf16_arithmetic_fails_as_any_finer_type(dtype):
    problem, a, b, c = solved(m=64, n=64, k=1024, dtype=dtype)
    assert not verify(problem, a, b, (a.bfloat16().float() @ b.bfloat16().float()).to(c.dtype)).ok


def test_sums_kept_in_fp16_fail():
    problem, a, b, _ = solved(m=16, n=16, k=1024, dtype="fp16")
    assert not verify(problem, a, b, sequential(a, b)).ok


@pytest.mark.parametrize(("n", "allowed"), [(2049, True), (2056, False)])
def test_a_large_result_may_be_summed_in_16_bit_slices_only_if_unaligned(n, allowed):
    problem = Problem(m=2048, n=n, k=256, dtype="bf16")
    a, b = operands(problem, "cpu")
    c = torch.zeros(2048, n, dtype=torch.bfloat16)
    for x, y in zip(a.float().chunk(4, 1), b.float().chunk(4, 0), strict=True):
        c = (c + x @ y).bfloat16()
    assert verify(problem, a, b, c).ok == allowed


@pytest.mark.parametrize(("dtype", "allowed"), [("bf16", True), ("fp16", False)])
def test_a_short_k_may_be_summed_in_16_bit_slices_only_where_cublas_does_so(dtype, allowed):
    problem, a, b, _ = solved(m=12, n=12, k=12, dtype=dtype)
    assert verify(problem, a, b, a[:, :8] @ b[:8] + a[:, 8:] @ b[8:]).ok == allowed


@pytest.mark.parametrize(("dtype", "bits"), [("fp16", 11), ("bf16", 8)])
def test_a_result_that_is_only_rounded_has_its_types_bits(dtype, bits):
    assert verify(*solved(m=99, n=99, k=99, dtype=dtype)).precision_bits == pytest.approx(
        bits, 0.01
    )


def test_fp64_error_is_against_something_finer_than_fp64(tiny_blocks):
    problem, a, b, c = solved(m=3, n=3, k=200, dtype="fp64")
    rational = np.vectorize(Fraction)
    exact = rational(a.numpy()) @ rational(b.numpy())
    error = math.sqrt(((rational(c.numpy()) - exact) ** 2).sum() / (exact**2).sum())
    assert verify(problem, a, b, c).error == pytest.approx(error, rel=1e-3, abs=0)


@given(problems, st.data())
def test_one_wrong_entry_is_found_wherever_it_is(problem, data):
    a, b = operands(problem, "cpu")
    c = right(problem, a, b)
    place = tuple(data.draw(st.integers(0, n - 1)) for n in (problem.batch, problem.m, problem.n))
    c.view(-1, problem.m, problem.n)[place] += 1 if problem.dtype == "int8" else 2.5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuBackend, "reference_block_entries", 1024)
        found = verify(problem, a, b, c).mismatch
    assert (found.count, found.first, found.low, found.high) == (1, place, place, place)


def test_an_fp32_entry_wrong_in_its_fourth_digit_is_found():
    problem, a, b, c = solved(m=32, n=32, k=4096)
    c[31, 31] += 1e-4 * 64
    assert verify(problem, a, b, c).mismatch.count == 1


def test_blocks_change_no_figure(monkeypatch):
    case = solved(m=50, n=37, k=90, batch=2)
    whole = verify(*case)
    monkeypatch.setattr(CpuBackend, "reference_block_entries", 256)
    pieces = verify(*case)
    assert pieces.error == pytest.approx(whole.error, rel=1e-6)
    assert pieces.worst_error == pytest.approx(whole.worst_error, rel=1e-4)


def test_it_says_where_an_edge_was_left_unwritten(tiny_blocks):
    problem, a, b, c = solved(m=40, n=50, k=8)
    out = poisoned_output(problem, "cpu")
    out[:, :32] = c[:, :32]
    found = verify(problem, a, b, out)
    assert found.fault == "720 of 2,000 entries never written, in rows 0-39, columns 32-49"
    assert found.error is None
    assert torch.equal(wrong_entries(problem, bounded_product(problem, a, b), out), out.isnan())


@pytest.mark.parametrize("dtype", ["fp64", "fp32", "bf16"])
def test_inf_and_nan_must_be_where_the_reference_has_them(dtype):
    problem, a, b, _ = solved(m=8, n=8, k=8, dtype=dtype)
    a[0, 0], a[1, 1], a[2] = math.inf, math.nan, 0
    c = right(problem, a, b)
    assert verify(problem, a, b, c).ok
    swaps = [(0, -c[0, 3]), (0, math.nan), (0, 1), (1, 0), (1, math.inf), (2, 1e-20), (4, math.inf)]
    for row, value in swaps:
        changed = c.clone()
        changed[row, 3] = value
        assert verify(problem, a, b, changed).mismatch.first == (0, row, 3)


def test_a_result_may_overflow_only_when_the_product_does():
    problem = Problem(m=2, n=1, k=2, dtype="fp16")
    a, b = torch.tensor([[300, 300], [1, 1]]).half(), torch.full((2, 1), 200).half()
    assert verify(problem, a, b, torch.tensor([[math.inf], [400]]).half()).ok
    assert not verify(problem, a, b, torch.tensor([[-math.inf], [400]]).half()).ok
    assert not verify(problem, a, b, torch.tensor([[65504], [400]]).half()).ok


@pytest.mark.parametrize(
    ("dtype", "scale"), [("fp32", 1e-15), ("fp32", 1e15), ("fp64", 1e140), ("fp64", 1e-140)]
)
def test_verdicts_hold_at_the_ends_of_the_range(dtype, scale):
    problem, a, b, _ = solved(m=8, n=8, k=64, dtype=dtype)
    a, b = a * scale, b * scale
    assert verify(problem, a, b, a @ b).ok
    assert not verify(problem, a, b, a @ b * 1.001).ok


def test_subnormal_results_pass():
    problem, a, b, _ = solved(m=8, n=8, k=64)
    a, b = a * 1e-21, b * 1e-21
    assert verify(problem, a, b, sequential(a, b)).ok
    assert not verify(problem, a, b, torch.zeros(8, 8)).ok


def test_a_result_of_the_wrong_form_is_named():
    problem, a, b, c = solved(m=2, n=3, k=4)
    assert [found.fault for found in verify_all(problem, a, b, [None, c.T, c, c.double()])] == [
        "returned NoneType, not a tensor",
        "the result's shape is (3, 2), not (2, 3)",
        None,
        "the result's type is torch.float64, not torch.float32",
    ]


class LargestAllocation(TorchDispatchMode):
    def __init__(self, *existing):
        super().__init__()
        self.existing, self.bytes = {x.untyped_storage().data_ptr() for x in existing}, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **kwargs or {})
        if isinstance(out, torch.Tensor) and out.untyped_storage().data_ptr() not in self.existing:
            self.bytes = max(self.bytes, out.untyped_storage().nbytes())
        return out


@pytest.mark.parametrize(
    "shape", [(900, 900, 2, 1), (2, 2, 600_000, 1), (1, 600_000, 2, 1), (4, 4, 4, 40_000)]
)
@pytest.mark.slow
def test_with_memory_nearly_full_no_temporary_outgrows_a_block(shape, monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: 0)
    problem, a, b, c = solved(**dict(zip(("m", "n", "k", "batch"), shape, strict=True)))
    with LargestAllocation(a, b, c) as largest:
        assert verify(problem, a, b, c).ok
    assert largest.bytes <= 8 * 2**18


@pytest.mark.parametrize("dtype", STORAGE)
def test_a_fingerprint_notices_any_change(dtype):
    problem = Problem(m=16, n=16, k=16, dtype=dtype)
    a, b = operands(problem, "cpu")
    one_entry = a.clone()
    one_entry[15, 15] = 0.0 if a[15, 15].item() else 1.0
    changed = [one_entry, a.T.contiguous(), -a if a.is_complex() else (-a.double()).to(a.dtype)]
    assert fingerprint(a.clone(), b) == fingerprint(a, b)
    assert len({fingerprint(x, b) for x in (a, *changed)}) == 4


def test_a_value_fingerprint_predicts_the_negated_result():
    c = torch.tensor([[1.5, 0.0, -0.0]])
    assert value_fingerprint(c, -1) == value_fingerprint(torch.tensor([[-1.5, 0.0, -0.0]]), 1)
    assert value_fingerprint(c, -1) != value_fingerprint(c, 1)
