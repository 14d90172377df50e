"""Ways to time a batch of calls: by the host's clock, or by the GPU's."""

import gc
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from gemmeter import compat
from gemmeter.devices.backend import backend_of
from gemmeter.devices.clock import Clock
from gemmeter.devices.scheduling import Accountant, Usage, keeps_account
from gemmeter.measure.crowding import own_time_s
from gemmeter.measure.worker import describe
from gemmeter.records.result import TimerKind

Call = Callable[[], Any]

_MOST_CALLS = 256
_WALL_SAMPLE_S, _GRAPH_SAMPLE_S = 4e-3, 0.5e-3
"""A sample is at least this long, so that reading the clock is lost in it."""
_HOLD_CYCLES, _MOST_HOLD_CYCLES = 400_000, 6_400_000
_QUEUE_HOLD_CYCLES, _MOST_QUEUE_HOLD_CYCLES = 2**20, 2**28
_TICK_S = 1e-9


class CaptureFailed(Exception):
    """The calls cannot run as a CUDA graph. PyTorch may be left in a half-capturing state."""


@dataclass(eq=False)
class Timer(ABC):
    """Times `count` calls as one batch, going round `calls` in order."""

    calls: Sequence[Call]
    count: int
    call_s: float
    """A rough time of one call, known beforehand."""
    device: str
    evict: Call | None = None
    """This runs before each batch, and is not timed."""
    clock: Clock = field(default_factory=Clock)

    def __post_init__(self) -> None:
        self.backend = backend_of(self.device)
        self.kind: TimerKind = "stream" if self.backend.has_graphs else "wall"
        self.results: list[Any] = [None] * len(self.calls)
        """What each call last returned. Holding them gives a call that allocates its own output
        as many buffers to rotate through as a call that is handed its output."""
        self.usages: list[Usage] = []
        """On a CPU, how the time of each sample so far was spent."""

    @abstractmethod
    def sample(self) -> float:
        """Run one batch, and return the seconds that a call took."""

    def get_ready(self) -> None:  # noqa: B027
        """Do the untimed part of the next sample now, if it can be done apart."""

    def load(self, count: int) -> int:
        """Run about `count` calls back to back, wait for them, and return how many ran."""
        batches = max(1, round(count / self.count))
        for _ in range(batches):
            self._launch()
        self.backend.synchronize()
        return batches * self.count

    def _launch(self) -> None:
        for turn in range(self.count):
            slot = turn % len(self.calls)
            self.results[slot] = None
            self.results[slot] = self.calls[slot]()


class WallTimer(Timer):
    """Reads the host's clock, so it includes Python's share and work left on any stream.

    On a CPU it leaves out the time for which a lone thread waited for a core.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._threads, self._accountant = torch.get_num_threads(), None
        self._is_ready = False
        if self.kind == "wall" and self.clock.is_real and keeps_account():
            self._accountant = Accountant(is_lone_thread=self._threads == 1)

    @staticmethod
    def batch_size(call_s: float) -> int:
        return _batch_size(_WALL_SAMPLE_S, call_s)

    def get_ready(self) -> None:
        if self.evict and not self._is_ready:
            self.evict()
        self._is_ready = True

    def sample(self) -> float:
        self.get_ready()
        self._is_ready = False
        self.backend.synchronize()
        if self._accountant:
            with self._accountant.account() as usage:
                self.load(self.count)
            self.usages.append(usage)
            return max(own_time_s(usage, self._threads), _TICK_S) / self.count
        started_s = self.clock.now_s()
        self.load(self.count)
        return max(self.clock.now_s() - started_s, _TICK_S) / self.count


class _EventTimer(Timer):
    """Reads CUDA events, and holds the stream until the whole batch is queued.

    The GPU must be PyTorch's current device.
    """

    _hold_cycles = _HOLD_CYCLES

    def sample(self) -> float:
        while True:
            batch_s, waited = time_on_device(self._launch, self._hold_cycles, self.evict)
            if not waited or self._gives_up(batch_s):
                return batch_s / self.count
            self._hold_cycles *= 2

    @abstractmethod
    def _gives_up(self, batch_s: float) -> bool:
        """Decide whether to keep a sample in which the GPU may have waited for the host."""


class QueueTimer(_EventTimer):
    """Gives the device time of plain launches, with the gaps between them that a graph shortens."""

    _hold_cycles = _QUEUE_HOLD_CYCLES
    starved = False
    """Whether the GPU had to wait for the host, however long it was held."""

    def _gives_up(self, batch_s: float) -> bool:
        if self._hold_cycles >= _MOST_QUEUE_HOLD_CYCLES:
            self.starved, self._hold_cycles = True, _QUEUE_HOLD_CYCLES
        return self.starved


class GraphTimer(_EventTimer):
    """Captures the batch as one CUDA graph, and gives the device time of its replay."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.kind = "graph"
        _rehearse_graphs(self.device)
        self.graph = _captured(super()._launch, self.device)

    @staticmethod
    def batch_size(call: Call, call_s: float, device: str) -> int:
        """Size the batch by one call's device time, since `call_s` may be mostly Python's."""
        if call_s > 4 * _GRAPH_SAMPLE_S:
            return 1
        backend_of(device).synchronize()
        with torch.cuda.stream(_capture_stream(device)):
            device_s = min(time_on_device(call, 2 * _HOLD_CYCLES, None)[0] for _ in range(2))
        backend_of(device).synchronize()
        return _batch_size(_GRAPH_SAMPLE_S, device_s)

    def _launch(self) -> None:
        self.graph.replay()

    def _gives_up(self, batch_s: float) -> bool:
        return batch_s > 0.05 or self._hold_cycles >= _MOST_HOLD_CYCLES


def time_on_device(launch: Call, hold_cycles: int, evict: Call | None) -> tuple[float, bool]:
    """Return the seconds between events around the launch, and whether the GPU may have waited.

    A spinning kernel holds the stream until all is queued, which keeps launch latency out.
    """
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    compat.spin_gpu(hold_cycles)
    if evict:
        evict()
    start.record()
    launch()
    end.record()
    waited = start.query()
    end.synchronize()
    return max(start.elapsed_time(end) / 1e3, _TICK_S), waited


def _batch_size(sample_s: float, call_s: float) -> int:
    # A power of two, so that repeated runs mostly choose the same.
    calls = sample_s / max(call_s, _TICK_S)
    return min(_MOST_CALLS, 1 << max(0, math.ceil(math.log2(calls))))


def _captured(launch: Call, device: str) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    backend_of(device).synchronize()
    # Collecting an old graph in the middle of a capture would spoil it.
    gc.disable()
    try:
        with torch.cuda.stream(_capture_stream(device)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                launch()
            finally:
                graph.capture_end()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise CaptureFailed(describe(error)) from error
    finally:
        gc.enable()
    backend_of(device).synchronize()
    return graph


@cache
def _rehearse_graphs(device: str) -> tuple[torch.Tensor, list[torch.cuda.CUDAGraph]]:
    """Make a process's first graphs, which the cache then keeps with the tensor that they write.

    While a process has made only one graph, an H200 runs each of its kernels 0.35 µs faster than
    ever after. A short product would then read 8% faster for being the first.
    """
    counter = torch.zeros(1, device=device)
    graphs = []
    for _ in range(2):
        GraphTimer.batch_size(lambda: counter.add_(1), 0.0, device)
        graphs.append(_captured(lambda: [counter.add_(1) for _ in range(_MOST_CALLS)], device))
        time_on_device(graphs[-1].replay, _HOLD_CYCLES, None)
    return counter, graphs


@cache
def _capture_stream(device: str) -> torch.cuda.Stream:
    # Only one, since cuBLAS keeps a workspace for every stream that it has seen.
    return torch.cuda.Stream(device)
