"""`gemmeter.matmul` means what `torch.matmul` means, wherever it runs."""

import pytest
import torch
from fakes.triton_hosts import A100, H100
from hypothesis import given
from hypothesis import strategies as st

import gemmeter
from gemmeter.dropin import call
from gemmeter.dropin.dispatch import Declined, Route, choose_for
from gemmeter.dropin.folding import fold, result_shape
from gemmeter.dropin.operator import operator
from gemmeter.kernels.gpu.views import signature_of

SHAPES = st.lists(st.sampled_from([0, 1, 1, 2, 2, 2, 3]), max_size=4)


@given(SHAPES, SHAPES)
def test_shapes_and_their_errors_are_pytorchs(a_shape, b_shape):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in (a_shape, b_shape))
    try:
        expected = torch.matmul(a.int(), b.int())
    except RuntimeError:
        assert result_shape(a, b) is None
        with pytest.raises(RuntimeError):
            gemmeter.matmul(a, b)
    else:
        torch.testing.assert_close(gemmeter.matmul(a, b), expected)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((4,), (4,)),
        ((4,), (2, 4, 3)),
        ((2, 3, 4), (4,)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (5, 4, 2)),
    ],
)
def test_gradients_flow_through_the_operator(a_shape, b_shape):
    a, b = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (a_shape, b_shape)
    )

    def product(a, b):
        return operator(*fold(a, b, shape := result_shape(a, b))).view(shape)

    torch.testing.assert_close(product(a, b), a @ b)
    assert torch.autograd.gradcheck(product, (a, b))
    assert torch.autograd.gradgradcheck(product, (a, b))


def test_the_operator_keeps_pytorchs_contract():
    torch.library.opcheck(operator, (torch.randn(3, 4, requires_grad=True), torch.randn(4, 5)))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_gives_bfloat16(dtype):
    a, b = torch.randn(2, 5, 7).to(dtype), torch.randn(7, 3).to(dtype)
    torch.testing.assert_close(gemmeter.matmul(a, b), (a.double() @ b.double()).bfloat16())


def test_out_is_filled_and_returned():
    a, out = torch.full((2, 3), 100, dtype=torch.int8), torch.empty(0, dtype=torch.int32)
    assert gemmeter.matmul(a, a.T, out=out) is out
    assert out.tolist() == [[30_000] * 2] * 2


def test_an_int8_product_is_never_wrapped_into_an_int8_out():
    a = torch.full((2, 3), 100, dtype=torch.int8)
    with pytest.raises(RuntimeError, match="int32"):
        gemmeter.matmul(a, a.T, out=torch.empty(2, 2, dtype=torch.int8))


@given(SHAPES, SHAPES)
def test_a_declined_product_is_pytorchs(a_shape, b_shape):
    a, b = torch.randn(a_shape), torch.randn(b_shape)
    if result_shape(a, b) is None:
        with pytest.raises(RuntimeError):
            gemmeter.matmul(a, b)
    else:
        assert torch.equal(gemmeter.matmul(a, b), a @ b)


def test_a_cpu_gets_pytorchs_own_bits_and_errors():
    a, b = torch.randn(400, 400), torch.randn(400, 400)
    assert torch.equal(gemmeter.matmul(a, b), a @ b)
    with pytest.raises(RuntimeError, match="same dtype"):
        gemmeter.matmul(a, b.double())
    with pytest.raises(TypeError, match="must be Tensor"):
        gemmeter.matmul(a, [1.0])


def choice(m, n, k, dtype, gpu=H100, layout="rr"):
    a, b = (
        torch.empty(m, k, dtype=dtype, device="meta"),
        torch.empty(k, n, dtype=dtype, device="meta"),
    )
    b = b.T.contiguous().T if layout == "rc" else b
    route = choose_for(signature_of(a), signature_of(b), gpu)
    return route.planner.__name__ if isinstance(route, Route) else None


def test_each_kind_of_product_takes_its_route():
    pytest.importorskip("triton")
    assert choice(3000, 5000, 2000, torch.float32) == "plan_split"
    assert choice(3001, 5001, 2001, torch.bfloat16) == "plan_tensor"
    assert choice(4096, 4096, 4096, torch.int8) == "plan_tensor"
    assert choice(4096, 4096, 4096, torch.float8_e4m3fn) == "plan_tensor"
    assert choice(4096, 4096, 4096, torch.float8_e4m3fn, layout="rc") is None
    assert choice(4096, 4096, 4096, torch.bfloat16) is None
    assert choice(1151, 1151, 1151, torch.bfloat16) == "plan_tensor"
    assert choice(4096, 4096, 4096, torch.float64) == "plan_split"
    assert choice(8192, 8192, 8192, torch.float64) == "plan_split"
    assert choice(2048, 2048, 2048, torch.complex64) == "plan_split"
    assert choice(2048, 2048, 2048, torch.float64) is None
    assert choice(4096, 4096, 1_000_000, torch.float64) is None
    assert choice(32768, 32768, 32768, torch.float64) == "plan_split"
    assert choice(256, 32768, 32768, torch.float64) is None
    assert choice(8192, 1, 8192, torch.float32) is None
    assert choice(8192, 8192, 64, torch.float32) is None
    assert choice(200, 200, 200, torch.float32) is None
    assert choice(3000, 5000, 2000, torch.float32, A100) is None


@pytest.mark.parametrize(
    "size",
    [(1024,) * 3, (4096, 1024, 1024), (50_000, 512, 512), (512, 512, 50_000), (50_176, 1024, 256)],
)
def test_the_fp32_products_of_common_programs_are_taken(size):
    pytest.importorskip("triton")
    assert choice(*size, torch.float32) == "plan_split"


def test_int8_leaves_cublaslt_only_at_the_full_rates(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("gemmeter.kernels.cublaslt.is_available", lambda _: True)
    assert choice(4096, 4096, 4096, torch.int8, layout="rc") is None
    assert choice(8192, 8192, 8192, torch.int8, layout="rc") == "plan_tensor"


@pytest.mark.parametrize(("is_gradient", "choices"), [(True, 0), (False, 1)])
def test_a_short_aligned_product_with_an_odd_k_skips_the_choice(is_gradient, choices, monkeypatch):
    asked = []
    monkeypatch.setattr(call, "choose", lambda *pair: asked.append(pair) or Declined.NO_GAIN)
    a, b = torch.empty(2, 1001, 1024, dtype=torch.bfloat16, device="meta")
    assert gemmeter.matmul(a.T if is_gradient else a.T.contiguous(), b).shape == (1024, 1024)
    assert len(asked) == choices


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_route_knows_which_operands_need_a_copy(mode):
    pytest.importorskip("triton")
    a, b = torch.empty(4, 1024, 2048, device="meta"), torch.empty(2048, 2048, device="meta")
    choose_for.cache_clear()
    with mode():
        routes = [
            choose_for(signature_of(left), signature_of(b), H100)
            for left in (a, a[:, :1000], a.transpose(0, 1))
        ]
    assert [route.needs_copy for route in routes] == [False, True, True]


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_nested_tensors_go_to_pytorch(layout):
    a = torch.nested.nested_tensor([torch.randn(3, 4), torch.randn(1, 4)], layout=layout)
    b = torch.randn(4, 5) if layout == torch.jagged else a.transpose(1, 2)
    assert all(map(torch.equal, gemmeter.matmul(a, b).unbind(), (a @ b).unbind()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_torch_compile_traces_it_whole_for_any_size(dtype):
    compiled = torch.compile(gemmeter.matmul, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (5, 9):
        a, b = (torch.randint(9, shape).to(dtype) for shape in ((2, rows, 4), (4, 3)))
        assert torch.equal(compiled(a, b).double(), a.double() @ b.double())


def test_compiled_transforms_keep_their_derivatives():
    a, b, tangent = torch.randn(3, 4, 4)

    def product(x):  # The path of a large product on a GPU.
        ours = call._large(x, b, eight_bit=False)
        return x @ b if ours is None else ours

    def derivative(x):
        return torch.func.jvp(product, (x,), (tangent,))[1]

    torch.testing.assert_close(torch.compile(derivative, backend="aot_eager")(a), tangent @ b)
    graph = torch.export.export(_Module(product), (a,), strict=True).graph
    assert "gemmeter.matmul" in str(graph)


class _Module(torch.nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.function = forward

    def forward(self, x):
        return self.function(x)


def test_out_is_resized_as_pytorch_does_it():
    a, parameter = torch.ones(2, 2), torch.zeros(2, 2, requires_grad=True)
    with torch.no_grad():
        assert gemmeter.matmul(a, a, out=parameter).sum() == 8
    with pytest.warns(UserWarning, match="resized"):
        assert gemmeter.matmul(a, a, out=torch.zeros(3, 2, 2)).shape == (2, 2)


def test_strided_eight_bit_operands_reach_the_tensor_cores():
    pytest.importorskip("triton")
    whole = torch.empty(512, 1024, dtype=torch.int8, device="meta")
    route = choose_for(signature_of(whole[:, ::2]), signature_of(whole.view(-1, 512).T), H100)
    assert isinstance(route, Route)


def test_the_operands_may_be_named_as_in_pytorch():
    assert gemmeter.matmul(other=torch.ones(3, 4), input=torch.ones(2, 3)).shape == (2, 4)


def test_accelerate_leaves_a_cpus_products_as_they_are():
    a = torch.randn(1024, 1024)
    with gemmeter.accelerate() as block:
        inside = a @ a
    assert torch.equal(inside, a @ a)
    assert not block.seen
