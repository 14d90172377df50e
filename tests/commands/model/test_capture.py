import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import gemmeter
from gemmeter.parsing.shapes import read_shapes_file


def listed(seen):
    return {(p.m, p.n, p.k, p.batch, p.layout, p.dtype): p.count for p in seen.products}


def captured(work):
    with gemmeter.capture() as seen:
        work()
    return listed(seen)


def ones(*shape, **options):
    return torch.ones(shape, **options)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("work", "product"),
    [
        (lambda: ones(2, 3) @ ones(3, 4), (2, 4, 3, 1, "rr")),
        (lambda: ones(3, 2).T @ ones(4, 3).T, (2, 4, 3, 1, "cc")),
        (lambda: ones(2, 6)[:, :3] @ ones(4, 6)[:, :3].T, (2, 4, 3, 1, "rc")),
        (lambda: ones(5, 2, 3) @ ones(3, 4), (10, 4, 3, 1, "rr")),
        (lambda: ones(6, 5, 2, 3) @ ones(6, 5, 3, 4), (2, 4, 3, 30, "rr")),
        (lambda: ones(2, 3) @ ones(3), (2, 1, 3, 1, "rr")),
        (lambda: ones(3) @ ones(3), (1, 1, 3, 1, "rr")),
        (lambda: torch.mm(ones(2, 3), ones(3, 4), out=ones(2, 4)), (2, 4, 3, 1, "rr")),
        (lambda: ones(2, 4).addmm_(ones(2, 3), ones(3, 4)), (2, 4, 3, 1, "rr")),
        (lambda: torch.addbmm(ones(2, 4), ones(5, 2, 3), ones(5, 3, 4)), (2, 4, 3, 5, "rr")),
        (lambda: torch.baddbmm(ones(5, 2, 4), ones(5, 2, 3), ones(5, 3, 4)), (2, 4, 3, 5, "rr")),
        (lambda: torch.nn.Linear(3, 4)(ones(5, 2, 3)), (10, 4, 3, 1, "rc")),
        (lambda: torch.einsum("bik,bjk->bij", ones(5, 2, 3), ones(5, 4, 3)), (2, 4, 3, 5, "rc")),
        (lambda: torch.tensordot(ones(2, 3, 5), ones(3, 5, 4)), (2, 4, 15, 1, "rr")),
    ],
)
def test_every_spelling_of_a_product_is_recorded(work, product, mode):
    with mode():
        assert captured(work) == {(*product, "fp32"): 1}


def test_the_backward_pass_is_recorded_with_its_layouts_and_layers():
    net = torch.nn.ModuleDict({"up": torch.nn.Linear(3, 4)})
    net.forward = lambda x: net["up"](x)
    with gemmeter.capture() as seen:
        net(ones(2, 3, requires_grad=True)).square().sum().backward()
    assert {(p.m, p.n, p.k, p.layout): p.layers for p in seen.products} == {
        (2, 4, 3, "rc"): ("up",),
        (2, 3, 4, "rr"): ("up backward",),
        (4, 3, 2, "cr"): ("up backward",),
    }


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_layer_is_counted_twice_under_its_own_name(reentrant, device):
    layers = OrderedDict(up=torch.nn.Linear(3, 4), down=torch.nn.Linear(4, 5))
    net = torch.nn.Sequential(layers).to(device)
    with gemmeter.capture() as seen:
        x = ones(2, 3, device=device, requires_grad=True)
        checkpoint(net, x, use_reentrant=reentrant).square().sum().backward()
    found = {(p.m, p.n, p.k): (p.count, p.layers) for p in seen.products}
    assert found[2, 4, 3] == (2, ("up", "up recomputed"))
    assert found[5, 4, 2] == (1, ("down backward",))


@pytest.mark.filterwarnings("ignore:Using `torch.compile")
@pytest.mark.slow
def test_a_compiled_module_keeps_its_layers_names():
    net = torch.compile(torch.nn.Sequential(OrderedDict(up=torch.nn.Linear(3, 4))))
    with gemmeter.capture() as seen:
        net(ones(2, 3))
    assert [p.layers for p in seen.products] == [("up",)]


def test_repeats_are_counted_and_the_heaviest_comes_first():
    with gemmeter.capture() as seen:
        ones(4, 4) @ ones(4, 4)
        for _ in range(9):
            ones(2, 2) @ ones(2, 2)
    assert [(p.m, p.count) for p in seen.products] == [(2, 9), (4, 1)]
    assert seen.flops == 9 * 16 + 128


def test_the_type_is_the_one_that_autocast_chose():
    with torch.autocast("cpu", torch.bfloat16):
        assert captured(lambda: ones(2, 3) @ ones(3, 4)) == {(2, 4, 3, 1, "rr", "bf16"): 1}


def test_int8_products_are_recorded():
    a, b = ones(32, 16, dtype=torch.int8), ones(16, 8, dtype=torch.int8)
    assert captured(lambda: torch._int_mm(a, b)) == {(32, 8, 16, 1, "rr", "int8"): 1}


@pytest.mark.skipif(torch.__version__ < "2.9", reason="no grouped product on a CPU")
def test_a_grouped_product_is_one_product_a_group():
    rows, weights = ones(48, 16, dtype=torch.bfloat16), ones(3, 16, 8, dtype=torch.bfloat16)
    ends = torch.tensor([16, 16, 48], dtype=torch.int32)
    assert captured(lambda: torch._grouped_mm(rows, weights, offs=ends)) == {
        (16, 8, 16, 1, "rr", "bf16"): 1,
        (32, 8, 16, 1, "rr", "bf16"): 1,
    }


def test_an_empty_product_is_no_work():
    assert captured(lambda: ones(0, 3) @ ones(3, 4)) == {}


@pytest.mark.parametrize(
    ("work", "name"),
    [
        (
            lambda: torch.nn.functional.scaled_dot_product_attention(*[ones(1, 2, 8, 8)] * 3),
            "fused attention",
        ),
        (lambda: torch.nn.Conv2d(1, 1, 3)(ones(1, 1, 8, 8)), "convolution"),
        (
            lambda: ones(2, 2, dtype=torch.int64) @ ones(2, 2, dtype=torch.int64),
            "int64 product",
        ),
        (lambda: torch.eye(2).to_sparse() @ ones(2, 2), "sparse or ragged product"),
        (lambda: torch.linalg.inv(torch.eye(2)), "factorisation or solve"),
    ],
)
def test_other_work_is_named_as_left_out(work, name):
    with gemmeter.capture() as seen:
        work()
    assert seen.products == []
    assert [(entry.work, entry.count) for entry in seen.left_out] == [(name, 1)]
    with pytest.raises(gemmeter.InputError, match=name):
        seen.profile()


def test_element_wise_work_is_not_mistaken_for_a_product():
    with gemmeter.capture() as seen:
        x = ones(1, 1, 4, 4).lgamma().cummax(0).values
        torch.linalg.vector_norm(torch.nn.functional.interpolate(x, size=8, mode="bilinear"))
    assert (seen.products, seen.left_out) == ([], [])


def test_products_inside_the_fused_encoder_layer_are_found():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 48, batch_first=True).eval()
    x = torch.randn(2, 5, 16)
    with torch.no_grad():
        expected = layer(x)
        with gemmeter.capture() as seen:
            torch.testing.assert_close(layer(x), expected)
    projections = 2 * 10 * 16 * (3 * 16 + 16 + 2 * 48)
    assert sum(p.flops * p.count for p in seen.products if p.batch == 1) == projections


def test_a_custom_operator_is_opened_or_else_named():
    @torch.library.custom_op("capture_test::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    @torch.library.custom_op("capture_test::outside", mutates_args=())
    def outside(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy() @ x.numpy())

    with gemmeter.capture() as seen:
        outside(square(ones(3, 3)))
    assert listed(seen) == {(3, 3, 3, 1, "rr", "fp32"): 1}
    assert [entry.operator for entry in seen.left_out] == ["capture_test::outside"]


def test_compiled_code_is_seen_and_still_compiles_afterwards():
    graphs = []
    compiled = torch.compile(
        lambda x: x @ x, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    assert captured(lambda: compiled(ones(3, 3))) == {(3, 3, 3, 1, "rr", "fp32"): 1}
    compiled(ones(3, 3))
    assert len(graphs) == 1


def test_captures_nest_and_end_with_their_block_even_on_an_error():
    with gemmeter.capture() as outer:
        with pytest.raises(RuntimeError), gemmeter.capture() as inner:
            ones(2, 2) @ ones(2, 2)
            torch.nn.Linear(3, 3)(ones(2, 2))
        ones(2, 2) @ ones(2, 2)
    ones(2, 2) @ ones(2, 2)
    assert [(p.count, p.layers) for p in inner.products + outer.products] == [(1, ()), (2, ())]
    assert not torch.nn.modules.module._global_forward_hooks


def test_another_threads_products_are_not_mixed_in():
    thread = threading.Thread(target=lambda: torch.nn.Linear(3, 3)(ones(3, 3)))
    assert captured(lambda: (thread.start(), thread.join())) == {}


def test_the_list_is_a_shapes_file(tmp_path):
    layer = type("=1+1", (torch.nn.Linear,), {})(3, 4)
    with gemmeter.capture() as seen:
        layer(ones(2, 3))
        layer(ones(2, 3))
    path = tmp_path / "shapes.csv"
    path.write_text(seen.to_csv())
    assert read_shapes_file(path).rows == [(2, 4, 3, 1, "rc", "fp32", 2)]
    assert ",=" not in seen.to_csv()


sizes = st.integers(1, 5)


@given(st.lists(sizes, max_size=2), sizes, sizes, sizes, st.booleans(), st.booleans())
def test_arithmetic_equals_pytorchs_count_and_results_are_unchanged(lead, m, n, k, stacked, flip):
    a = torch.randn(*lead, m, k, requires_grad=True)
    b = torch.randn(*(lead if stacked else ()), *((n, k) if flip else (k, n)), requires_grad=True)

    def gradients():
        return torch.autograd.grad((a @ (b.mT if flip else b)).square().sum(), (a, b))

    with FlopCounterMode(display=False) as counter:
        expected = gradients()
    with gemmeter.capture() as seen:
        torch.testing.assert_close(gradients(), expected, rtol=0, atol=0)
    assert seen.flops == counter.get_total_flops() > 0


@pytest.mark.gpu
def test_a_gpus_backward_thread_and_tf32_are_seen():
    layer = torch.nn.Linear(64, 32, device="cuda")
    x = ones(16, 64, device="cuda", requires_grad=True)
    assert {key[-1] for key in captured(lambda: layer(x))} == {"fp32"}
    torch.set_float32_matmul_precision("high")
    try:
        with gemmeter.capture() as seen:
            layer(x).sum().backward()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert {p.dtype for p in seen.products} == {"tf32"}
    assert sorted(p.layers for p in seen.products) == [("Linear",), *[("Linear backward",)] * 2]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_gemmeters_own_product_is_recorded_once(device):
    a, b = ones(2, 1024, 2048, device=device), ones(1024, 2048, device=device).T
    with gemmeter.capture() as seen:
        gemmeter.matmul(a, b)
    assert listed(seen) == {(2048, 1024, 2048, 1, "rc", "fp32"): 1}
    assert seen.left_out == []


def test_complex_products_are_counted_as_four_real_ones():
    z = ones(2, 3, dtype=torch.cfloat)
    with gemmeter.capture() as seen:
        z @ z.mH
    assert (listed(seen), seen.flops) == ({(2, 2, 3, 1, "rc", "complex64"): 1}, 8 * 12)


def test_a_column_major_result_is_the_transposed_product():
    a, b, c = ones(2, 3), ones(3, 4), ones(4, 2).T
    assert captured(lambda: torch.mm(a, b, out=c)) == {(4, 2, 3, 1, "cc", "fp32"): 1}


COMPOSITES = {
    "pinv": torch.linalg.pinv,
    "vecdot": lambda z: torch.linalg.vecdot(z, z),
    "hfft": lambda z: torch.fft.hfft(z, 4),
    "conjugates": lambda z: torch.addmm(z.conj(), z.mH, z.conj(), alpha=2, beta=0.5),
    "einsum": lambda z: torch.einsum("ij,kj->ik", z, z.conj()),
    "matrix_exp": torch.linalg.matrix_exp,
    "solve": lambda z: torch.linalg.solve(z.mH, z),
    "cov": torch.cov,
    "prod": lambda z: z.cumprod(0).prod(1),
    "convolution": lambda z: functional.conv1d(z[None], z[..., None].conj()),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("name", COMPOSITES)
def test_no_bit_of_a_result_or_a_gradient_changes(name, dtype):
    z = torch.randn(4, 4, dtype=dtype, generator=torch.Generator().manual_seed(0))

    def results(block):
        leaf = z.clone().requires_grad_()
        with block():
            gradient = torch.autograd.grad(COMPOSITES[name](leaf).abs().sum(), leaf)
            with torch.inference_mode():
                return gradient, COMPOSITES[name](z)

    torch.testing.assert_close(results(gemmeter.capture), results(nullcontext), rtol=0, atol=0)


def test_einsum_keeps_its_type_under_inference_mode_with_autocast():
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        expected = torch.einsum("ij,jk", ones(2, 3), ones(3, 4)).dtype
        with gemmeter.capture():
            assert torch.einsum("ij,jk", ones(2, 3), ones(3, 4)).dtype == expected


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("capture_is_outside", [False, True])
def test_capture_and_accelerate_work_inside_each_other(capture_is_outside, device):
    size = 2048 if device == "cuda" else 8
    a = torch.randn(size, size, device=device)
    with gemmeter.accelerate() as alone:
        expected = a @ a
    blocks = {"seen": gemmeter.capture(), "fast": gemmeter.accelerate()}
    with ExitStack() as stack:
        entered = {
            x: stack.enter_context(blocks[x]) for x in sorted(blocks, reverse=capture_is_outside)
        }
        assert torch.equal(a @ a, expected)
    assert listed(entered["seen"]) == {(size, size, size, 1, "rr", "fp32"): 1}
    assert entered["fast"].routed == alone.routed


@pytest.mark.slow
def test_captures_may_start_and_end_while_another_thread_multiplies():
    stop, results = threading.Event(), set()

    def multiply():
        while not stop.is_set():
            results.add(float((ones(2, 2) @ ones(2, 2)).sum()))

    with ThreadPoolExecutor(1) as pool:
        multiplying = pool.submit(multiply)
        try:
            found = [captured(lambda: ones(3, 3) @ ones(3, 3)) for _ in range(10)]
        finally:
            stop.set()
        multiplying.result()
    assert (found, results) == ([{(3, 3, 3, 1, "rr", "fp32"): 1}] * 10, {8})


def test_nothing_is_left_in_pytorch_once_no_other_thread_could_be_multiplying(monkeypatch):
    def has_step(others):
        monkeypatch.setattr("gemmeter.compat.modules_in_other_threads", lambda: others)
        captured(lambda: None)
        return torch._C._dispatch_has_kernel_for_dispatch_key("aten::mm", "BackendSelect")

    assert (has_step({"threading", "train"}), has_step({"threading", "tqdm.std"})) == (True, False)


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.Conv2d(4, 6, 3, stride=2, padding=1, dilation=2),
        torch.nn.ConvTranspose2d(4, 6, (3, 2), stride=2),
    ],
)
def test_a_convolutions_arithmetic_equals_pytorchs_count(layer):
    x = ones(2, 4, 9, 11, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        layer(x).sum().backward()
    with gemmeter.capture() as seen:
        layer(x).sum().backward()
    assert sum(entry.flops for entry in seen.left_out) == counter.get_total_flops()


def test_a_recurrent_layer_is_counted_whether_or_not_it_is_fused():
    with torch.no_grad(), gemmeter.capture() as seen:
        torch.nn.LSTM(8, 16, 2)(ones(5, 3, 8))
    flops = seen.flops + sum(entry.flops for entry in seen.left_out)
    assert flops == 2 * 15 * 4 * 16 * (8 + 16 + 16 + 16)


def test_printing_shows_the_share_and_then_the_table():
    with gemmeter.capture() as seen:
        assert str(seen) == "Captured code: no plain matrix product was made."
        torch.nn.Linear(3, 4)(ones(2, 3))
        torch.nn.Conv1d(3, 4, 1)(ones(1, 3, 6))
    lines = str(seen).splitlines()
    assert lines[1] == (
        "These products cover 25% of the matrix arithmetic that went through PyTorch's operators."
    )
    assert lines[2] == "Left out: convolution (1 call, 75% of the arithmetic)."
    assert lines[-1].split() == ["2x4x3", "rc", "fp32", "1", "100%", "Linear"]
