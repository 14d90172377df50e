"""`accelerate` on the CPU's dispatch key, with a stand-in for the GPU kernels' plans."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
from fakes.triton_hosts import H100

import gemmeter
from gemmeter.dropin import accelerate, product
from gemmeter.dropin.dispatch import Declined, Route
from gemmeter.dropin.folding import result_shape
from gemmeter.kernels.gpu.views import relation_of


class ExactPlan:
    """It sums in FP64, which no replaced kernel takes."""

    scratch_bytes = 0
    error = None

    def __init__(self, *_):
        pass

    def __call__(self, a, b, c, fusion=None):
        if self.error:
            raise self.error
        total = a.double() @ b.double()
        if fusion:
            total *= fusion.alpha
            c.fill_(torch.nan)  # The repair reads the addend after C has been written.
            if fusion.addend is not None:
                total += fusion.beta * fusion.addend
        c.copy_(total)


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    def choose(a, b, fusion):
        shape = result_shape(a, b)
        if shape is None or not a.dtype == b.dtype == torch.float32:
            return Declined.TYPE
        return Route(ExactPlan, H100, shape, a.dtype, False, relation_of(a, b, fusion), {})

    monkeypatch.setattr(accelerate, "_DISPATCH_KEY", "CPU")
    monkeypatch.setattr(accelerate, "LEAST_WORK", 1)
    monkeypatch.setattr(product, "choose", choose)
    torch.manual_seed(0)


A, B, C = torch.randn(5, 7), torch.randn(7, 6), torch.randn(5, 6)
STACKS = A.repeat(2, 1, 1), B.repeat(2, 1, 1)
PROGRAMS = {
    "mm": lambda: A @ B,
    "linear": lambda: torch.nn.functional.linear(A, B.T, C[0]),
    "einsum": lambda: torch.einsum("bij,bjk->bik", *STACKS),
    "factors": lambda: torch.addmm(C[:, :1], A, B, beta=0.5, alpha=-2),
    "NaN times zero": lambda: torch.addmm(C * torch.nan, A, B, beta=0, alpha=3),
    "in place": lambda: C.clone().addmm_(A, B, beta=2),
    "stack in place": lambda: C.repeat(2, 1, 1).baddbmm_(*STACKS),
    "empty out": lambda: torch.mm(A, B, out=torch.empty(0)),
    "column-major out": lambda: torch.mm(A, B, out=torch.empty(6, 5).T),
    "out with padded rows": lambda: torch.addmm(C, A, B, out=torch.empty(5, 9)[:, :6]),
    "inside an operator": lambda: torch.cdist(A, B.T, compute_mode="use_mm_for_euclid_dist"),
    "another thread": lambda: ThreadPoolExecutor(1).submit(torch.mm, A, B).result(),
}


@pytest.mark.parametrize("grad", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_form_of_product_is_routed_and_right(name, grad):
    with grad(), gemmeter.accelerate() as block:
        inside = PROGRAMS[name]()
    expected = PROGRAMS[name]()
    torch.testing.assert_close(inside, expected, check_stride=True)
    assert block.routed == 1


@pytest.mark.parametrize(
    "program",
    [
        lambda: torch.mm(A, A),
        lambda: torch.mm(A, B.double()),
        lambda: torch.mm(STACKS[0], B),
        lambda: torch.bmm(STACKS[0], B[None]),
        lambda: torch.addmm(A, A, B),
        lambda: torch.addmm(A, A, B, beta=0),
        lambda: torch.addmm(C.double(), A, B),
        lambda: C[:1].clone().addmm_(A, B),
        lambda: torch.mm(A, B, out=C.double()),
    ],
)
def test_errors_are_pytorchs_own(program):
    with pytest.raises(RuntimeError) as outside:
        program()
    with pytest.raises(RuntimeError) as inside, gemmeter.accelerate():
        program()
    assert str(inside.value) == str(outside.value)


@pytest.mark.parametrize(("first_row", "routed"), [(0, 0), (5, 0), (6, 1), (12, 1)])
def test_out_may_share_an_allocation_with_an_operand_but_not_memory(first_row, routed):
    rows = torch.randn(18, 6)
    a, expected = rows[:6], rows[:6] @ rows[:6]
    with gemmeter.accelerate() as block:
        inside = torch.mm(a, a, out=rows[first_row : first_row + 6])
    assert block.routed == routed
    assert not routed or torch.allclose(inside, expected, atol=1e-5)


def test_gradients_are_routed():
    a, b = A.clone().requires_grad_(), B.clone().requires_grad_()
    with gemmeter.accelerate() as block:
        (a @ b).backward(C)
    torch.testing.assert_close((a.grad, b.grad), (C @ B.T, A.T @ C))
    assert block.routed == 3


def test_blocks_nest_decorate_and_leave_nothing_behind():
    table = torch._C._dispatch_dump_table("aten::mm")
    with gemmeter.accelerate() as outer:
        (inner := gemmeter.accelerate())(PROGRAMS["mm"])()
        with pytest.raises(KeyError), gemmeter.accelerate():
            raise KeyError
        A @ B
    A @ B
    assert (outer.routed, inner.routed) == (2, 1)
    assert torch._C._dispatch_dump_table("aten::mm") == table


@pytest.mark.parametrize(
    "program", [torch.linalg.pinv, lambda z: torch.linalg.vecdot(z, z), lambda z: z.mH @ z]
)
def test_complex_values_keep_their_bits(program):
    z = torch.randn(4, 4, dtype=torch.complex64)
    with torch.inference_mode():
        with gemmeter.accelerate():
            inside = program(z)
        assert torch.equal(inside, program(z))


def test_autocast_gives_the_types_that_it_did():
    with torch.inference_mode(), torch.autocast("cpu"):
        with gemmeter.accelerate():
            inside = PROGRAMS["einsum"]()
        torch.testing.assert_close(inside, PROGRAMS["einsum"](), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("error", "reason"),
    [(torch.OutOfMemoryError(), Declined.NO_MEMORY), (OSError("no ptxas"), Declined.BROKEN)],
)
def test_a_kernel_that_cannot_run_leaves_the_product_to_pytorch(error, reason, monkeypatch):
    monkeypatch.setattr(ExactPlan, "error", error)
    with gemmeter.accelerate() as block:
        inside = PROGRAMS["in place"]()
    assert torch.equal(inside, PROGRAMS["in place"]())
    assert [each.declined for each in block.seen] == [reason]


@pytest.mark.slow
def test_compiled_code_is_routed_and_control_flow_works():
    graphs, x = [], torch.ones(3)
    compiled = torch.compile(
        lambda a: 2 * (a @ B),
        backend=lambda graph, _: graphs.append(graph) or graph,
        fullgraph=True,
    )
    with gemmeter.accelerate() as block:
        inside = compiled(A)
        assert torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,)).sum() == 6
    torch.testing.assert_close(inside, 2 * (A @ B))
    assert (len(graphs), block.routed) == (1, 1)


@pytest.mark.slow
def test_a_block_may_end_while_other_threads_multiply():
    ended = Event()

    def multiply():
        while not ended.is_set():
            torch.testing.assert_close(A.double() @ B.double(), (A @ B).double(), atol=1e-5, rtol=0)

    with ThreadPoolExecutor(3) as pool:
        threads = [pool.submit(multiply) for _ in range(3)]
        for _ in range(200):
            with gemmeter.accelerate():
                ended.wait(0.0005)
        ended.set()
    assert [thread.exception() for thread in threads] == [None] * 3
