"""Real runs, reduced to the figures that the gate reads. They are in results/gate.

Each file holds one machine's runs of one plan. Of a row's samples it keeps the median and the ends
of its interval, or all of them if they are few. docs/results.md says which runs the rule was
set on.
"""

import csv
from datetime import datetime, timedelta, timezone
from functools import cache
from itertools import cycle
from pathlib import Path
from statistics import median

from gemmeter.records.base import Estimate
from gemmeter.records.energy import Energy, Telemetry
from gemmeter.records.environment import Device, Environment
from gemmeter.records.plan import Plan
from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.stats.grouping import grouped
from gemmeter.stats.intervals import median_estimate

FOLDER = Path(__file__).parents[2] / "results" / "gate"
_AS_THEY_ARE = ("device", "kernel", "dtype", "layout", "status", "timer", "threads", "queued_share")
_MOST_KEPT = 7
_START = datetime(2027, 1, 1, tzinfo=timezone.utc)


def store(name, runs):
    measured = {row.case for run in runs for row in run.results if row.status == "ok"}
    lines = [
        _line(number, run, row)
        for number, run in enumerate(runs)
        for row in run.results
        if row.case in measured
    ]
    with (FOLDER / f"{name}.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, lines[0], lineterminator="\n")
        table.writeheader()
        table.writerows(lines)


@cache
def load(name):
    """The runs are shared between callers, so change only copies of them."""
    with (FOLDER / f"{name}.csv").open(newline="") as file:
        by_run = grouped(csv.DictReader(file), lambda line: int(line["run"]))
    return [_run(name, number, lines) for number, lines in by_run.items()]


def slowed(run, row, factor):
    """The run with one row's samples stretched."""
    times = {"time_s": row.time_s * factor, "samples_s": [s * factor for s in row.samples_s]}
    rows = [each.model_copy(update=times) if each is row else each for each in run.results]
    return run.model_copy(update={"results": rows})


def _line(number, run, row):
    samples_s, energy = row.samples_s, row.energy
    if len(samples_s) > _MOST_KEPT:
        samples_s = [end for _, end in median_estimate(samples_s)]
    return {
        "run": number,
        "label": "slowed" if run.label == "slowed" else "",
        "size": row.m if row.is_square else f"{row.m}x{row.n}x{row.k}",
        **{name: getattr(row, name) for name in _AS_THEY_ARE},
        "queued_share": row.queued_share and round(row.queued_share, 2),
        "device_threads": run.environment.devices[row.device].threads,
        "other_processes": (row.telemetry and row.telemetry.other_processes) or None,
        "throttle_reasons": "+".join((row.telemetry and row.telemetry.throttle_reasons) or ()),
        "error": None if row.error is None else f"{row.error:.1e}",
        "time_us": " ".join(f"{1e6 * each:.5g}" for each in samples_s),
        "energy_j": _text(energy and energy.energy_j),
        "sustained_tflops": _text(energy and energy.sustained_tflops),
    }


def _text(estimate):
    return estimate and " ".join(f"{end:.5g}" for _, end in estimate)


def _estimate(text):
    value, low, high = map(float, text.split())
    return Estimate(value=value, low=low, high=high)


def _run(name, number, lines):
    rows = list(map(_row, lines))
    devices = {
        line["device"]: Device(id=line["device"], name=name, threads=line["device_threads"] or None)
        for line in lines
    }
    cases, metered = [row.case for row in rows], [row.case for row in rows if row.energy]
    return Run(
        created=_START + timedelta(minutes=number),
        label=lines[0]["label"] or None,
        complete=True,
        environment=Environment(host=name, device_name=name, devices=devices),
        plan=Plan(device=rows[0].device, cases=cases, energy_cases=metered),
        results=rows,
    )


def _row(line):
    fields = {name: line[name] or None for name in (*_AS_THEY_ARE, "error")}
    row = Result(**fields, **dict(zip("mnk", cycle(line["size"].split("x")))))
    row.telemetry = Telemetry(
        other_processes=line["other_processes"] or 0,
        throttle_reasons=list(filter(None, line.get("throttle_reasons", "").split("+"))),
    )
    if line["time_us"]:
        samples_s = row.samples_s = [1e-6 * float(word) for word in line["time_us"].split()]
        row.time_s = median(samples_s)
        row.time_low_s, row.time_high_s = min(samples_s), max(samples_s)
        if row.timer == "single launch":
            row.samples_s = [row.time_s]
    if line["energy_j"]:
        joules, rate = _estimate(line["energy_j"]), _estimate(line["sustained_tflops"])
        row.energy_j = joules.value
        row.energy = Energy.model_construct(
            energy_j=joules, sustained_tflops=rate, scope="gpu", source="recorded"
        )
    return row
