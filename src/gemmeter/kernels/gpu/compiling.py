"""Compile a kernel once for all sizes.

Triton's own call compiles anew whenever a size starts or stops being 1 or a multiple of 16. Here
only types, the alignment of pointers and the constants are compiled in.
"""

import re
from ctypes import c_void_p
from dataclasses import dataclass
from functools import cache
from textwrap import shorten
from typing import Any, NamedTuple

import torch

from gemmeter import compat
from gemmeter.devices.architecture import sm_name
from gemmeter.devices.toolchain import CompileError, provide_ptxas, triton_version
from gemmeter.kernels.gpu import driver
from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.views import VECTOR_BYTES, Buffer, Scalar

_LONGEST_CAUSE = 200
_PARAMETER = re.compile(r"\.param (?:\.align \d+ )?\.[a-z](\d+)[^\[,\n]*(?:\[(\d+)\])?")


class Descriptor(NamedTuple):
    """A kernel argument that becomes a TMA descriptor of a buffer."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    triton_type: str
    rounds_to_tf32: bool


class Binary(NamedTuple):
    """A compiled kernel, with what the driver must know to start it."""

    name: str
    cubin: bytes
    threads: int
    shared_bytes: int
    parameter_bytes: list[int]
    descriptors: list[dict[str, Any]]
    """Each descriptor's box and swizzle, as the compiler chose them."""


@dataclass(frozen=True)
class CompileKey:
    """A key holds all that a compiled kernel depends on. Calling it compiles, in any thread."""

    kernel: Any
    gpu: Gpu
    types: tuple[Any, ...]
    aligned: tuple[int, ...]
    constants: tuple[Any, ...]
    options: tuple[tuple[str, int | None], ...]

    def __post_init__(self) -> None:
        compat.make_triton_parse_in_turns()
        # A new profile chooses other tiles, and changes no kernel.
        object.__setattr__(self, "gpu", self.gpu._replace(profile=None))

    def __call__(self) -> Binary:
        if isinstance(outcome := _binary_or_cause(self), str):
            raise CompileError(outcome)
        return outcome


def type_of(argument: Any) -> Any:
    match argument:
        case Descriptor():
            return argument.triton_type
        case Buffer():
            return _pointer_type(argument.dtype)
        case Scalar():
            return _pointer_type(argument.dtype).removeprefix("*")
        case tuple():
            return type(argument)(*map(type_of, argument))
        case float():
            return "fp32"
    return "i32" if -(2**31) <= argument < 2**31 else "i64"


@cache
def _pointer_type(dtype: torch.dtype) -> str:
    return str(compat.triton_type_of(torch.empty(0, dtype=dtype, device="meta")))


def compile_kernel(key: CompileKey) -> Any:
    """Return Triton's compiled kernel, which is not loaded, so this needs no GPU."""
    names, types, constants = key.kernel.arg_names, key.types, key.constants
    major, minor = key.gpu.card
    provide_ptxas(key.gpu.card)
    return compat.compile_triton(
        key.kernel,
        dict(zip(names, types + ("constexpr",) * len(constants), strict=True)),
        dict(zip(names[len(types) :], constants, strict=True)),
        {(place,): [["tt.divisibility", VECTOR_BYTES]] for place in key.aligned},
        10 * major + minor,
        # The code is made for the card, from the instructions of the architecture that it runs as.
        {**dict(key.options), "enable_fp_fusion": True, "arch": sm_name(key.gpu.capability)},
    )


@cache
def _binary_or_cause(key: CompileKey) -> Binary | str:
    """A failure is remembered too, so that the compiler does not print its dump again."""
    try:
        return _binary(key)
    except CompileError as error:
        return str(error)
    except OSError as error:
        return f"Triton cannot use its files ({error}). Set TRITON_CACHE_DIR to a folder of yours"
    except Exception as error:  # noqa: BLE001 - an untried Triton may raise anything.
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        cause = shorten(getattr(root, "error_message", None) or str(root), _LONGEST_CAUSE)
        return (
            f"Triton {triton_version()} cannot compile {key.kernel.__name__} for "
            f"{sm_name(key.gpu.capability)} ({cause}). Install the one that goes with your PyTorch"
        )


def _binary(key: CompileKey) -> Binary:
    compiled = compile_kernel(key)
    facts = compiled.metadata
    if facts.global_scratch_size or getattr(facts, "profile_scratch_size", 0):
        raise RuntimeError("it would need scratch memory of its own")
    header = compiled.asm["ptx"].partition(".entry")[2].partition(")")[0]
    sizes = [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(header)]
    descriptors = getattr(facts, "tensordesc_meta", None) or []
    threads = 32 * facts.num_warps
    return Binary(facts.name, compiled.asm["cubin"], threads, facts.shared, sizes, descriptors)


@cache
def loaded_function(key: CompileKey) -> c_void_p:
    """Load the kernel on its GPU, which must be the current one."""
    binary = key()
    return driver.load_function(binary.cubin, binary.name, binary.shared_bytes)
