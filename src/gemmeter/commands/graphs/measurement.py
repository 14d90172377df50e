"""Measures one chain at one size in the worker: plain, fused, compiled, and each as a graph."""

import math
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from gemmeter.commands.graphs.chains import CHAINS, Chain
from gemmeter.devices.backend import backend_of
from gemmeter.devices.clock import Clock
from gemmeter.measure.energy import Meter
from gemmeter.measure.job import untimed
from gemmeter.measure.measurement import MeasuredCall, Measurement
from gemmeter.measure.sampling import Policy, Timing
from gemmeter.measure.skip_rules import memory_shortage
from gemmeter.measure.timers import Call, GraphTimer, QueueTimer, Timer, WallTimer
from gemmeter.measure.worker import describe, mark
from gemmeter.records.base import Estimate
from gemmeter.records.environment import Device
from gemmeter.records.graphs import MOST_LAUNCHES, Graphs, Point, Variant
from gemmeter.records.result import Result, Status
from gemmeter.stats.intervals import median_estimate, paired_speedup

_POLICY = Policy(least_warmup_s=0.1, warmup_cap_s=0.1, cap_s=0.07, tolerance=0.01)
_GRAPH_OF = {"plain": "graph", "fused": "fused-graph", "compiled": "compiled-graph"}
_CAPTURES = 7
_MOST_QUEUED_PASSES = 32
# The memory of all variants, their graphs and the check, as a multiple of the inputs'.
_MEMORY_RATIO = 10
_FP32_BYTES = 4


def measure(
    settings: Graphs, point: Point, device: Device, clock: Clock
) -> tuple[Point, list[Result]]:
    """Return the point with its figures, and a row for each variant."""
    backend, cases = backend_of(device.id), settings.cases(point, device.id)
    backend.claim(device)
    backend.release_cached()
    kind, length = CHAINS[point.workload], settings.lengths[point.workload]
    input_bytes = _FP32_BYTES * sum(map(math.prod, kind.input_shapes(length, point.size)))
    if reason := memory_shortage(_MEMORY_RATIO * input_bytes, backend.free_bytes()):
        return point, [untimed(case, "skipped", reason) for case in cases.values()]
    entries = [_ChainCall(index, cases[name], name) for index, name in enumerate(cases)]
    point = point.model_copy(deep=True)
    chain = kind(settings, length, point.size, device.id)
    _ChainMeasurement(chain, entries, clock).run(point, device)
    return point, [entry.row for entry in entries]


def capture_graph(call: Call, device: str, clock: Clock) -> tuple[Call, Any, Estimate]:
    """Return the call's replay, the tensors that every replay writes, and the cost of capturing."""
    # This runs the call on the capture stream, so that cuBLAS's set-up there is not counted.
    GraphTimer.batch_size(call, 0.0, device)
    costs_s = []
    for _ in range(_CAPTURES):
        # Every capture then pays for its own memory pool, as a program's only capture would.
        recorder = None
        torch.cuda.empty_cache()
        started_s = clock.now_s()
        recorder = GraphTimer([call], 1, 0.0, device)
        capture_s = clock.now_s() - started_s
        replays = WallTimer([recorder.graph.replay], 1, 0.0, device, clock=clock)
        first_s, second_s = replays.sample(), replays.sample()
        costs_s.append(capture_s + max(0.0, first_s - second_s))
        del replays
    assert recorder
    return recorder.graph.replay, recorder.results[0], median_estimate(costs_s)


@dataclass(eq=False)
class _ChainCall(MeasuredCall):
    name: str
    capture_s: Estimate | None = None

    def result_of(self, returned: Any) -> Any:
        # A replay returns nothing, and wrapping it would add to the time that is measured.
        return self.out if self.capture_s else returned


class _ChainMeasurement(Measurement[_ChainCall]):
    operation: Chain

    def run(self, point: Point, device: Device) -> None:
        self.operation.fill()
        named = {entry.name: entry for entry in self.entries}
        for way, graph in _GRAPH_OF.items():
            if way in named:
                self._prepare(named[way], named[graph])
        self.check(when="after its inputs changed, ")
        if self.passing:
            with closing(Meter(device, self.clock)) as meter:
                self._time_into(point, meter)

    def _prepare(self, direct: _ChainCall, graph: _ChainCall) -> None:
        mark()
        chain = self.operation
        try:
            direct.call = chain.call(direct.name)
            direct.call()
        except Exception as error:  # noqa: BLE001 - a compiler may raise anything.
            chain.backend.synchronize()
            # A machine that lacks Triton, or torch.compile's tools, is not at fault.
            lacks_tools = direct.name == "compiled" or isinstance(error, ImportError)
            status: Status = "skipped" if lacks_tools else "failed"
            for entry in (direct, graph):
                entry.reject(status, describe(error).partition("\n")[0])
            return
        graph.call, graph.out, graph.capture_s = capture_graph(
            direct.call, chain.device, self.clock
        )

    def _time_into(self, point: Point, meter: Meter) -> None:
        chain = self.operation
        for entry in self.passing:
            entry.poison()
            entry.timer = self._wall_timer(entry.call)
            entry.second_timer = self._queue_timer(entry.call)
        empty = type(chain)(chain.settings, chain.length, 0, chain.device)
        python, copy = self._wall_timer(empty.call("plain")), None
        if point.workload == "elementwise":
            source = chain.operands[0]
            copy = self._queue_timer(partial(torch.empty_like(source).copy_, source))
        timings = self.time(_POLICY, meter, python, *filter(None, [copy]))
        if not self.passing:
            return

        for entry in self.passing:
            unrated = "tflops", "power_w", "energy_j"
            entry.row.missing |= dict.fromkeys(unrated, "a chain is timed only")
            point.variants.append(self._variant(entry, timings))
        point.python_s = median_estimate(timings[python].samples_s)
        if copy_s := _device_s(copy, timings):
            vector_gb = _FP32_BYTES * point.size / 1e9
            point.copy_bandwidth_gb_s = 2 * vector_gb / copy_s.value
            if (fused := point.variant("fused")) and fused.device_s:
                point.fused_bandwidth_gb_s = 3 * vector_gb / fused.device_s.value

    def _rough_s(self, call: Call) -> float:
        return WallTimer([call], 2, 0.0, self.operation.device, clock=self.clock).sample()

    def _wall_timer(self, call: Call) -> WallTimer:
        call_s = self._rough_s(call)
        count = self.operation.settings.repeats or WallTimer.batch_size(call_s)
        return WallTimer([call], count, call_s, self.operation.device, clock=self.clock)

    def _queue_timer(self, call: Call) -> QueueTimer:
        call_s = self._rough_s(call)
        most = min(_MOST_QUEUED_PASSES, MOST_LAUNCHES // self.operation.length)
        count = min(most, WallTimer.batch_size(call_s))
        return QueueTimer([call], count, call_s, self.operation.device)

    def _variant(self, entry: _ChainCall, timings: dict[Timer, Timing]) -> Variant:
        assert entry.timer
        walls_s = {each.name: each.row.samples_s for each in self.passing}
        name, samples_s = entry.name, entry.row.samples_s
        way = next(way for way, graph in _GRAPH_OF.items() if name in (way, graph))
        variant = Variant(
            name=name,
            kernels={"plain": self.operation.length, "fused": 1}.get(way),
            repeats=entry.timer.count,
            wall_s=median_estimate(samples_s),
            device_s=_device_s(entry.second_timer, timings),
            capture_s=entry.capture_s,
        )
        if "plain" in walls_s:
            variant.vs_plain = paired_speedup(samples_s, walls_s["plain"])
        if variant.capture_s and way in walls_s:
            gain = paired_speedup(samples_s, walls_s[way])
            if gain.low > 1:
                saved_s = variant.wall_s.value * (gain.value - 1)
                variant.replays_to_repay = max(1, math.ceil(variant.capture_s.value / saved_s))
        return variant


def _device_s(timer: Timer | None, timings: dict[Timer, Timing]) -> Estimate | None:
    is_valid = isinstance(timer, QueueTimer) and not timer.starved
    return median_estimate(timings[timer].samples_s) if timer and is_valid else None
