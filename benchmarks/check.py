"""How long a verdict takes from a cold start, and how well it tells wrong kernels from right.

python benchmarks/check.py FOLDER                each GPU example, or those of --examples
python benchmarks/check.py FOLDER --device cpu   the PyTorch example
python benchmarks/check.py FOLDER --suite        the test suite's wrong and right kernels
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gemmeter.commands.check.findings import speed_sentences
from gemmeter.records.store import open_run

ROOT = Path(__file__).parents[1]
AUTOTUNED = "triton_autotuned.py:matmul"
EXAMPLES = ("naive.cu", "tiled.cu", "wmma.cu", "triton_matmul.py:matmul", AUTOTUNED)
CPU_EXAMPLE = "split_k.py:matmul"
VERDICT_TARGET_S, AUTOTUNED_TARGET_S = 15, 30
LEAST_WRONG, LEAST_RIGHT = 15, 6


def time_verdict(example: str, folder: Path, options: list[str]) -> dict[str, Any]:
    """The whole command as a user runs it, with nothing compiled beforehand."""
    out = folder / f"check-{example.partition('.')[0]}.json"
    command = ["check", f"examples/{example}", "--out", str(out), "--overwrite", *options]
    with tempfile.TemporaryDirectory() as cold:
        started_s = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "gemmeter", *command],
            cwd=ROOT,
            env=os.environ | dict.fromkeys(("TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), cold),
            capture_output=True,
            text=True,
        )
        took_s = time.perf_counter() - started_s
    out.with_suffix(".txt").write_text(done.stdout)
    target_s = AUTOTUNED_TARGET_S if example == AUTOTUNED else VERDICT_TARGET_S
    met = done.returncode == 0 and took_s <= target_s
    print(f"{example}: {took_s:.1f} s (target {target_s} s) {'met' if met else 'MISSED'}")
    for line in (
        speed_sentences(open_run(out)) if done.returncode == 0 else [done.stdout, done.stderr]
    ):
        print(f"    {line}", flush=True)
    return {"example": example, "verdict_s": took_s, "exit_status": done.returncode, "met": met}


def run_suite(device: Any, seeds: range) -> dict[str, Any]:
    sys.path.insert(0, str(ROOT / "tests"))
    from fakes.examining import examine
    from fakes.user_kernels import RIGHT, WRONG
    from fakes.witnesses import WITNESSES, WRONG_ON_SOME_OPERANDS

    found = {f: examine(f, dtype, device).faults for f, (_, dtype) in WRONG.items()}
    caught = sum(map(bool, found.values()))
    named = sum([fault.kind for fault in found[f]] == [kind] for f, (kind, _) in WRONG.items())
    print(f"wrong: {caught} of {len(WRONG)} caught, {named} named (target: all, of {LEAST_WRONG}+)")

    in_one_path = [*WITNESSES, *WRONG_ON_SOME_OPERANDS]
    escaped = [
        f.__name__ for f in in_one_path if not examine(f, "fp32", device, regimes=None).faults
    ]
    print(f"wrong in one path: {len(escaped)} of {len(in_one_path)} escaped {escaped}", flush=True)

    refused = []
    for seed in seeds:
        # The first seed has every shape, and the others the first trials and a few more.
        extent = {"regimes": None} if seed == seeds[0] else {"share": slice(None)}
        bad = [f for f in RIGHT if examine(f, "fp32", device, seed, **extent).faults]
        refused += [(function.__name__, seed) for function in bad]
        print(f"    seed {seed}: {len(bad)} of {len(RIGHT)} refused", flush=True)
    print(f"right: {len(refused)} refusals, {len(RIGHT)} kernels (target: 0, of {LEAST_RIGHT}+)")
    return {
        "wrong": len(WRONG),
        "caught": caught,
        "named": named,
        "wrong_in_one_path": len(in_one_path),
        "escaped": escaped,
        "right": len(RIGHT),
        "seeds": len(seeds),
        "refused": refused,
        "met": named == len(WRONG) and not refused,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suite", action="store_true")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--device")
    parser.add_argument("--examples", nargs="+", default=EXAMPLES)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    if arguments.suite:
        from gemmeter.devices.identity import describe

        device = next(iter(describe(arguments.device).devices.values()))
        figures = [run_suite(device, range(arguments.seeds))]
    else:
        examples = [CPU_EXAMPLE] if arguments.device == "cpu" else arguments.examples
        options = ["--device", arguments.device or "cuda:0"]
        figures = [time_verdict(example, folder, options) for example in examples]
    name = "check-suite.json" if arguments.suite else "check.json"
    (folder / name).write_text(json.dumps(figures, indent=1))
    sys.exit(not all(each["met"] for each in figures))


if __name__ == "__main__":
    main()
