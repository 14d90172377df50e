"""An Ampere card whose times come from formulas that `gemmeter tune` does not know."""

import math
import random
from types import SimpleNamespace

import torch
from fakes.worker import InlineWorker

from gemmeter.commands.tune import proofs, steps, study, timing
from gemmeter.commands.tune.contenders import candidates_for
from gemmeter.commands.tune.outcome import ShapeTimes
from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.measure.worker import WorkerError
from gemmeter.records.environment import Device

_HOST_US = 30


class TunableGpu:
    """The rates are in TFLOP/s, and by default an A100's."""

    is_shared = False

    def __init__(self, monkeypatch, fp32=19, fp16=300, fp64=19, capability=(8, 0)):
        self.fp32, self.fp16, self.wrong, self.slow_in_a_loop = fp32, fp16, set(), set()
        self.fp64, self.int8, self.idle_looks = fp64, 2 * fp16, math.inf
        self._noise = random.Random(0)
        major, minor = capability
        facts = SimpleNamespace(
            name="Test GPU", major=major, minor=minor, multi_processor_count=108
        )
        device = Device(id="cuda:0", name=facts.name, capability=capability)
        backend = SimpleNamespace(free_bytes=lambda: 40e9, claim=lambda _: None)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: facts)
        monkeypatch.setattr(study, "Worker", InlineWorker)
        monkeypatch.setattr(study, "_examine", lambda _: device)
        monkeypatch.setattr(steps, "backend_of", lambda _: backend)
        monkeypatch.setattr(steps, "compile_each", lambda builds: (None for _ in builds))
        monkeypatch.setattr(proofs, "prove", self._prove)
        monkeypatch.setattr(timing, "times_us", lambda d, *_, **__: [self.cublas_us(d.problem)])
        monkeypatch.setattr(timing, "time_tilings", self._time_tilings)
        monkeypatch.setattr(timing, "host_times_us", lambda *_: (10, _HOST_US))
        monkeypatch.setattr(steps, "Sharing", lambda *_: self)
        monkeypatch.setattr(timing, "gain_in_a_loop", lambda drawn, _: self.gain(drawn))
        gpu_at.cache_clear()

    def look_if_due(self):
        self.idle_looks -= 1
        self.is_shared = self.idle_looks < 0

    def cublas_us(self, problem):
        aligned = (problem.n | problem.k) % 8 == 0
        sixteen_bit = self.fp16 / (1.2 if aligned else 4)
        rates = {"fp32": self.fp32, "int8": self.int8, "fp64": self.fp64}
        rate = rates.get(problem.real_dtype, sixteen_bit)
        return 6 + problem.flops / rate / 1e6 + _traffic_us(problem)

    def ours_us(self, drawn, tiling):
        problem = drawn.problem
        if not tiling:
            products = {"fp64": 15, "complex128": 8, "complex64": 4}[problem.dtype]
            products *= 0.55 if drawn.is_symmetric else 1
            return 60 + products * problem.flops / (1.6e6 * self.fp16) + 5 * _traffic_us(problem)
        [(tile, schedule)] = tiling
        rate = self.fp16 * {"fp32": 0.27, "int8": 1.6}.get(problem.dtype, 0.8) / 108
        tile_us = 2 * tile.m * tile.n * schedule.k_split_depth / rate / 1e6 + 2
        waves = -(-schedule.work_tiles // 108)
        return 8 + waves * tile_us + 2 * _traffic_us(problem) + schedule.k_splits

    def gain(self, drawn):
        """How much faster than PyTorch our kernel really is, with the tiles that it now gets."""
        ways, problem = candidates_for(drawn, gpu_at(0)), drawn.problem
        ours_us = max(self.ours_us(drawn, ways.tilings[ways.likeliest()[0]]), _HOST_US)
        return 0.9 if problem.dtype in self.slow_in_a_loop else self.cublas_us(problem) / ours_us

    def _prove(self, dtype, *_):
        if dtype in self.wrong:
            raise WorkerError("crashed", "an illegal memory access")

    def _time_tilings(self, drawn, gpu, _):
        def noisy(time_us):
            return time_us * self._noise.gauss(1, 0.02)

        tilings, places = candidates_for(drawn, gpu).tilings, timing.places_to_time(drawn, gpu)
        ours_us = {place: noisy(self.ours_us(drawn, tilings[place])) for place in places}
        return ShapeTimes(drawn, noisy(self.cublas_us(drawn.problem)), ours_us)


def _traffic_us(problem):
    return (problem.operand_bytes + problem.result_bytes) / 1.5e6
