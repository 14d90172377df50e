"""Complex and symmetric products under autograd, `torch.compile` and `accelerate`."""

import pytest
import torch

import gemmeter
from gemmeter.dropin import operator
from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.kernels.gpu.views import relation_of

GRAMS = {
    "A times its adjoint": lambda multiply, a: multiply(a, a.mH),
    "the adjoint times A": lambda multiply, a: multiply(a.mH, a),
}


@pytest.fixture
def relations(monkeypatch):
    """Note how the operands of each product that reaches the operator are related."""
    seen, product = [], operator.our_product

    def noted(a, b):
        seen.append(relation_of(a, b, None))
        return product(a, b)

    monkeypatch.setattr(operator, "our_product", noted)
    return seen


@pytest.fixture
def normal():
    if not gpu_at(0).profile:
        pytest.skip("only a GPU with a profile leaves PyTorch's path")
    torch.manual_seed(0)
    return lambda dtype, side=4096: torch.randn(side, side, dtype=dtype, device="cuda")


def error(c, exact):
    return ((c - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("gram", GRAMS.values(), ids=GRAMS)
def test_the_operator_sees_a_conjugated_view_as_it_is(gram, relations):
    a = torch.randn(3, 4, dtype=torch.complex128, requires_grad=True)
    torch.testing.assert_close(gram(operator.operator, a), gram(torch.matmul, a))
    assert relations[0] in ((True, False, True), (True, True, False))
    assert torch.autograd.gradcheck(lambda x: gram(operator.operator, x), a, fast_mode=True)


@pytest.mark.gpu
@pytest.mark.parametrize("gram", GRAMS.values(), ids=GRAMS)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_hermitian_product_keeps_its_shortcut_and_gradient(gram, compiled, normal, relations):
    a, grad = normal(torch.complex128).requires_grad_(), normal(torch.complex128)
    ours = (torch.compile if compiled else lambda call: call)(lambda x: gram(gemmeter.matmul, x))
    c, exact = ours(a), gram(torch.matmul, a)
    assert [is_symmetric for is_symmetric, *_ in relations] == [True]
    assert torch.equal(c, c.mH)
    assert error(c, exact) < 1e-14
    [found], [wanted] = (torch.autograd.grad(each, a, grad) for each in (c, exact))
    assert error(found, wanted) < 1e-14


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128, torch.complex64])
def test_accelerate_routes_wide_and_symmetric_products(dtype, normal):
    a, b = normal(dtype, 6144), normal(dtype, 6144)
    with gemmeter.accelerate() as mode:
        plain, gram = a.conj() @ b, a @ a.mH
    assert mode.routed == 2
    assert torch.equal(gram, gram.mH)
    bound = 50 * torch.finfo(dtype).eps
    assert max(error(plain, a.conj() @ b), error(gram, a @ a.mH)) < bound
