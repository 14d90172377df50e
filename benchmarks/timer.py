"""The timer against the profiler, and a kernel against itself.

Usage: python benchmarks/timer.py FOLDER    (on an idle GPU; writes FOLDER/timer.json)
"""

import json
import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from gemmeter.devices.identity import describe
from gemmeter.kernels.vendor import KERNEL as VENDOR
from gemmeter.measure.operation import Gemm
from gemmeter.measure.sampling import policy_for, take_turns
from gemmeter.measure.timers import Timer
from gemmeter.records.environment import Device
from gemmeter.records.plan import Cache
from gemmeter.records.problem import Problem
from gemmeter.stats.intervals import paired_speedup

SIZES = (64, 128, 256, 512, 1024, 2048, 4096)


def timers(size: int, device: Device, cache: Cache, count: int) -> list[Timer]:
    problem = Problem(m=size, n=size, k=size, dtype="bf16")
    gemm = Gemm(problem, device, cache=cache)
    product = VENDOR.prepare(problem, device)
    call_s = min(gemm.time_once(product, gemm.output()) for _ in range(2))
    return [gemm.timer(product, gemm.output(), call_s) for _ in range(count)]


def profiled_s(timer: Timer) -> float:
    """Give a product's time inside its kernels, on the same buffers and cache state."""
    totals_us = []
    for _ in range(3):
        with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as trace:
            timer.sample()
        events = [event for event in trace.events() if event.device_type == DeviceType.CUDA]
        # The products' kernels follow those that hold the stream and evict the cache.
        events.sort(key=lambda event: event.time_range.start)
        setup = [
            i for i, e in enumerate(events) if "spin_kernel" in e.name or "at::native" in e.name
        ]
        totals_us.append(sum(event.time_range.elapsed_us() for event in events[setup[-1] + 1 :]))
    return median(totals_us) / timer.count / 1e6


def against_itself(device: Device) -> list[dict[str, float]]:
    print("vendor bf16 at 8192 against itself, ten runs. Target: each paired ratio within 1%")
    rows = []
    for _ in range(10):
        first, second = take_turns(timers(8192, device, "cold", 2), policy_for(device))
        ratio = paired_speedup(first.samples_s, second.samples_s)
        rows.append({"time_s": median(first.samples_s), **ratio.model_dump()})
        print(
            f"  {rows[-1]['time_s'] * 1e6:8.1f} us  {len(first.samples_s):3} samples"
            f"  ratio {ratio.value:.4f} ({ratio.low:.4f} to {ratio.high:.4f})"
            f"  {'met' if abs(ratio.value - 1) <= 0.01 else 'MISSED'}"
        )
    times_s = [row["time_s"] for row in rows]
    print(f"  slowest run over fastest: {max(times_s) / min(times_s):.4f}")
    return rows


def against_profiler(device: Device) -> list[dict[str, Any]]:
    print("vendor bf16, reported time against the profiler's. Target: within 3% or 0.6 us")
    caches: tuple[Cache, ...] = ("cold", "warm")
    watched = {(c, size): timers(size, device, c, 1) for c in caches for size in SIZES}
    # Once started, the profiler slows every launch, so all our own timing comes first.
    policy = replace(policy_for(device), least_warmup_s=0.02)
    ours_s = {key: median(take_turns(one, policy)[0].samples_s) for key, one in watched.items()}
    rows = []
    for (cache, size), [timer] in watched.items():
        reported_s, profiler_s = ours_s[cache, size], profiled_s(timer)
        gap_s = reported_s - profiler_s
        rows.append({"cache": cache, "size": size, "time_s": reported_s, "profiler_s": profiler_s})
        print(
            f"  {cache} {size:5}  reported {reported_s * 1e6:7.2f} us"
            f"  profiler {profiler_s * 1e6:7.2f} us"
            f"  {gap_s * 1e6:+6.2f} us {gap_s / profiler_s:+6.1%}"
            f"  {'met' if abs(gap_s) <= max(0.03 * profiler_s, 0.6e-6) else 'MISSED'}"
        )
    return rows


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    device = describe("cuda:0").devices["cuda:0"]
    print(device.name)
    figures = {
        "device": device.name,
        "against_itself": against_itself(device),
        "against_profiler": against_profiler(device),
    }
    (folder / "timer.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
