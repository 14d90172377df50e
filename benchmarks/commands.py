"""The time of the commands that measure nothing, each on a small input and a large one.

Usage: python benchmarks/commands.py FOLDER. It needs no GPU, and saves commands.json in FOLDER.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fakes.configs import GPT2, LLAMA_70B
from fakes.h100 import make_run

STORED_RUNS = 20
ROWS = (150, 1500)
GEMMETER = [sys.executable, "-m", "gemmeter"]
PYTHON = [sys.executable, "-c"]
COMMANDS = {
    "--help": [*GEMMETER, "--help"],
    "list": [*GEMMETER, "list"],
    "compare": [*GEMMETER, "compare"],
    "recommend": [*GEMMETER, "recommend", "latest"],
    "report as HTML": [*GEMMETER, "report", "--out", "page.html", "--overwrite"],
    "report as Markdown": [*GEMMETER, "report", "--out", "page.md", "--overwrite"],
    "report as CSV": [*GEMMETER, "report", "--out", "rows.csv", "--overwrite"],
    "load()": [*PYTHON, "import gemmeter; gemmeter.load()"],
    "a run in a notebook": [*PYTHON, "import gemmeter; gemmeter.open_run('latest')._repr_html_()"],
}
TARGETS_S = {"--help": 0.3, "list": 1, "compare": 1, "report as HTML": 5}
"""These hold for the smaller runs."""


def cost(command: list[str], folder: str) -> dict[str, float]:
    started_s = time.perf_counter()
    store = os.environ | {"GEMMETER_HOME": folder}
    process = subprocess.Popen(command, cwd=folder, env=store, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return {
        "time_s": round(time.perf_counter() - started_s, 3),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 3),
        # A child inherits this process's peak, so a small figure is only an upper bound.
        "memory_mb": round(usage.ru_maxrss / 1e3),
    }


def costs(rows: int) -> dict[str, dict]:
    shapes = [(256 + 64 * step, 1024, 1024) for step in range(rows // 10)]
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "runs").mkdir()
        for seed in range(STORED_RUNS):
            run = make_run(shapes, seed=seed, energy=True)
            Path(folder, "runs", f"{seed}.json").write_text(run.model_dump_json())
        print(f"\n{STORED_RUNS} stored runs of {rows:,} rows: first call, then a later one")
        for name, command in COMMANDS.items():
            first, later = cost(command, folder), cost(command, folder)
            found[name] = {"first": first, "later": later}
            target = f"  (target: {TARGETS_S[name]} s)" if name in TARGETS_S else ""
            print(
                f"{name:20}{first['time_s']:6.2f} s{later['time_s']:6.2f} s"
                f"{later['cpu_s']:6.2f} s CPU{target * (rows == ROWS[0])}"
            )
        print(f"The page has {Path(folder, 'page.html').stat().st_size / 1e6:.1f} MB.")
    return found


def listing_cost(name: str, settings: dict) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings))
        found = cost([*GEMMETER, "model", "config.json", "--phase", "train", "--list"], folder)
    print(
        f"Listing a training step of {name}: {found['time_s']:.1f} s, {found['memory_mb']} MB"
        " (target: 20 s and 2 GB)"
    )
    return found


def main(folder: Path) -> None:
    models = {"GPT-2": GPT2, "Llama 70B": LLAMA_70B}
    found = {
        "listing": {name: listing_cost(name, settings) for name, settings in models.items()},
        "runs": {rows: costs(rows) for rows in ROWS},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "commands.json").write_text(json.dumps(found, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
