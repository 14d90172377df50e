"""Whether joules repeat, and what reading the sensors costs.

Usage: python benchmarks/energy.py FOLDER    (on an idle GPU; writes FOLDER/energy.json)
"""

import json
import sys
import time
from contextlib import closing, nullcontext
from pathlib import Path
from statistics import fmean, median
from typing import Any

from gemmeter.commands.recommend.findings import with_interval
from gemmeter.devices.identity import describe
from gemmeter.kernels import registry
from gemmeter.measure.energy import Meter
from gemmeter.measure.operation import Gemm
from gemmeter.measure.sensing import SensorPoller
from gemmeter.measure.timers import Timer
from gemmeter.measure.verify import verify
from gemmeter.records.environment import Device
from gemmeter.records.plan import VENDOR
from gemmeter.records.problem import Problem
from gemmeter.records.result import Result
from gemmeter.stats.intervals import paired_speedup

SIZE = 8192
RESTS_S = (0, 0.1, 0, 0.4, 0.2)
"""Before each repeat. As in a run, some start from the burst clock and some at the power limit."""
BLOCK_S = 0.06
"""Of load with or without the poller, which must have time to read. The loads are too light for
the power cap, whose swing would drown the difference."""


def timed_load(size: int, device: Device) -> tuple[Result, Timer]:
    """Check and time cuBLAS in bf16. Return its row, and the timer that is its load."""
    problem = Problem(m=size, n=size, k=size, dtype="bf16")
    gemm = Gemm(problem, device)
    product, out = registry.find(VENDOR, device.id).prepare(problem, device), gemm.output()
    if fault := verify(problem, gemm.a, gemm.b, product(gemm.a, gemm.b, out)).fault:
        sys.exit(f"cuBLAS is wrong: {fault}")
    timer = gemm.timer(product, out, gemm.time_once(product, out))
    time_s = median(timer.sample() for _ in range(3))
    row = Result(**dict(problem), kernel=VENDOR, device=device.id, status="ok", time_s=time_s)
    return row, timer


def metered(meter: Meter, row: Result, timer: Timer) -> dict[str, Any]:
    row = row.model_copy(deep=True)
    started_s = time.perf_counter()
    meter.measure(row, timer.load)
    took_s = time.perf_counter() - started_s
    if not (energy := row.energy):
        sys.exit(f"no energy: {row.missing['energy_j']}")
    joules = energy.energy_j
    print(
        f"  {row.kernel} {row.dtype}  {joules.value:.4f} J ({joules.low:.4f} to {joules.high:.4f})"
        f"  {row.power_w:.0f} W  {energy.gflop_per_j.value:.1f} GFLOP/J  in {took_s:.2f} s",
        *row.warnings,
    )
    return {"took_s": took_s, "energy_j": joules.value, "power_w": row.power_w}


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def repeats(meter: Meter, device: Device) -> list[dict[str, Any]]:
    print(f"Five repeats at {SIZE}. Target: within 2% of their median, at 3 s or less each")
    load = timed_load(SIZE, device)
    rows = []
    for rest_s in RESTS_S:
        time.sleep(rest_s)
        rows.append(metered(meter, *load))
    middle_j = median(row["energy_j"] for row in rows)
    furthest = max(abs(row["energy_j"] / middle_j - 1) for row in rows)
    longest_s = max(row["took_s"] for row in rows)
    is_met = furthest <= 0.02 and longest_s <= 3
    print(f"  furthest {furthest:.2%}, longest {longest_s:.2f} s  {verdict(is_met)}")
    return rows


def sampling(meter: Meter, device: Device) -> list[dict[str, Any]]:
    print("Time with the sensors read, over time without. Target: within 1%")
    poller = SensorPoller(meter.sensor, meter.clock)
    rows = []
    for size, regime in ((256, "timed"), (2048, "timed"), (256, "sustained"), (1024, "sustained")):
        row, timer = timed_load(size, device)
        block = _sustained_s if regime == "sustained" else _timed_s
        block(timer, row)
        times_s: dict[bool, list[float]] = {False: [], True: []}
        for is_read in (False, True, True, False) * 3:
            with poller.running(with_energy=regime == "sustained") if is_read else nullcontext():
                times_s[is_read].append(block(timer, row))
        ratio = paired_speedup(times_s[False], times_s[True])
        print(
            f"  {size:5} {regime:9}  {ratio.value:.4f} ({ratio.low:.4f} to {ratio.high:.4f})"
            f"  {verdict(abs(ratio.value - 1) < 0.01)}"
        )
        rows.append({"size": size, "regime": regime, **ratio.model_dump()})
    return rows


def _timed_s(timer: Timer, _: Result) -> float:
    """The mean, since a median would hide the few samples that a read falls in."""
    samples_s, end_s = [], time.perf_counter() + BLOCK_S
    while time.perf_counter() < end_s:
        samples_s.append(timer.sample())
        time.sleep(0.001)
    return fmean(samples_s)


def _sustained_s(timer: Timer, row: Result) -> float:
    started_s = time.perf_counter()
    count = timer.load(round(BLOCK_S / row.time_s))
    return (time.perf_counter() - started_s) / count


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    device = describe("cuda:0").devices["cuda:0"]
    figures: dict[str, Any] = {"device": device.name}
    with closing(Meter(device)) as meter:
        print(f"{device.name}, idle at {with_interval(meter.idle.power_w, 'W')}")
        for part in (repeats, sampling):
            figures[part.__name__] = part(meter, device)
            (folder / "energy.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
