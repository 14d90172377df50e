"""Run files of simulated GPUs, as a fleet sweep's default plan leaves them."""

import math
from datetime import datetime, timedelta, timezone

import numpy as np

from gemmeter.records.base import Estimate
from gemmeter.records.energy import Energy, Telemetry
from gemmeter.records.environment import Device, Environment
from gemmeter.records.fleet import FleetMember
from gemmeter.records.plan import Case, Plan
from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.stats import standards

START = datetime(2026, 1, 1, tzinfo=timezone.utc)
TFLOPS = {"fp32": 52.5, "fp16": 770.0}
HELD = {"fp32": 0.99, "fp16": 0.86}
SIZES = (4096, 8192)


def gpu_run(
    number,
    speed=1.0,
    *,
    only=lambda dtype, sustained: True,
    name="NVIDIA H100 80GB HBM3",
    limit_w=700,
    default_limit_w=None,
    setup=None,
    cluster="north",
    driver="580.65",
    hour=0,
    sizes=SIZES,
    samples=1,
    noise=None,
    clock_mhz=1500,
    temperature_c=62,
    power_w=690,
    reasons=("power cap",),
    other_processes=0,
):
    """GPU `number` of a cluster with eight to a node, at `speed` in the work that `only` picks."""

    def tflops(dtype, size, sustained):
        jitter = 1 + noise.normal(0, 0.005) if noise else 1
        base = TFLOPS[dtype] * (HELD[dtype] if sustained else 1) * size / (size + 100)
        return base * (speed if only(dtype, sustained) else 1) * jitter

    def about(value):
        return Estimate(value=value, low=value * 0.995, high=value * 1.005)

    burst = Telemetry(clock_mhz=1980, temperature_c=45, throttle_reasons=[], other_processes=0)
    loaded = Telemetry(
        clock_mhz=clock_mhz,
        temperature_c=temperature_c,
        throttle_reasons=list(reasons),
        other_processes=other_processes,
    )
    cases = [
        Case(kernel="vendor", device="cuda:0", dtype=dtype, m=size, n=size, k=size)
        for size in sizes
        for dtype in TFLOPS
    ]
    results = []
    for case in cases:
        rate = tflops(case.dtype, case.m, False)
        time_s = case.flops / rate / 1e12
        row = Result(
            **dict(case),
            status="ok",
            error=1.1e-6,
            time_s=time_s,
            samples_s=[time_s * (1 + 0.003 * math.sin(i)) for i in range(samples)],
            tflops=rate,
            telemetry=burst,
        )
        if case.m == sizes[-1]:
            held = tflops(case.dtype, case.m, True)
            row.power_w, row.energy_j = power_w, power_w * case.flops / held / 1e12
            row.energy = Energy(
                energy_j=about(row.energy_j),
                power_w=about(power_w),
                gflop_per_j=about(1000 * held / power_w),
                sustained_tflops=about(held),
                scope="gpu",
                source="NVML",
                telemetry=loaded,
            )
        results.append(row)

    node, index = divmod(number, 8)
    uuid = f"GPU-{number:08x}-{cluster}"
    pci_id = f"00000000:{0x18 + 0x10 * index:02X}:00.0"
    device = Device(
        id="cuda:0",
        name=name,
        uuid=uuid,
        pci_id=pci_id,
        power_limit_w=limit_w,
        default_power_limit_w=default_limit_w,
    )
    return Run(
        created=START + timedelta(hours=hour),
        complete=True,
        environment=Environment(
            host=f"gpu{node:03}",
            device_name=name,
            device_uuid=uuid,
            devices={"cuda:0": device},
            versions={"driver": driver, "cuda": "13.0", "torch": "2.11.0"},
        ),
        plan=Plan(device="cuda:0", cases=cases, energy_cases=cases[-len(TFLOPS) :]),
        results=results,
        fleet=FleetMember(
            sweep="feed42",
            scheduler="slurm",
            cluster=cluster,
            setup=setup,
            gpu_index=index,
            devices_loaded=8,
        ),
    )


def healthy_runs(count, seed=0, spread=0.02, first=0, **traits):
    random = np.random.default_rng(seed)
    return [
        gpu_run(first + number, random.normal(1, spread), noise=random, **traits)
        for number in range(count)
    ]


def save(folder, runs):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:05}.json" for number in range(len(runs))]
    for path, run in zip(paths, runs, strict=True):
        path.write_text(run.model_dump_json())
    return paths


def take_as_standard(monkeypatch, run):
    """Have this run stand for its model, wherever other cards have moved the shipped table."""
    table = standards.make_own_standards([run])
    monkeypatch.setattr(standards, "_own_standards", lambda: table)


def like_real(real, number, speed=1.0, *, noise=None, **sickness):
    """Another card of a real run's model, with that run's readings, changed by `ail`."""
    rows = [row.model_copy() for row in real.results]
    card = real.environment.devices["cuda:0"]
    card = card.model_copy(update={"default_power_limit_w": card.power_limit_w})
    if limit_w := sickness.pop("limit_w", None):
        card.power_limit_w = limit_w
    for row in rows:
        ail(row, speed * (noise.normal(1, 0.005) if noise else 1), **sickness)
    names = {"host": f"gpu{number:03}", "device_uuid": f"GPU-{number}", "devices": {"cuda:0": card}}
    environment = real.environment.model_copy(update=names)
    return real.model_copy(update={"results": rows, "environment": environment})


def ail(row, speed, *, dtype=None, sustained=1.0, hotter_c=0, clock=1.0, watts=1.0, reasons=None):
    """Scale a row's speeds and readings. With `dtype`, the rows of other types are left alone."""

    def changed(seen, clock):
        return seen and seen.model_copy(
            update={
                "clock_mhz": seen.clock_mhz and seen.clock_mhz * clock,
                "temperature_c": seen.temperature_c and seen.temperature_c + hotter_c,
                "throttle_reasons": seen.throttle_reasons if reasons is None else reasons,
            }
        )

    if row.status != "ok" or dtype not in (None, row.dtype):
        return
    row.tflops, row.telemetry = row.tflops * speed, changed(row.telemetry, clock)
    if energy := row.energy:
        held = energy.sustained_tflops.value * speed * sustained
        row.power_w *= watts
        row.energy = energy.model_copy(
            update={
                "sustained_tflops": Estimate(value=held, low=held, high=held),
                "telemetry": changed(energy.telemetry, clock * sustained),
            }
        )
