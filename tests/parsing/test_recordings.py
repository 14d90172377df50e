"""The files in recorded/ were made on an H100, by PyTorch 2.11's profiler and by cuBLASLt 13.

eager.json and pytorch.log are of the same program, whose products `PROGRAM` lists. The traces keep
only the events that bear on products. jax.log is of one product in each of two types.
"""

import gzip
import json
from pathlib import Path

import pytest
import torch
from fakes.cli import gemmeter as cli
from hypothesis import given
from hypothesis import strategies as st

import gemmeter
from gemmeter import InputError
from gemmeter.parsing.shapes import read_shapes_file

RECORDED = Path(__file__).with_name("recorded")
TRACE, LOG = RECORDED / "eager.json", RECORDED / "pytorch.log"
TRAINING = [(96, 160, 96, "rc"), (96, 48, 160, "rc"), (96, 160, 48, "rr"), (160, 96, 96, "cr")]
PROGRAM = {
    *((m, n, k, 1, layout, "fp32", 3) for m, n, k, layout in [*TRAINING, (48, 160, 96, "rr")]),
    *((m, n, k, 1, layout, "bf16", 1) for m, n, k, layout in [*TRAINING, (48, 160, 96, "cr")]),
    (40, 72, 56, 6, "rc", "fp16", 1),
    (10, 30, 20, 3, "cr", "fp32", 1),
    (33, 17, 65, 1, "rr", "fp64", 1),
    (50, 90, 70, 1, "cc", "fp32", 1),
    (64, 32, 128, 1, "rc", "int8", 1),
    (64, 48, 96, 1, "rc", "fp8", 1),
    (24, 40, 32, 1, "rr", "fp16-fp32", 1),
    (128, 192, 256, 1, "rr", "tf32", 1),
    (20, 44, 30, 1, "rr", "complex64", 1),
    (50, 1, 60, 1, "rr", "fp32", 1),
}


def rows(path):
    return {row[:7] for row in read_shapes_file(path).rows}


def notes(path):
    return " ".join(read_shapes_file(path).remarks)


@pytest.fixture
def written(tmp_path):
    def write(content):
        path = tmp_path / "recording"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize("saved", [bytes, gzip.compress, lambda text: b"\xef\xbb\xbf" + text])
@pytest.mark.parametrize("path", [TRACE, LOG])
def test_a_programs_products_are_read_with_their_types_layouts_and_counts(path, saved, written):
    assert rows(written(saved(path.read_bytes()))) == PROGRAM


def test_other_work_is_named_once_with_its_share():
    assert "Left out: fused attention (1 call, 3.5% of the arithmetic" in notes(TRACE)
    assert "Left out: convolution (1 call, 1.1% of the arithmetic)" in notes(TRACE)
    assert "5 calls with a bias" in notes(TRACE) and "5 calls with a bias" in notes(LOG)


def test_compiled_code_is_read_and_its_element_wise_kernels_are_no_products():
    found = read_shapes_file(RECORDED / "compiled.json")
    assert {(row.m, row.n, row.k, row.layout, row.times) for row in found.rows} == {
        (64, 160, 96, "rc", 1),
        (64, 48, 160, "rc", 1),
        (64, 160, 48, "rr", 1),
        (48, 160, 64, "cr", 1),
        (160, 96, 64, "cr", 1),
    }
    assert found.remarks[0] == "These products cover all of the matrix arithmetic."


def test_kernels_that_no_known_operator_launched_are_named(written):
    trace = json.loads(TRACE.read_text())
    kernel = {"ph": "X", "cat": "kernel", "name": "nvjet_tst_64x8", "args": {"External id": 10**6}}
    template = {"ph": "X", "cat": "cpu_op", "name": "triton_tem_fused_mm_0", "ts": 0, "dur": 1}
    trace["traceEvents"] += [kernel, kernel, template]
    said = notes(written(json.dumps(trace)))
    assert "unknown share" in said and "(2 calls of nvjet_tst_64x8)" in said
    assert "compiled kernel (1 call of triton_tem_fused_mm_0)" in said


@pytest.mark.parametrize(
    ("kernel", "launcher", "may_multiply"),
    [
        ("_fwd_kernel", "MyFunction", True),
        ("void (anonymous namespace)::softmax_warp_forward<float>", "aten::_softmax", False),
        ("void at::native::vectorized_elementwise_kernel<4>", "cudaGraphLaunch", False),
    ],
)
def test_a_kernel_of_the_users_own_may_multiply_whatever_its_name(
    kernel, launcher, may_multiply, written
):
    trace = json.loads(TRACE.read_text())
    event = {"ph": "X", "ts": 0, "dur": 1, "args": {"External id": 10**9}}
    trace["traceEvents"] += [
        event | {"cat": "cpu_op", "name": launcher},
        event | {"cat": "kernel", "name": kernel},
    ]
    assert ("an unknown share" in notes(written(json.dumps(trace)))) == may_multiply


@given(st.randoms())
def test_the_order_of_events_does_not_matter(tmp_path_factory, random):
    events = json.loads(TRACE.read_text())["traceEvents"]
    path = tmp_path_factory.mktemp("trace") / "bare.json"
    path.write_text(json.dumps(sorted(events, key=lambda _: random.random())))
    assert rows(path) == PROGRAM


def work():
    a, b = torch.ones(5, 8, 16, requires_grad=True), torch.ones(5, 16, 32)
    with torch.autocast("cpu", torch.bfloat16):
        torch.mm(a[0], b[0]), torch.bmm(a, b)
    torch.vmap(torch.mm)(a, b).sum().backward()
    torch.bmm(torch.ones(2, 40, 90).double()[..., ::3], torch.ones(2, 30, 50).double())
    torch.addbmm(torch.ones(8, 32), a, b), a[0] @ b[0, :, 0], torch.linalg.pinv(b[0])
    torch.mm(b[0], b[1].T[:, :4], out=torch.ones(4, 16).T)
    torch.nn.functional.conv2d(torch.ones(1, 2, 9, 9), torch.ones(3, 2, 3, 3), stride=2)
    torch.eye(3).to_sparse() @ torch.ones(3, 3)


def traced(program, path, **options):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options) as run:
        program()
    run.export_chrome_trace(str(path))
    return path


@pytest.mark.slow
def test_a_fresh_trace_agrees_with_a_capture(tmp_path):
    path = traced(work, tmp_path / "trace.json.gz", record_shapes=True)
    with gemmeter.capture() as seen:
        work()
    listed = json.loads(cli("model", path, "--list", "--json").out)
    assert listed["products"] == [each.model_dump() | {"layers": []} for each in seen.products]
    assert [(each["work"], each["count"], each["flops"]) for each in listed["left_out"]] == [
        (each.work, each.count, each.flops) for each in seen.left_out
    ]


@pytest.mark.slow
def test_what_the_compiler_traces_is_not_counted(tmp_path):
    square = torch.compile(lambda x: x @ x, backend="aot_eager")
    path = traced(lambda: square(torch.ones(7, 7)), tmp_path / "trace.json", record_shapes=True)
    assert rows(path) == {(7, 7, 7, 1, "rr", "fp32", 1)}


@pytest.mark.slow
def test_a_trace_without_shapes_says_how_to_record_one(tmp_path):
    code, _, err = cli("run", "--shapes-file", traced(work, tmp_path / "trace.json"))
    assert (code, "record_shapes=True" in err) == (2, True)


def test_a_higher_log_level_counts_each_call_once():
    assert rows(RECORDED / "level5.log") == {
        (96, 160, 96, 1, "rc", "fp32", 1),
        (96, 48, 160, 1, "rc", "fp32", 1),
    }


def test_an_autotuners_trials_are_not_counted_but_alternating_algorithms_are(written):
    path = RECORDED / "jax.log"
    assert rows(path) == {(128, 64, 256, 1, "rr", dtype, 1) for dtype in ("tf32", "bf16")}
    assert "Not counted: 20 calls" in notes(path)
    line = LOG.read_text().splitlines(keepends=True)[0]
    turns = "".join(line.replace("algoId=10", f"algoId={turn % 3}") for turn in range(9))
    assert rows(written(turns)) == {(96, 160, 96, 1, "rc", "fp32", 9)}


def test_a_log_may_hold_other_output_row_major_matrices_and_a_cut_line(written):
    line = LOG.read_text().splitlines()[-1].partition(" A=")[0] + (
        " Adesc=[type=R_16F rows=2 cols=3 ld=3 order=ORDER_ROW]"
        " Bdesc=[type=R_16F rows=4 cols=3 ld=3 order=ORDER_ROW]"
        " Ddesc=[type=R_16F rows=2 cols=4 ld=4 order=ORDER_ROW]"
        " computeDesc=[computeType=COMPUTE_16F transb=OP_T] beta=0"
    )
    path = written(
        f"Epoch 1\r\nloss 0.5 {line}{line}\r\n{line.replace('R_16F', 'R_4F')}\n{line[:99]}"
    )
    assert rows(path) == {(2, 4, 3, 1, "rc", "fp16", 2)}
    for words in ("cut short (1 call)", "R_4F product (1 call", "arithmetic in COMPUTE_16F"):
        assert words in notes(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TRACE.read_bytes()[:9000], "cut short"),
        (gzip.compress(LOG.read_bytes())[:500], "cannot read"),
        ('{"traceEvents": []}', "with the CPU among its activities"),
        ('{"traceEvents": [{"ph": "X", "name": "aten::mm"}]}', "not as PyTorch writes"),
        ("[2027-01-04 15:29:25][cublasLt][1][Info][cublasLtCtxInit] ", "CUBLASLT_LOG_LEVEL=2"),
        ("I! cuBLAS (v13.0) function cublasCreate_v2", "not cuBLASLt's"),
    ],
    ids=range(6),
)
def test_a_bad_recording_is_refused_with_its_cause(content, cause, written):
    with pytest.raises(InputError, match=cause):
        read_shapes_file(written(content))
