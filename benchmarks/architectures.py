"""An older architecture's kernels, and what `gemmeter tune` makes of a GPU, on an H100 or H200.

python benchmarks/architectures.py FOLDER PART, where PART is one of these:
  ladder   our kernels as sm80, beside cuBLAS
  sm80     `gemmeter tune` as sm80, and then `gemmeter.matmul` on shapes that it has not seen
  native   the same with Hopper's kernels, and again with the shipped profile
"""

import json
import os
import statistics
import subprocess
import sys
import time
from functools import cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from shapes import random_problems

import gemmeter
from gemmeter.commands.tune.outcome import Drawn
from gemmeter.dropin.dispatch import Route, choose_for, is_surely_declined
from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.kernels.gpu.launch import Launch
from gemmeter.kernels.gpu.plan import cached_plan, meta_tensors
from gemmeter.kernels.gpu.views import signature_of
from gemmeter.measure import inputs
from gemmeter.measure.sampling import Policy, take_turns
from gemmeter.measure.timers import WallTimer
from gemmeter.records.problem import Problem
from gemmeter.stats.intervals import paired_speedup

DEVICE, SEED = "cuda:0", 6
BRIEF = 1e-3, Policy(least_warmup_s=0, warmup_cap_s=0, cap_s=0.004)
CLOSE = 4e-3, Policy(least_warmup_s=0, warmup_cap_s=0, cap_s=0.06)
"""Each gives the least seconds that a loop runs, and how long loops are sampled."""


def fresh_shapes() -> list[Drawn]:
    """Give three cubes, 200 shapes in fp32 and bf16, and 100 in the wide types, some symmetric."""
    cubes = [Problem(m=side, n=side, k=side, dtype="fp32") for side in (2048, 4096, 8192)]
    narrow = islice(random_problems(SEED, {"fp32": 1, "bf16": 1}), 200)
    wide_types = dict.fromkeys(("fp64", "complex128", "complex64"), 1)
    wide = random_problems(SEED, wide_types, span_us=(100, 8000), most_bytes=2e9)
    squares = (each for each in wide if 0.8 < each.m / each.n < 1.25)
    return [
        *map(Drawn, [*cubes, *narrow, *islice(wide, 85)]),
        *(Drawn(own_transpose(each), is_symmetric=True) for each in islice(squares, 15)),
    ]


def own_transpose(problem: Problem) -> Problem:
    layout = "rc" if problem.layout[0] == "r" else "cr"
    return problem.model_copy(update={"n": problem.m, "layout": layout})


def launches_for(drawn: Drawn) -> tuple[Launch, ...]:
    """Return what `gemmeter.matmul` now starts for a product, which is nothing if it declines."""
    a, b, c = map(signature_of, meta_tensors(drawn.problem))
    gpu, relation = gpu_at(0), (drawn.is_symmetric, False, False)
    route = choose_for(a, b, gpu, relation)
    if not isinstance(route, Route) or is_surely_declined(a[0], b[0], a[2]):
        return ()
    return tuple(cached_plan(route.planner, gpu, a, b, c, None, relation).launches)


@cache
def in_loops(drawn: Drawn, launches: tuple[Launch, ...]) -> dict:
    """Time Python loops of both calls in turns. An apparent loss is timed again, for longer.

    Where two profiles choose the same launches, one timing serves both.
    """
    a, b = inputs.operands(drawn.problem, DEVICE)
    b = a.mT if drawn.is_symmetric else b
    calls = [partial(gemmeter.matmul, a, b), partial(torch.matmul, a, b)]
    for call in 2 * calls:
        call()
    call_s = WallTimer(calls[1:], 1, 0, DEVICE).sample()
    for loop_s, policy in (BRIEF, CLOSE):
        timers = [WallTimer([call], 1 + int(loop_s / call_s), call_s, DEVICE) for call in calls]
        ours, theirs = (each.samples_s for each in take_turns(timers, policy))
        if (gain := paired_speedup(ours, theirs).value) > 0.96:
            break
    torch_s = statistics.median(theirs)
    return drawn.problem.model_dump(exclude={"fused"}) | {
        "is_symmetric": drawn.is_symmetric,
        "is_ours": bool(launches),
        "time_s": float(f"{torch_s / gain:.4g}"),
        "torch_s": float(f"{torch_s:.4g}"),
    }


def follow(home: str) -> list[dict]:
    """Time the fresh shapes with the profile in this folder, or else the shipped one."""
    os.environ["GEMMETER_HOME"] = home
    gpu_at.cache_clear()
    return [dict(in_loops(drawn, launches_for(drawn))) for drawn in fresh_shapes()]


def tune_and_try(path: Path, against_shipped: bool) -> None:
    with TemporaryDirectory() as home, TemporaryDirectory() as empty:
        started_s = time.perf_counter()
        with path.with_suffix(".txt").open("w") as printed:
            variables = os.environ | {"GEMMETER_HOME": home, "TRITON_CACHE_DIR": home}
            subprocess.run(["gemmeter", "tune"], env=variables, stdout=printed, check=True)
        figures = {"device": torch.cuda.get_device_name(DEVICE)}
        figures |= {"tune_s": round(time.perf_counter() - started_s, 1), "shapes": follow(home)}
        if against_shipped:
            for own, shipped in zip(figures["shapes"], follow(empty), strict=True):
                own |= {"shipped_s": shipped["time_s"], "shipped_torch_s": shipped["torch_s"]}
                own["is_ours_when_shipped"] = shipped["is_ours"]
    path.write_text(json.dumps(figures, separators=(",", ":")).replace("{", "\n{").lstrip() + "\n")


def ladder(path: Path) -> None:
    gemmeter.run(
        kernels="split,tensor,vendor",
        dtypes="fp64,fp32,fp16,int8",
        sizes="4096,8192",
        layouts="rc",
        energy=False,
        time_cap_s=0.08,
        out=path,
        overwrite=True,
        progress=False,
    )


if __name__ == "__main__":
    folder, part = Path(sys.argv[1]), sys.argv[2]
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["GEMMETER_ARCH"] = {"ladder": "sm80", "sm80": "sm80", "native": ""}[part]
    if part == "ladder":
        ladder(folder / "as-sm80.json")
    else:
        tune_and_try(folder / f"tune-{part}.json", against_shipped=part == "native")
