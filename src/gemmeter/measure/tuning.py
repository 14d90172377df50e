"""Choose the fastest of a kernel's library calls, and remember it for this machine.

The choice is kept on disk, as a compiled kernel is, so later runs measure the same call at once.
"""

import hashlib
import math
import os
from contextlib import suppress
from pathlib import Path
from statistics import median

import torch

from gemmeter.devices.clock import Clock
from gemmeter.devices.identity import cublas_version
from gemmeter.kernels.interface import Kernel, Product
from gemmeter.measure.operation import Gemm
from gemmeter.measure.sampling import Policy, take_turns
from gemmeter.measure.sharing import Sharing
from gemmeter.measure.timers import Timer
from gemmeter.measure.worker import keep_alive
from gemmeter.records.errors import InputError
from gemmeter.records.files import write_atomically
from gemmeter.records.home import home

_FINALIST_WITHIN, _LEAST_GAIN = 1.04, 1.01
_MOST_LEADERS = 3
_FINAL = Policy(least_warmup_s=0, warmup_cap_s=0, cap_s=0.02, rest_ratio=2)


def prepare(kernel: Kernel, gemm: Gemm) -> tuple[str, Product]:
    """Return the call to measure, and its name if the kernel has several."""
    calls = kernel.calls(gemm.problem, gemm.device)
    if not calls:
        return "", kernel.prepare(gemm.problem, gemm.device)
    name = next(iter(calls))
    if len(calls) > 1:
        path = _path_of_choice(gemm, list(calls))
        try:
            name = next(each for each in calls if each.encode() == path.read_bytes())
        except (OSError, StopIteration):
            name, sharing = _fastest(calls, gemm), Sharing(gemm.device.id, Clock())
            sharing.look()
            if not sharing.is_shared:
                with suppress(InputError):  # With a read-only home, every run chooses again.
                    write_atomically(path, name)
    return name, calls[name]


def _fastest(calls: dict[str, Product], gemm: Gemm) -> str:
    """Time every call once, and the best of them in turns. The first keeps its place in a tie."""
    out, usual = gemm.output(), next(iter(calls))
    timers: dict[str, Timer] = {}
    first_s: dict[str, float] = {}
    for name, call in calls.items():
        keep_alive()
        # cuBLAS lists some algorithms that it then refuses to run.
        with suppress(RuntimeError):
            # The first call loads the kernel, which takes longer than a small product.
            repeats = 2 if gemm.problem.flops < 1e12 else 1
            call_s = min(gemm.time_once(call, out) for _ in range(repeats))
            timers[name] = gemm.timer(call, out, call_s)
            first_s[name] = min(timers[name].sample() for _ in range(3 if call_s < 0.01 else 1))
    limit_s = _FINALIST_WITHIN * min(first_s.values(), default=0)
    leaders = dict.fromkeys([usual, *sorted(first_s, key=first_s.__getitem__)[:_MOST_LEADERS]])
    finalists = [name for name in leaders if first_s.get(name, math.inf) <= limit_s]
    times_s = dict.fromkeys(finalists, 1.0)
    if len(finalists) > 1:
        timings = take_turns(
            [timers[name] for name in finalists], _FINAL, on_turn=lambda _: keep_alive()
        )
        times_s = {name: median(t.samples_s) for name, t in zip(finalists, timings, strict=True)}
    gemm.forget_copies()
    return min(
        times_s, key=lambda n: times_s[n] * (1 if n == usual else _LEAST_GAIN), default=usual
    )


def _path_of_choice(gemm: Gemm, names: list[str]) -> Path:
    variables = sorted(item for item in os.environ.items() if item[0].startswith("CUBLAS"))
    software = torch.__version__, cublas_version(), variables
    key = repr((gemm.device.name, software, gemm.problem.problem, gemm.cache, names))
    return home() / "fastest-calls" / hashlib.sha256(key.encode()).hexdigest()[:24]
