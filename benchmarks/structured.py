"""`gemmeter.matmul` on symmetric products, and in FP64 on the kinds of matrix that science has.

On an H100 or H200: python benchmarks/structured.py FOLDER
"""

import json
import statistics
import sys
from functools import partial
from pathlib import Path

import torch

import gemmeter
from gemmeter.measure.sampling import Policy, take_turns
from gemmeter.measure.timers import QueueTimer
from gemmeter.measure.verify import verify_all
from gemmeter.records.problem import STORAGE, Problem

DEVICE, SIZE, VERIFIED_ROWS = "cuda:0", 8192, 256
SYMMETRIC_TARGETS = {"fp32": 8, "fp64": 2.7, "bf16": 1.7}
GUARD_FAILS_TARGET = 0.8


def normal(dtype: str = "fp64") -> torch.Tensor:
    return torch.randn(SIZE, SIZE, device=DEVICE, dtype=getattr(torch, STORAGE[dtype].operand))


def matrices():
    """Yield each product's name, type, operands and target."""
    for dtype, target in SYMMETRIC_TARGETS.items():
        a = normal(dtype)
        yield "A times its transpose", dtype, a, a.T, target
    a, b = normal(), normal()
    places = torch.arange(SIZE, device=DEVICE, dtype=torch.float64)
    cosines = torch.cos(torch.pi / SIZE * torch.outer(places + 0.5, places + 0.5))
    yield "orthogonal (a cosine transform)", "fp64", cosines * (2 / SIZE) ** 0.5, b, None
    yield "two covariance matrices", "fp64", a.cov(), b.cov(), None
    points = torch.rand(SIZE, 3, device=DEVICE, dtype=torch.float64)
    kernel = torch.exp(-(torch.cdist(points, points) ** 2) / (2 * 0.2**2))
    yield "a smooth kernel", "fp64", kernel, b, None
    units = 10 ** (6 * torch.rand_like(places) - 3)
    yield "columns in mixed units", "fp64", a * units, b, None
    yield "triangular times dense", "fp64", a.tril(), b, None
    yield "two lower triangular", "fp64", a.tril(), b.tril(), None
    for dtype in ("fp64", "complex128", "complex64"):
        a, b = normal(dtype).mul_(units**2), normal(dtype).div_(units[:, None] ** 2)
        yield "scaled oppositely along K", dtype, a, b, GUARD_FAILS_TARGET


def measure(name: str, dtype: str, a: torch.Tensor, b: torch.Tensor, target: float | None) -> dict:
    calls = [partial(gemmeter.matmul, a, b), partial(torch.matmul, a, b)]
    rows = slice(None, None, SIZE // VERIFIED_ROWS)
    problem = Problem(m=VERIFIED_ROWS, n=SIZE, k=SIZE, dtype=dtype)
    ours, theirs = verify_all(problem, a[rows], b, [call()[rows] for call in calls])
    timers = [QueueTimer([call], 1, 1e-2, DEVICE) for call in calls]
    timings = take_turns(timers, Policy(least_warmup_s=0, warmup_cap_s=0, cap_s=0.05, rest_ratio=2))
    time_s, torch_s = (statistics.median(timing.samples_s) for timing in timings)
    wanted = f" (target {target}x)" if target else ""
    print(f"{dtype}, {name}: {torch_s / time_s:.2f}x{wanted}", ours.fault or "", flush=True)
    return {
        "name": name,
        "dtype": dtype,
        "size": SIZE,
        "time_s": time_s,
        "torch_s": torch_s,
        "target": target,
        "error": ours.error,
        "torch_error": theirs.error,
        "fault": ours.fault,
    }


def main() -> None:
    torch.manual_seed(0)
    found = {"gpu": torch.cuda.get_device_name(), "rows": [measure(*each) for each in matrices()]}
    Path(sys.argv[1], "structured.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main()
