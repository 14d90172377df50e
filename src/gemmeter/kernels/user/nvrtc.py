"""Compiles a user's CUDA file with NVRTC, which needs neither a GPU nor a CUDA toolkit."""

import re
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gemmeter.kernels.user.cuda_source import CUDA_SIGNATURE, declared_kernel, with_constants
from gemmeter.kernels.user.errors import KernelError, authors_line
from gemmeter.kernels.user.source import read_source
from gemmeter.records.errors import InputError

# This is appended to the user's file. The launch is worked out in C++, so that it can use
# the kernel's own constants.
_FOOTER = """
#line 1 "<convention>"
template <class = void> __device__ int matmul_shared_bytes() { return 0; }

// A slot gets a number's size and its bytes in the argument's own type, or a pointer's entry size.
template <class T> __device__ void gemmeter_put(long long* slot, double value, T*) {
  T typed = T(value);
  slot[0] = sizeof(T);
  memcpy(slot + 1, &typed, sizeof(T));
}
template <class T> __device__ void gemmeter_put(long long* slot, double, T**) {
  slot[0] = sizeof(T);
}
template <class... T>
__device__ void gemmeter_put_all(long long* slots, const double* values, void (*)(T...)) {
  int place = 0;
  ((gemmeter_put(slots + 2 * place, values[place], (T*)nullptr), ++place), ...);
}

extern "C" __global__ void gemmeter_launch(long long* launch, double* values, int m, int n, int k) {
  dim3 grid = matmul_grid(m, n, k);
  dim3 block = matmul_block();
  launch[0] = grid.x, launch[1] = grid.y, launch[2] = grid.z;
  launch[3] = block.x, launch[4] = block.y, launch[5] = block.z;
  launch[6] = matmul_shared_bytes();
  gemmeter_put_all(launch + 7, values, decltype(&KERNEL)(nullptr));
}
"""
_CONVENTION = (
    f"A CUDA file defines `{CUDA_SIGNATURE}`, `__device__ dim3 matmul_block()` "
    "and `__device__ dim3 matmul_grid(int m, int n, int k)`. For a template, it also defines a "
    "constant or type under each parameter's name"
)

# NVRTC has none of the host's headers. Of those, device code needs only the integer types:
# printf, assert and the mathematical functions are built in.
_HOST_HEADER = re.compile(r"#[ \t]*include[ \t]*<(\w+(?:\.h)?)>")
_C_HEADERS = ("assert", "math", "stddef", "stdint", "stdio", "stdlib")
_INTEGERS = "".join(
    f"typedef signed {name} int{bits}_t; typedef unsigned {name} uint{bits}_t;\n"
    for bits, name in ((8, "char"), (16, "short"), (32, "int"), (64, "long long"))
)
_C_LIBRARY = f"""#pragma once
{_INTEGERS}typedef unsigned long long uintptr_t; typedef unsigned uint;
namespace std {{ {_INTEGERS} using ::size_t; }}
"""
_ERROR = re.compile(r"^(.+?)\((\d+)\): (?:catastrophic )?error(?: #\S+)?: (.*)$", re.M)


@cache
def compile_file(
    file: str, capability: tuple[int, int], constants: tuple[tuple[str, str], ...] = ()
) -> Any:
    """Return a cuda.core ObjectCode that holds the kernel and `gemmeter_launch`."""
    try:
        from cuda.core import Program, ProgramOptions
        from cuda.pathfinder import load_nvidia_dynamic_lib

        load_nvidia_dynamic_lib("nvrtc")
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"compiling {file} needs a CUDA build of PyTorch and, in gemmeter's checkout, "
            f"`pip install '.[cuda]'`, or '.[cuda12]' beside a PyTorch for CUDA 12 ({error})"
        ) from error

    kernel = declared_kernel(Path(file)).name
    source = with_constants(read_source(Path(file)), dict(constants), file)
    source += f"\n{_FOOTER.replace('KERNEL', kernel)}"
    major, minor = capability
    with tempfile.TemporaryDirectory() as c_library:
        usual = (name for header in _C_HEADERS for name in (f"{header}.h", f"c{header}"))
        for name in (*usual, *_HOST_HEADER.findall(source)):
            Path(c_library, name).write_text(_C_LIBRARY)
        options = ProgramOptions(
            name=file,
            # The suffix unlocks the instructions of this GPU alone, such as wgmma.
            arch=f"sm_{major}{minor}{'a' if major >= 9 else ''}",
            std="c++17",
            lineinfo=True,  # This lets compute-sanitizer and profilers name the lines.
            include_path=[str(Path(file).resolve().parent), *_cuda_headers(), c_library],
            device_as_default_execution_space=True,
        )
        try:
            return Program(source, "c++", options).compile("cubin", name_expressions=(kernel,))
        except Exception as error:  # cuda.core does not export the class of its errors.
            if "NVRTC_ERROR_COMPILATION" not in str(error):  # NVRTC may be too old for the GPU.
                raise InputError(f"NVRTC cannot compile for {options.arch}: {error}") from error
            raise _error_from_log(str(error), file) from error


def _cuda_headers() -> list[str]:
    """Find CUDA's headers in PyTorch's wheels, and in Triton's, which has the rest of mma.h."""
    from cuda.pathfinder import find_nvidia_header_directory

    triton = find_spec("triton")
    folders = [
        find_nvidia_header_directory("cudart"),
        triton and triton.origin and str(Path(triton.origin).parent / "backends/nvidia/include"),
        find_nvidia_header_directory("cccl"),
    ]
    return [folder for folder in folders if folder]


def _error_from_log(log: str, file: str) -> Exception:
    first = _ERROR.search(log)
    if not first:
        # The assembler's errors, such as too much shared memory, have no line.
        return KernelError(log.partition("log:")[2].strip() or log, file, compiling=True)
    if first[1] == "<convention>":
        return InputError(f"{file}: {first[3]}. {_CONVENTION}")
    quoted = log[first.end() :].strip("\n").partition("\n\n")[0]
    others = len(_ERROR.findall(log)) - 1
    message = f"{first[3]}\n{quoted}" + (f"\n(and {others} more)" if others else "")
    return KernelError(message, *authors_line([(first[1], int(first[2]))], file), compiling=True)
