"""`gemmeter.matmul` and the kernels behind it, in turns with their peers. Needs an H100 or H200.

From the repository's root: python benchmarks/matmul.py FOLDER [NAME...]
Each suite is saved as a run file, which `benchmarks/targets.py` holds against its targets.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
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

TORCH, COMPILED = "torch.matmul", "torch.compile"
UNALIGNED = "4095x4095x4095,4097x4097x4097,8192x50257x768,8192x768x50257,5124x9124x2560"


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


def suites() -> dict[str, Suite]:
    fp32 = {"kernels": "auto,vendor", "dtypes": "fp32", "sizes": "4096"}
    return {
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
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    kernels = {TORCH: PyTorch(compiled=False), COMPILED: PyTorch(compiled=True)}
    with Runner(kernels=kernels) as runner:
        known, environment = suites(), runner.probe("cuda:0")
        for name in options.names or known:
            started_s = time.perf_counter()
            run = measure(name, known[name], runner, environment, options.folder / f"{name}.json")
            took_s = time.perf_counter() - started_s
            print(f"{name}: {len(run.results)} rows in {took_s:.0f} s", *faults(run), sep="\n  ")


if __name__ == "__main__":
    main()
