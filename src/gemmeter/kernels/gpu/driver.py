"""The few calls to the CUDA driver that load and start a compiled kernel.

Triton's own launcher needs a C compiler, and takes longer than a small product does. The driver's
library comes with every GPU, and these entry points have not changed since CUDA 12.0.
"""

import ctypes
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

_MAX_DYNAMIC_SHARED_BYTES = 8
_L2_PROMOTION_128_BYTES = 2
_UNSIGNED_OF_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}
_TFLOAT32 = 11
_RELAXED_CAPTURE = 2
_MAP_BYTES, _MAP_ALIGNMENT = 128, 128


class DriverError(RuntimeError):
    pass


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def check(status: int) -> None:
    if status:
        text = c_char_p()
        library().cuGetErrorString(status, byref(text))
        raise DriverError(f"CUDA error: {(text.value or b'%d' % status).decode()}")


def load_function(cubin: bytes, name: str, shared_bytes: int) -> c_void_p:
    """Load a kernel into the current context, where it stays until the process ends."""
    module, function = c_void_p(), c_void_p()
    check(library().cuModuleLoadData(byref(module), cubin))
    check(library().cuModuleGetFunction(byref(function), module, name.encode()))
    check(library().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes))
    return function


class _KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("shared_bytes", c_uint32),
        ("arguments", ctypes.POINTER(c_void_p)),
        ("unused", c_void_p),
    )


class Graph:
    """Calls of `cuLaunchKernel`, to run in order with the values that their arguments have now."""

    def __init__(self, calls: Sequence[tuple[Any, ...]]) -> None:
        cuda, draft, last, self.handle = library(), c_void_p(), c_void_p(), c_void_p()
        with _beside_any_capture(), ExitStack() as cleanup:
            check(cuda.cuGraphCreate(byref(draft), 0))
            cleanup.callback(cuda.cuGraphDestroy, draft)
            for index, (function, *sizes, shared_bytes, _, arguments, _) in enumerate(calls):
                call = _KernelNode(function, (*sizes[:3],), (*sizes[3:],), shared_bytes, arguments)
                node, after = c_void_p(), (byref(last) if index else None, c_size_t(index > 0))
                check(cuda.cuGraphAddKernelNode(byref(node), draft, *after, byref(call)))
                last = node
            check(cuda.cuGraphInstantiateWithFlags(byref(self.handle), draft, c_uint64()))
        weakref.finalize(self, _destroy_graph, self.handle).atexit = False


def _destroy_graph(handle: c_void_p) -> None:
    with _beside_any_capture():
        library().cuGraphExecDestroy(handle)


@contextmanager
def _beside_any_capture() -> Iterator[None]:
    """Making or destroying a graph would otherwise spoil one that the program is recording."""
    mode = c_int(_RELAXED_CAPTURE)
    library().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        library().cuThreadExchangeStreamCaptureMode(byref(mode))


class TensorMap:
    """A TMA descriptor of fixed shape, which can be pointed at another address.

    Sizes and strides count elements, and the last dimension is the contiguous one.
    """

    def __init__(
        self,
        item_bytes: int,
        shape: Sequence[int],
        strides: Sequence[int],
        box: Sequence[int],
        swizzle: int,
        rounds_to_tf32: bool,
    ) -> None:
        rank, self.address = len(shape), 0
        memory = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
        start = -ctypes.addressof(memory) % _MAP_ALIGNMENT
        self.words = (c_uint64 * (_MAP_BYTES // 8)).from_buffer(memory, start)
        self._base = c_void_p()
        self._arguments = (
            *(self.words, _TFLOAT32 if rounds_to_tf32 else _UNSIGNED_OF_SIZE[item_bytes], rank),
            self._base,
            (c_uint64 * rank)(*shape[::-1]),
            (c_uint64 * rank)(*(stride * item_bytes for stride in strides[-2::-1])),
            (c_uint32 * rank)(*box[::-1]),
            (c_uint32 * rank)(*[1] * rank),
            *(0, swizzle, _L2_PROMOTION_128_BYTES, 0),
        )
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        self._needs_mending = span * item_bytes < 128 * 1024 and _version() <= 13010

    def point_at(self, address: int) -> None:
        self._base.value = address
        check(library().cuTensorMapEncodeTiled(*self._arguments))
        if self._needs_mending:
            # Older drivers set a bit that can make TMA fault near a small tensor. CUTLASS and
            # Triton clear it too.
            self.words[1] &= ~(1 << 21)
        self.address = address


@cache
def _version() -> int:
    version = c_int()
    check(library().cuDriverGetVersion(byref(version)))
    return version.value
