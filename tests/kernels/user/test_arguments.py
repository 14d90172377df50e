from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gemmeter.kernels.user.arguments import ARRAYS, Binding, scalars
from gemmeter.kernels.user.arrays import arrays_for
from gemmeter.kernels.user.cuda_source import declared_kernel, with_constants
from gemmeter.records.errors import InputError
from gemmeter.records.problem import Fused, Problem

PROBLEM = Problem(m=2, n=3, k=5, dtype="fp32", layout="rc", fused=Fused(alpha=0.5, beta=-2))
VALUES = scalars(PROBLEM) | {role: role for role in ARRAYS}


def received(signature):
    function = eval(f"lambda {signature}: locals()")
    return Binding.of(function).caller(function, scalars(PROBLEM), {})(*ARRAYS)


@given(
    st.permutations(["a", "b", "out", "alpha", "beta", "bias", "m", "n", "k", "ldb"]),
    st.integers(0, 9),
    st.sampled_from([str.lower, str.upper, "d_{}".format]),
)
def test_arguments_are_bound_in_any_order_or_case_and_by_keyword(roles, positional, spell):
    names = list(map(spell, roles))
    got = received(", ".join([*names[:positional], "*", *names[positional:]]))
    assert got == {name: VALUES[role] for name, role in zip(names, roles, strict=True)}


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("x, y, z", {"x": "a", "y": "b", "z": "out"}),
        ("x, w, b", {"x": "a", "w": "b", "b": "bias"}),
        ("a, b, c, d", {"a": "a", "b": "b", "c": "c", "d": "out"}),
        ("a, b, n=4, beta=0", {"a": "a", "b": "b", "n": 4, "beta": -2}),
        ("a, b, stride_am, stride_bk", {"a": "a", "b": "b", "stride_am": 5, "stride_bk": 1}),
        ("a, b, c=None", {"a": "a", "b": "b", "c": None}),
        ("*args", {"args": ("a", "b")}),
    ],
)
def test_other_names_go_by_position_and_settings_keep_their_defaults(signature, expected):
    assert received(signature) == expected


@pytest.mark.parametrize(
    ("signature", "cause"),
    [("a, b, scale", "no value for 'scale'"), ("a, A, b", "two arguments"), ("a", "too few")],
)
def test_a_signature_that_cannot_be_bound_shows_one_that_can(signature, cause):
    with pytest.raises(InputError, match=rf"{cause}.*would do: \(a, b\)"):
        received(signature)


def through_numpy(a, b):
    return np.dot(a, b)


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (lambda a, b: a @ b, "torch"),
        (lambda a, b: through_numpy(a, b), "numpy"),
        (lambda a, b: torch.from_numpy(through_numpy(a.numpy(), b.numpy())), "torch"),
        (lambda a, b: a.new_zeros(int(np.sqrt(4))), "torch"),
        (lambda a, b: np.dot(a, b) * float(int(1)), "numpy"),  # noqa: UP018, RUF046
        (np.matmul, "numpy"),
    ],
)
def test_a_function_gets_the_arrays_of_the_library_that_it_uses(function, arrays):
    assert arrays_for(function) == arrays


def test_a_cuda_kernel_in_the_style_of_blas_is_bound_by_name():
    kernel = declared_kernel(Path(__file__).parents[3] / "examples/sgemm.cu")
    assert kernel.name == "sgemm" and kernel.dtypes == ("fp32", "tf32")
    assert " ".join(kernel.roles) == "m n k alpha a lda b ldb beta c ldc"


def test_a_cuda_files_constants_are_replaced_where_they_stand():
    source = "#define A 1 // first\nconstexpr int B = 2, C = 3;\nint x[D];"
    changed = with_constants(source, {"A": "4", "C": "5", "D": "6"}, "k.cu")
    assert changed == "#define D 6\n#line 1\n#define A 4\nconstexpr int B = 2, C = 5;\nint x[D];"
    with pytest.raises(InputError, match="no such macro or constant"):
        with_constants(source, {"first": "1"}, "k.cu")
