import linecache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmeter.kernels.user import loader
from gemmeter.kernels.user.cuda import impossible_launch
from gemmeter.kernels.user.cuda_source import declared_kernel
from gemmeter.kernels.user.errors import KernelError
from gemmeter.kernels.user.nvrtc import compile_file
from gemmeter.kernels.user.pickling import load_function
from gemmeter.kernels.user.source import declared_limits, limits_in_python, locate
from gemmeter.records.check import Limits
from gemmeter.records.errors import InputError

EXAMPLES = Path(__file__).parents[3] / "examples"
NAIVE = (EXAMPLES / "naive.cu").read_text()
HOPPER = (9, 0)


@pytest.fixture
def saved(tmp_path):
    def save(name, text, **how):
        (tmp_path / name).write_text(text, **how)
        return str(tmp_path / name)

    return save


@pytest.fixture
def nvrtc():
    pytest.importorskip("cuda.core")


@pytest.mark.parametrize(
    "comment",
    [
        "# gemmeter: dtypes=fp16,bf16 multiple_of=16 square",
        "#GEMMETER: DTYPES = FP16, BF16; multiple-of = 16x16x16; square=true",
        '# gemmeter: dtypes=["fp16", "bf16"], multiple_of=(16, 16, 16), square',
        "# gemmeter: square\n# gemmeter: multiple_of=16\n# gemmeter: dtypes=fp16,bf16",
    ],
)
def test_limits_are_read_however_they_are_typed(comment, saved):
    source = f"{comment}\ndef f(a, b): ...\n"
    file = saved("k.py", source, encoding="utf-8-sig", newline="\r\n")
    expected = Limits(dtypes=("fp16", "bf16"), multiple_of=(16, 16, 16), square=True)
    assert declared_limits(f"{file}:f") == expected


def test_a_comment_belongs_to_its_function_and_text_is_no_comment():
    source = '''# gemmeter: max_size=512

# gemmeter: square
@decorated
def f(a, b):
    """# gemmeter: multiple_of=8"""

def g(a, b):
    pass  # gemmeter: max_size=64
'''
    assert limits_in_python(source, "f", "k.py") == Limits(square=True, max_size=512)
    assert limits_in_python(source, "g", "k.py") == Limits(max_size=64)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("multiples=16", "no limit named 'multiples'"),
        ("multiple_of=0", "whole number above 0"),
        ("multiple_of", "whole number above 0"),
        ("max_size", "max_size"),
        ("multiple_of=16x16", "three as MxNxK"),
        ("dtypes=half", "'fp16'"),
        ("layouts=", "at least one"),
    ],
)
def test_a_bad_limit_is_refused_with_its_line(setting, cause):
    with pytest.raises(InputError, match=rf"k\.py:2: .*{cause}"):
        limits_in_python(f"\n# gemmeter: {setting}\n", "f", "k.py")


WORDS = [*Limits.model_fields, "=", "=", ",", " ", "x", "16", "-1", "fp16", "rc", "é", "("]


@given(st.lists(st.sampled_from(WORDS), max_size=8).map("".join))
def test_any_comment_gives_limits_or_a_message(text):
    try:
        limits = limits_in_python(f"# gemmeter: {text}\n", "f", "k.py")
    except InputError as error:
        assert str(error).startswith("k.py:1: ")
    else:
        assert min(limits.steps) > 0 and limits.layouts


@pytest.mark.parametrize(
    ("pointers", "dtype"),
    [
        ("const float* __restrict__ a, float const *b, float*c", "fp32"),
        ("const __half* a, const half* b, float* c", "fp16-fp32"),
        ("__nv_bfloat16* a, __nv_bfloat16* b, __nv_bfloat16* c", "bf16"),
        ("const signed char* a, const int8_t* b, int* c", "int8"),
    ],
)
def test_a_cuda_kernels_type_comes_from_its_pointers(pointers, dtype, saved):
    source = f"__global__ void __launch_bounds__(256)\nmatmul({pointers}, int m, int n, int k) {{}}"
    assert declared_limits(saved("k.cu", source)).dtypes == (dtype,)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (NAIVE.replace("__global__", "__device__"), "has no kernel"),
        (NAIVE.replace("int k) {\n  //", "int k, float gamma) {\n  //"), "must take the arguments"),
        (NAIVE.replace("float* c", "double* c"), "none of"),
        (NAIVE.replace("float*", "T*"), "cannot tell the type"),
        (f"// gemmeter: dtypes=fp16\n{NAIVE}", "those of fp32 or tf32"),
    ],
)
def test_a_cuda_file_outside_the_convention_is_refused_unrun(source, cause, saved):
    with pytest.raises(InputError, match=cause):
        declared_limits(saved("k.cu", source))


def test_a_name_without_a_function_suggests_one(saved):
    with pytest.raises(InputError, match=r"as in .*k\.py:mine$"):
        locate(saved("k.py", "def mine(a, b): ...\ndef _helper(): ...\n"))
    with pytest.raises(InputError, match=r"as in .*m\.py:matmul$"):
        locate(saved("m.py", "def matmul(a, b): ...\ndef main(): ...\n"))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("absent", "Its functions: one"),
        ("one", r"takes \(a\), and that is too few"),
        ("SIZE", "not int"),
    ],
)
def test_what_is_no_kernel_is_refused(function, cause, saved):
    with pytest.raises(InputError, match=cause):
        loader.load(saved("k.py", "SIZE = 3\ndef one(a): ...\n") + f":{function}")


def test_a_file_imports_its_neighbours_and_their_errors_keep_their_own_line(saved):
    helper = saved("neighbour_of_k.py", "\n\n1 / 0\n")
    with pytest.raises(KernelError) as raised:
        loader.load(saved("k.py", "import neighbour_of_k\n") + ":f")
    assert str(raised.value) == f"{helper}:3: ZeroDivisionError: division by zero"


def test_a_syntax_error_is_a_compile_error(saved):
    with pytest.raises(KernelError) as raised:
        loader.load(saved("k.py", "\ndef f(a, b)\n") + ":f")
    assert (raised.value.line, raised.value.compiling) == (2, True)


@pytest.mark.parametrize("example", ["naive.cu", "tiled.cu", "wmma.cu", "sgemm.cu"])
@pytest.mark.parametrize("capability", [(8, 7), HOPPER])
def test_each_cuda_example_compiles(example, capability, nvrtc):
    file = str(EXAMPLES / example)
    assert compile_file(file, capability).code.startswith(b"\x7fELF")


def test_the_usual_includes_and_a_header_beside_the_file_are_found(saved, nvrtc):
    saved("sizes.h", "constexpr uint32_t WIDTH = 4;\n")
    headers = ("<cuda_runtime.h>", "<cstdint>", "<stdio.h>", "<cmath>", '"sizes.h"')
    source = "".join(f"#include {header}\n" for header in headers) + NAIVE
    assert compile_file(saved("k.cu", source), HOPPER).code


TEMPLATE = """
#include <algorithm>
#include <cublas_v2.h>
constexpr int ROWS = 8;
template <const int ROWS, int COLUMNS, int STEP = 1>
__global__ void __launch_bounds__((ROWS * COLUMNS) / (STEP * STEP), 1)
    sgemm(int M, int N, int K, const float* A, const float* B, float* C) {
  const uint place = threadIdx.x;
  C[place] = A[place] * B[place];
}
__device__ dim3 matmul_block() { return dim3(ROWS * COLUMNS); }
__device__ dim3 matmul_grid(int m, int n, int k) { return dim3(1); }
"""


def test_a_template_takes_the_files_constants_and_params(saved, nvrtc):
    file = saved("k.cu", TEMPLATE)
    code = compile_file(file, HOPPER, (("COLUMNS", "4"),))
    assert b"sgemmILi8ELi4ELi1EE" in code.symbol_mapping[declared_kernel(Path(file)).name]
    with pytest.raises(InputError, match="constant or type under each parameter"):
        compile_file(saved("bare.cu", TEMPLATE.replace("ROWS * COLUMNS);", "32);")), HOPPER)


def test_host_code_can_stay_in_the_file_behind_a_guard(saved, nvrtc):
    host = "#ifndef __CUDACC_RTC__\n#include <iostream>\nint main() {}\n#endif\n"
    source = NAIVE.replace("__global__", 'extern "C" __global__') + host
    assert compile_file(saved("k.cu", source), HOPPER).code


def test_a_compile_error_has_the_authors_file_and_line(saved, nvrtc):
    file = saved("my kernel (2).cu", NAIVE.replace("float sum = 0;", "float sum = zero;"))
    with pytest.raises(KernelError, match='identifier "zero" is undefined') as raised:
        compile_file(file, HOPPER)
    error = raised.value
    assert (error.file, error.compiling) == (file, True)
    assert "float sum = 0" in NAIVE.splitlines()[error.line - 1]


def test_too_much_shared_memory_is_the_kernels_fault(saved, nvrtc):
    hoard = "__shared__ volatile float pile[99999]; pile[row] = 1; float sum = pile[column];"
    with pytest.raises(KernelError, match="too much shared data"):
        compile_file(saved("k.cu", NAIVE.replace("float sum = 0;", hoard)), HOPPER)


def test_a_missing_grid_or_an_unknown_gpu_is_not(saved, nvrtc):
    with pytest.raises(InputError, match="A CUDA file defines"):
        compile_file(saved("k.cu", NAIVE.replace("matmul_grid", "grid")), HOPPER)
    with pytest.raises(InputError, match="NVRTC cannot compile for sm_10"):
        compile_file(str(EXAMPLES / "naive.cu"), (1, 0))


def test_a_launch_that_no_gpu_takes_is_explained():
    assert impossible_launch((4, 4, 1), (32, 32, 1)) is None
    assert "1 to 1024 threads" in impossible_launch((4, 4, 1), (64, 32, 1))
    assert "round its divisions up" in impossible_launch((0, 1, 1), (32, 1, 1))
    assert "at most" in impossible_launch((1, 65536, 1), (32, 1, 1))


@pytest.mark.slow
def test_a_triton_kernel_from_a_notebook_is_sent_with_its_source(monkeypatch):
    triton = pytest.importorskip("triton")
    cell = """@triton.jit(debug=True)
def kernel(c):
    pass
def matmul(a, b):
    return kernel
"""
    monkeypatch.setitem(linecache.cache, "<cell 1>", (0, None, cell.splitlines(True), "<cell 1>"))
    notebook = {"__name__": "__main__", "triton": triton}
    exec(compile(cell, "<cell 1>", "exec"), notebook)
    pickled = loader.UserKernel.of(notebook["matmul"]).origin
    del linecache.cache["<cell 1>"]
    received = load_function(pickled, "matmul")(None, None)
    assert received is not notebook["kernel"]
    assert (received.src, received.debug) == (notebook["kernel"].src, True)
