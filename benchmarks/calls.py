"""What a call of `gemmeter.matmul` costs a Python program, by the wall clock.

On an H100 or H200: python benchmarks/calls.py FOLDER
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import gemmeter
from gemmeter import compat
from gemmeter.measure.timers import WallTimer

DEVICE = "cuda:0"
ROUNDS = 41
LOOPS = {
    "float32": (64, 512, 1024, 1200, 2048, 4096),
    "bfloat16": (64, 1023, 1024, 1150, 1279, 1535, 1790, 2048, 4096),
    "float64": (64, 1024, 2048),
    "complex64": (1024,),
}
FIRST_CALL = """
import time, torch, gemmeter
a, b = torch.randn(2, 2048, 2048, device="cuda")
torch.cuda.synchronize()
started_s = time.perf_counter()
gemmeter.matmul(a, b)
torch.cuda.synchronize()
print(time.perf_counter() - started_s)
"""


def loop(size: int, dtype: str) -> dict:
    """Time back-to-back calls, which take Python's time or the GPU's, whichever is longer."""
    a, b = (torch.randn(size, size, device=DEVICE, dtype=getattr(torch, dtype)) for _ in "ab")
    calls = [partial(gemmeter.matmul, a, b), partial(torch.matmul, a, b)]
    for call in calls:
        call()
    timers = [WallTimer([call], 100 if size <= 2048 else 10, 1e-4, DEVICE) for call in calls]
    # The host's speed drifts, so the two take many short turns, and each turn gives a ratio.
    rounds = [[timer.sample() for timer in timers] for _ in range(ROUNDS)]
    torch_s = statistics.median(theirs for _, theirs in rounds)
    time_s = torch_s * statistics.median(ours / theirs for ours, theirs in rounds)
    return {"size": size, "dtype": dtype, "time_s": time_s, "torch_s": torch_s}


def slowdown_beside_a_held_sm() -> float:
    """A one-block kernel spins on another stream, as a collective operation would."""
    a, b = torch.randn(2, 8192, 8192, device=DEVICE)
    other = torch.cuda.Stream()

    def time_s(is_held: bool) -> float:
        torch.cuda.synchronize()
        time.sleep(0.05)
        with torch.cuda.stream(other):
            compat.spin_gpu(60_000_000 if is_held else 1)
        started_s = time.perf_counter()
        gemmeter.matmul(a, b)
        torch.cuda.current_stream().synchronize()
        return time.perf_counter() - started_s

    time_s(False)
    return statistics.median(time_s(True) / time_s(False) for _ in range(5))


def first_call_s() -> float:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"TRITON_CACHE_DIR": empty}
        return float(subprocess.check_output([sys.executable, "-c", FIRST_CALL], env=environment))


if __name__ == "__main__":
    figures = {
        "device": torch.cuda.get_device_name(DEVICE),
        "first_call_s": first_call_s(),
        "loops": [loop(size, dtype) for dtype, sizes in LOOPS.items() for size in sizes],
        "held_sm_slowdown": slowdown_beside_a_held_sm(),
    }
    print(figures)
    Path(sys.argv[1], "calls.json").write_text(json.dumps(figures, indent=1) + "\n")
