"""A list of kernel launches, whose arguments are packed once and patched for each call."""

import ctypes
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import c_double, c_float, c_int32, c_int64, c_uint64, c_void_p
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor

from gemmeter import compat
from gemmeter.kernels.gpu import driver
from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.compiling import Binary, CompileKey, Descriptor, loaded_function, type_of
from gemmeter.kernels.gpu.views import SCRATCH, Buffer, Fusion, Scalar, View, view_of

_SCRATCH_ALIGNMENT = 512
_CALLS_THAT_REPAY_A_GRAPH = 4
_MOST_GRAPHS, _MOST_COUNTED = 1024, 256
"""A process keeps this many graphs, and a plan counts the calls on this many sets of addresses."""
_C_TYPES: dict[str, Any] = {"i32": c_int32, "i64": c_int64, "fp32": c_float, "fp64": c_double}
_live_graphs: WeakSet[driver.Graph] = WeakSet()


class Launch(NamedTuple):
    key: CompileKey
    programs: int
    arguments: tuple[Any, ...]


class LaunchPlan:
    """The launches that compute one product, for any operands of one geometry.

    A planner reserves scratch memory and adds launches. A call then allocates the scratch in one
    piece, and starts them all on the GPU's current stream.
    """

    def __init__(self, gpu: Gpu, most_scratch_bytes: int = 0) -> None:
        self.gpu, self.scratch_bytes = gpu, 0
        self.most_scratch_bytes = most_scratch_bytes
        """Where memory is free, the plan may take this much, even above the usual limit."""
        self.launches: list[Launch] = []
        self.zeros: list[Buffer] = []
        """A launch so far sets each of these words to 0. A later one may take it as a counter."""
        self._packed: _PackedLaunches | None = None

    def scratch(self, dtype: torch.dtype, batch: int, rows: int, cols: int) -> View:
        """Reserve a contiguous stack of matrices, whose contents are undefined."""
        view = view_of(((batch, rows, cols), (rows * cols, cols, 1), dtype, True), SCRATCH)
        start = self.scratch_bytes + -self.scratch_bytes % _SCRATCH_ALIGNMENT
        self.scratch_bytes = start + view.nbytes
        return view._replace(buffer=view.buffer._replace(offset_bytes=start))

    def launch(
        self,
        kernel: Any,
        programs: int,
        *arguments: Any,
        warps: int = 4,
        stages: int = 1,
        registers: int | None = None,
        **constants: Any,
    ) -> None:
        """Add a launch of a kernel whose constants are its last parameters.

        An argument is a Buffer, a Descriptor, a Scalar, a number or a named tuple of those.
        """
        key = CompileKey(
            kernel,
            self.gpu,
            tuple(map(type_of, arguments)),
            tuple(i for i, x in enumerate(arguments) if isinstance(x, Buffer) and x.on_boundary),
            tuple(constants[name] for name in kernel.arg_names[len(arguments) :]),
            (("num_warps", warps), ("num_stages", stages), ("maxnreg", registers)),
        )
        self.launches.append(Launch(key, programs, arguments))

    def __call__(self, a: Tensor, b: Tensor, c: Tensor, fusion: Fusion | None = None) -> None:
        ordinal = self.gpu.ordinal
        previous, scratch = compat.enter_gpu(ordinal), 0
        try:
            packed = self._packed = self._packed or _PackedLaunches(self.launches)
            stream = compat.raw_stream(ordinal)
            if self.scratch_bytes:
                scratch = compat.allocate_on_gpu(self.scratch_bytes, stream)
            addend = 0 if fusion is None or fusion.addend is None else fusion.addend.data_ptr()
            packed.start(
                stream, (a.data_ptr(), b.data_ptr(), c.data_ptr(), addend, scratch), fusion
            )
        finally:
            if scratch:  # The allocator keeps it for this stream, so the kernels may still use it.
                compat.free_on_gpu(scratch)
            if previous != ordinal:
                compat.leave_gpu(previous)


class _PackedLaunches:
    """The launches as the driver takes them. All that share a buffer share the cell for it.

    A loop keeps coming back to the same addresses. Its launches are then replayed as a CUDA graph,
    which costs the host as much as one of them.
    """

    def __init__(self, launches: list[Launch]) -> None:
        with ThreadPoolExecutor(len(launches)) as compilers:
            binaries = list(compilers.map(lambda launch: launch.key(), launches))
        self._lock, self._stream = Lock(), c_void_p()
        self._pointers: dict[tuple[int, int], c_uint64] = {}
        self._maps: list[tuple[driver.TensorMap, int, int]] = []
        self._scalars: dict[Scalar, Any] = {}
        self._cells: list[Any] = []
        self._calls = [self._pack(*pair) for pair in zip(launches, binaries, strict=True)]
        self._cuda = driver.library()
        self._graphs: dict[Hashable, driver.Graph] = {}
        self._counts: dict[Hashable, int] = {}

    def _pack(self, launch: Launch, binary: Binary) -> tuple[Any, ...]:
        cells = list(self._cells_of(launch.arguments, iter(binary.descriptors)))
        # Triton ends the list with pointers to scratch memory of its own, which ours never use.
        cells += [c_uint64() for _ in binary.parameter_bytes[len(cells) :]]
        if list(map(ctypes.sizeof, cells)) != binary.parameter_bytes:
            raise driver.DriverError(f"this Triton gives {binary.name} other parameters")
        self._cells += cells
        return (
            loaded_function(launch.key),
            *(launch.programs, 1, 1, binary.threads, 1, 1, binary.shared_bytes, self._stream),
            (c_void_p * len(cells))(*map(ctypes.addressof, cells)),
            None,
        )

    def _cells_of(self, argument: Any, descriptors: Iterator[dict[str, Any]]) -> Iterator[Any]:
        match argument:
            case Descriptor(buffer, shape, strides, _, rounds):
                chosen = next(descriptors)
                box, swizzle = chosen["block_size"], chosen["swizzle"]
                tma = driver.TensorMap(buffer.dtype.itemsize, shape, strides, box, swizzle, rounds)
                self._maps.append((tma, buffer.base, buffer.offset_bytes))
                yield from (tma.words, *map(c_int32, shape), *map(c_int64, strides))
            case Buffer():
                yield self._pointers.setdefault((argument.base, argument.offset_bytes), c_uint64())
            case Scalar():
                yield self._scalars.setdefault(argument, _C_TYPES[type_of(argument)]())
            case tuple():
                for item in argument:
                    yield from self._cells_of(item, descriptors)
            case _:
                yield _C_TYPES[type_of(argument)](argument)

    def start(self, stream: int, bases: tuple[int, ...], fusion: Fusion | None) -> None:
        # A graph cannot be started while the program records one of its own.
        may_replay = len(self._calls) > 1 and not torch.cuda.is_current_stream_capturing()
        # One graph's replays wait for each other, so each stream has its own.
        key = stream, bases, fusion and fusion[:2]
        # The driver copies the cells as it launches, so the next call may change them at once.
        with self._lock:
            self._stream.value = stream
            if may_replay and (graph := self._graphs.get(key)):
                driver.check(self._cuda.cuGraphLaunch(graph.handle, self._stream))
                return
            self._point_at(bases, fusion)
            for arguments in self._calls:
                if status := self._cuda.cuLaunchKernel(*arguments):
                    driver.check(status)
            if may_replay and len(_live_graphs) < _MOST_GRAPHS:
                self._count(key)

    def _point_at(self, bases: tuple[int, ...], fusion: Fusion | None) -> None:
        for (base, offset_bytes), cell in self._pointers.items():
            cell.value = bases[base] + offset_bytes
        for tma, base, offset_bytes in self._maps:
            if tma.address != bases[base] + offset_bytes:
                tma.point_at(bases[base] + offset_bytes)
        if fusion is not None:
            for scalar, cell in self._scalars.items():
                cell.value = getattr(fusion, scalar.name)

    def _count(self, key: Hashable) -> None:
        if len(self._counts) == _MOST_COUNTED:
            self._counts.clear()
        self._counts[key] = calls = self._counts.get(key, 0) + 1
        if calls == _CALLS_THAT_REPAY_A_GRAPH:
            with suppress(driver.DriverError):  # If memory is short, the launches still work.
                self._graphs[key] = graph = driver.Graph(self._calls)
                _live_graphs.add(graph)
