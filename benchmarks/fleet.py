"""`fleet rank` on simulated fleets: its time and memory, and how often it is right.

Usage: python benchmarks/fleet.py FOLDER [--files N] [--fleets N]. It needs no GPU, and about
2 GB of temporary files. With --local it sweeps this machine's GPUs into FOLDER/sweep instead.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

from gemmeter import fleet
from gemmeter.commands.fleet.analysis.groups import rank_summaries
from gemmeter.commands.fleet.analysis.summary import Summary, summarise
from gemmeter.commands.fleet.ranking import OUTLIER_VERDICTS
from gemmeter.records.errors import Exit
from gemmeter.records.runfile import read_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fakes.fleet import SIZES, gpu_run, like_real

# Sizes, and samples in each row.
PLANS = {
    "default plan": (SIZES, 100),
    "128 rows, as in a default `gemmeter run`": (tuple(range(128, 8193, 128)), 12),
}
STRAGGLER_EVERY = 1000

REAL_RUN = Path(__file__).parents[1] / "results/default-h100.json"
FLEET_SIZES = (2, 4, 8, 32, 128)
# Healthy cards differ in speed by this share, and in temperature by this many degrees.
SPREAD, WARMTH_C = 0.02, 7
SICKNESSES = {
    "limit of 400 W": {"limit_w": 400, "sustained": 0.7, "watts": 0.57},
    "limit of 650 W, at nearly full speed": {"limit_w": 650, "sustained": 0.98, "watts": 0.93},
    "capped out of the driver's sight": {"sustained": 0.75, "watts": 0.65},
    "thermal throttling": {"sustained": 0.6, "hotter_c": 25, "reasons": ["software thermal"]},
    "power brake": {"speed": 0.3, "clock": 0.3, "reasons": ["hardware slowdown", "power brake"]},
    "clock locked at 1200 MHz": {"speed": 0.65, "clock": 0.6, "watts": 0.6, "reasons": []},
    "20 °C hotter and 10% slower": {"sustained": 0.9, "hotter_c": 20},
    "10% slower under load, and no hotter": {"sustained": 0.9},
    "20% slower, with normal readings": {"speed": 0.8},
    "20% slower in FP16 alone": {"speed": 0.8, "dtype": "fp16"},
}


def time_ranking(files: int, sizes: tuple[int, ...], samples: int) -> dict[str, object]:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "runs")
        folder.mkdir()
        for number in range(files):
            speed = 0.88 if number % STRAGGLER_EVERY == 0 else random.normal(1, 0.02)
            run = gpu_run(number, speed, sizes=sizes, samples=samples, noise=random)
            (folder / f"{number}.json").write_text(run.model_dump_json())
        (folder / "damaged.json").write_text(run.model_dump_json()[:1000])
        size_mb = sum(path.stat().st_size for path in folder.iterdir()) / 1e6

        answer = Path(scratch, "ranking")
        command = [sys.executable, "-m", "gemmeter", "fleet", "rank", str(folder), "--json"]
        started_s, cpu_before_s, peak_bytes = time.monotonic(), sum(os.times()[2:4]), 0
        with answer.open("w") as stream:
            ranker = psutil.Popen(command, stdout=stream)
            while ranker.poll() is None:
                with suppress(psutil.Error):
                    family = [ranker, *ranker.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
                time.sleep(0.2)
        time_s = time.monotonic() - started_s
        ranking = json.loads(answer.read_text())
    return {
        "files": files,
        "files_mb": round(size_mb),
        "time_s": round(time_s, 1),
        "cpu_s": round(sum(os.times()[2:4]) - cpu_before_s, 1),
        "memory_mb": round(peak_bytes / 1e6),
        "planted": len(range(0, files, STRAGGLER_EVERY)),
        "named": sum(device["verdict"] == "slow" for device in ranking["devices"]),
        "unreadable": len(ranking["unreadable"]),
    }


def simulate(fleets: int, on_own_speed: bool) -> dict[str, int]:
    """Fleets of 500 with a 2% spread, 0.5% of noise in each row, and three stragglers."""
    random = np.random.default_rng(1)
    nominal = [summarise(gpu_run(number)) for number in range(500)]
    planted = {"0", "1", "2"}
    found = false_alarms = 0
    for _ in range(fleets):
        speeds = random.normal(1, 0.02, 500)
        speeds[:3] = 0.88 * (speeds[:3] if on_own_speed else 1)
        tflops = np.outer(speeds, nominal[0].tflops)
        tflops *= random.normal(1, 0.005, tflops.shape)
        devices = [replace(each, file=str(i), tflops=tflops[i]) for i, each in enumerate(nominal)]
        named = {device.file for device in rank_summaries(devices).outliers}
        found += len(named & planted)
        false_alarms += bool(named - planted)
    return {"planted": 3 * fleets, "found": found, "fleets_with_a_false_alarm": false_alarms}


def from_real_runs(files: list[Path], fleets: int) -> dict[str, dict[str, object]]:
    """Healthy and sick fleets whose cards have a real run's rows and readings."""
    random = np.random.default_rng(2)
    reals = [read_run(file) for file in files]
    for real in reals:
        rows = (row for row in real.results if row.kernel == "vendor" and row.m in SIZES)
        real.results = [
            row for row in rows if row.dtype in ("fp32", "fp16") and row.device != "cpu"
        ]
        real.plan = real.plan.model_copy(update={"cases": [row.case for row in real.results]})

    def card(number: int, speed: float = 1, hotter_c: float = 0, **sickness: object) -> Summary:
        real = reals[random.integers(len(reals))]
        hottest_c = max(row.energy.telemetry.temperature_c for row in real.results if row.energy)
        hotter_c += min(round(random.normal(62, WARMTH_C)), 85) - hottest_c
        speed *= random.normal(1, SPREAD)
        run = like_real(real, number, speed, noise=random, hotter_c=hotter_c, **sickness)
        return summarise(run, str(number))

    # Drawing from one stock of cards takes a fraction of the time of making each fleet afresh.
    stock = [card(number) for number in range(5000)]

    def healthy(size: int) -> list[Summary]:
        return [stock[place] for place in random.choice(len(stock), size, replace=False)]

    statuses = {
        size: Counter(rank_summaries(healthy(size)).exit_status for _ in range(fleets))
        for size in FLEET_SIZES
    }
    named, borderline, passed = (defaultdict(dict) for _ in range(3))
    for name, sickness in SICKNESSES.items():
        for sick in (1, 5, 8):
            planted = range(len(stock), len(stock) + sick)
            verdicts = Counter()
            for _ in range(fleets // 10):
                cards = [*healthy(8 - sick), *(card(number, **sickness) for number in planted)]
                ranked = rank_summaries(cards).devices
                verdicts.update(each.verdict for each in ranked if int(each.file) in planted)
            for shares, kinds in (
                (named, OUTLIER_VERDICTS),
                (borderline, ["borderline"]),
                (passed, ["ok"]),
            ):
                share = sum(verdicts[kind] for kind in kinds) / verdicts.total()
                shares[name][f"{sick} of 8"] = round(share, 3)
    return {
        "healthy fleets": {
            "fleets": fleets,
            "false_alarms": {size: seen[Exit.BAD_VERDICT] for size, seen in statuses.items()},
            "cannot_tell": {size: seen[Exit.CANNOT_TELL] for size, seen in statuses.items()},
        },
        "sick fleets": dict(named),
        "sick and called borderline": dict(borderline),
        "sick and called ok": dict(passed),
    }


def sweep_locally(folder: Path, heat: str) -> dict[str, object]:
    started_s = time.monotonic()
    status = fleet.run("local", folder, device="cuda", heat=heat, progress=False)
    time_s = time.monotonic() - started_s
    devices = fleet.rank(folder).devices
    return {
        "time_s": round(time_s, 1),
        "jobs": [(job.state, job.detail) for job in status.jobs],
        "devices": [device.model_dump(exclude={"file"}, exclude_none=True) for device in devices],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--fleets", type=int, default=1000)
    parser.add_argument("--real", type=Path, nargs="+", default=[REAL_RUN], help="healthy runs")
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--heat", default="2s", help="for --local")
    arguments = parser.parse_args()
    figures: dict[str, object] = {"cpus": psutil.cpu_count()}

    def show(name: str, target: str, found: object) -> None:
        figures[name] = found
        print(f"{name} (target: {target})\n  {found}", flush=True)

    if arguments.local:
        found = sweep_locally(arguments.folder / "sweep", arguments.heat)
        show("local sweep", "done, with each GPU's UUID and PCI id", found)
    else:
        for name, (sizes, samples) in PLANS.items():
            found = time_ranking(arguments.files, sizes, samples)
            show(f"ranking, {name}", "10,000 files in under 20 s and 1000 MB", found)
        fleets = arguments.fleets
        target = f"all found, false alarms in under {fleets / 20:g} of {fleets} fleets"
        show("12% below the typical GPU", target, simulate(fleets, on_own_speed=False))
        show("12% below its own healthy speed", target, simulate(fleets, on_own_speed=True))
        for name, found in from_real_runs(arguments.real, fleets).items():
            show(name, "no sick GPU is ok, and under 1 healthy fleet in 20 has an alarm", found)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    saved = arguments.folder / ("fleet-local.json" if arguments.local else "fleet.json")
    saved.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
