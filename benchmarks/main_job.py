"""How long the default run and `--quick` take from the command line.

Usage: python benchmarks/main_job.py FOLDER [NAME...]. A GPU's `default` is meant to follow one
earlier run, which compiles the kernels and chooses cuBLAS's algorithms. The CPU's `cpu` includes
Numba's first compile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = {"default": ("--device cuda", 60), "quick": ("--quick", 15), "cpu": ("--device cpu", 30)}
"""Each job's options, and its target in seconds."""


def time_job(name: str, folder: Path) -> float:
    options, target_s = JOBS[name]
    out = folder / ("default.json" if name == "cpu" else f"{name}.json")
    command = ["run", *options.split(), "--out", str(out), "--overwrite"]
    with tempfile.TemporaryDirectory() as empty:
        cold = {} if name == "default" else {"GEMMETER_HOME": empty, "NUMBA_CACHE_DIR": empty}
        started_s = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "gemmeter", *command], env=os.environ | cold)
        time_s = time.perf_counter() - started_s
    verdict = "met" if time_s <= target_s and not done.returncode else "MISSED"
    print(f"{name}: {time_s:.1f} s, exit {done.returncode} (target: {target_s} s) {verdict}")
    return round(time_s, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=["default", "quick"], help=", ".join(JOBS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    times_s = {}
    for name in options.names:
        times_s[name] = time_job(name, options.folder)
        (options.folder / "durations.json").write_text(json.dumps(times_s, indent=1) + "\n")


if __name__ == "__main__":
    main()
