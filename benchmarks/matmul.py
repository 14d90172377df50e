"""`gemmeter.matmul` and the kernels behind it, in turns with their peers. Needs an H100 or H200.

From the repository's root: python benchmarks/matmul.py FOLDER [NAME...] [--deepbench CSV].
A suite of a few shapes is saved as an ordinary run file, and one of many shapes as its totals.
`benchmarks/targets.py` holds them against their targets.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from gemmeter import formatting
from gemmeter.kernels.interface import Kernel, Product
from gemmeter.measure.planning import make_plan
from gemmeter.measure.request import Request, Saved
from gemmeter.measure.runner import Runner
from gemmeter.measure.study import Study
from gemmeter.records.environment import Device, Environment
from gemmeter.records.plan import Case
from gemmeter.records.problem import Problem
from gemmeter.records.run import Run
from gemmeter.stats.grouping import grouped
from gemmeter.stats.intervals import paired_speedup

TORCH, COMPILED = "torch.matmul", "torch.compile"
UNALIGNED = "4095x4095x4095,4097x4097x4097,8192x50257x768,8192x768x50257,5124x9124x2560"
MANY_SHAPES_CAP_S = 0.012


class PyTorch(Kernel):
    """This is the call that programs make. Unlike `vendor`, it may add slices of K in 16 bits."""

    def __init__(self, compiled: bool) -> None:
        self.compiled = compiled

    def refusal(self, problem: Problem, device: Device) -> None:
        return None

    def prepare(self, problem: Problem, device: Device) -> Product:
        import torch

        def product(a, b, out):
            return torch.matmul(a, b)

        if not self.compiled:
            return product
        torch.compiler.reset()  # Past eight shapes it would quietly stop compiling.
        return torch.compile(product, dynamic=False)


class Suite(NamedTuple):
    options: dict[str, Any]
    sustained: Callable[[Case], bool] = lambda _: False
    """This picks the rows that also get an energy window."""
    peers: tuple[str, ...] = ()


def suites(deepbench: Path | None) -> dict[str, Suite]:
    fp32 = {"kernels": "auto,vendor", "dtypes": "fp32", "sizes": "4096"}
    found = {
        "complex": Suite(
            {
                "kernels": "split,vendor",
                "dtypes": "complex128,complex64",
                "sizes": "1024,4096,8192",
            },
            lambda case: case.m == 8192,
        ),
        "unaligned": Suite(
            {"kernels": "auto", "dtypes": "bf16", "shapes": f"1023x1023x1023,{UNALIGNED}"},
            lambda case: case.m == 4095 and case.kernel != COMPILED,
            peers=(TORCH, COMPILED),
        ),
        "layouts": Suite(fp32 | {"layouts": "all"}),
        **{
            f"inputs-{kind}": Suite(fp32 | {"inputs": kind})
            for kind in ("relu", "positive", "wide", "scaled")
        },
        "int8": Suite({"kernels": "auto,vendor,torch", "dtypes": "int8", "sizes": "8192"}),
    }
    if deepbench:
        options = {"kernels": "auto", "dtypes": "fp32,bf16", "shapes_file": deepbench}
        found["deepbench"] = Suite(options | {"time_cap_s": MANY_SHAPES_CAP_S}, peers=(TORCH,))
    return found


def measure(name: str, suite: Suite, runner: Runner, environment: Environment, out: Path) -> Run:
    plan = make_plan(Request(**suite.options, energy=False), environment.devices["cuda:0"])
    plan.cases += [
        case.model_copy(update={"kernel": peer}) for peer in suite.peers for case in plan.cases
    ]
    plan.energy_cases = list(filter(suite.sustained, plan.cases))
    with Study("run", Saved(label=name, out=out, overwrite=True), runner) as study:
        study.environment = environment
        study.new_run(plan, command=["python", "benchmarks/matmul.py", "results/matmul", name])
        study.measure()
    return study.run


def totals(run: Run) -> dict[str, Any]:
    """Sum up `auto` against `torch.matmul` in each type. A repeated shape counts each time."""
    counts = Counter({weight.problem: weight.count for weight in run.plan.weights})
    peers = {row.problem: row for row in run.results if row.kernel == TORCH and row.time_s}
    ours = [r for r in run.results if r.kernel == "auto" and r.time_s and r.problem in peers]
    by_dtype = {}
    for dtype, rows in grouped(ours, lambda row: row.dtype).items():
        gains = {
            formatting.shape(row): paired_speedup(row.samples_s, peers[row.problem].samples_s).value
            for row in rows
        }
        by_dtype[dtype] = {
            "shapes": len(rows),
            "time_s": sum(row.time_s * (counts[row.problem] or 1) for row in rows),
            "torch_s": sum(peers[row.problem].time_s * (counts[row.problem] or 1) for row in rows),
            "mean_gain": geometric_mean(gains.values()),
            "worst_gains": dict(sorted(gains.items(), key=lambda item: item[1])[:5]),
        }
    return {"device": run.environment.device_name, "faults": faults(run), "dtypes": by_dtype}


def faults(run: Run) -> list[str]:
    return [
        f"{row.kernel} {row.dtype} {formatting.shape(row)} is {row.status}: {row.reason}"
        for row in run.results
        if row.status != "ok"
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the suites to run: by default, all")
    parser.add_argument("--deepbench", type=Path, help="a shapes file of DeepBench's products")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    kernels = {TORCH: PyTorch(compiled=False), COMPILED: PyTorch(compiled=True)}
    with TemporaryDirectory() as scratch, Runner(kernels=kernels) as runner:
        known, environment = suites(options.deepbench), runner.probe("cuda:0")
        for name in options.names or known:
            started_s, suite = time.perf_counter(), known[name]
            out = options.folder / f"{name}.json"
            if "shapes_file" in suite.options:
                run = measure(name, suite, runner, environment, Path(scratch, out.name))
                out.write_text(json.dumps(totals(run), indent=1) + "\n")
            else:
                run = measure(name, suite, runner, environment, out)
            took_s = time.perf_counter() - started_s
            print(f"{name}: {len(run.results)} rows in {took_s:.0f} s", *faults(run), sep="\n  ")


if __name__ == "__main__":
    main()
