"""The error rates of `gemmeter compare`, on real runs.

    python benchmarks/gate.py                 judge the runs in results/gate, with no GPU
    python benchmarks/gate.py NAME RUN...     first reduce these runs to results/gate/NAME.csv

Give unchanged runs of one plan of square products, each made by its own `gemmeter run`. It saves
results/gate/verdicts.json. gate_trials.py tries `run --against` and `ab`.
"""

import json
import math
import sys
from collections import Counter
from itertools import pairwise, permutations
from pathlib import Path
from statistics import median, stdev

import gemmeter
from gemmeter.stats.grouping import grouped

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fakes import recorded_runs

LARGEST_PLANTED, MOST_PLANTED_RUNS = 8192, 8
GPU_FACTOR, CPU_FACTOR = 1.05, 3.3


def spreads(runs):
    """Give the median row's standard deviation between runs, in time and in joules."""
    rows = (row for run in runs for row in run.results if row.device == run.plan.device)
    found = {}
    by_case = grouped(rows, lambda row: (row.case, row.threads)).values()
    for figure in ("time_s", "energy_j"):
        logs = [[math.log(v) for row in same if (v := getattr(row, figure))] for same in by_case]
        deviations = [stdev(each) for each in logs if len(each) > 1]
        found[figure] = median(deviations) if deviations else None
    return found


def planted(runs):
    """Slow each row in turn, and count how often it is the row that fails."""
    factor = GPU_FACTOR if runs[0].plan.on_gpu else CPU_FACTOR
    outcomes = []
    for base, new in pairwise([*runs, runs[0]]):
        for row in new.results:
            if row.time_s and row.device == new.plan.device and row.m <= LARGEST_PLANTED:
                found = gemmeter.compare(base, recorded_runs.slowed(new, row, factor))
                failed = [each for each in found.rows if each.gate == "regression"]
                outcomes.append(
                    (row.kernel, row.problem) in [(r.kernel, r.problem) for r in failed]
                )
    return {"factor": factor, "tried": len(outcomes), "caught": sum(outcomes)}


def verdicts(pairs):
    return Counter(gemmeter.compare(*pair).verdict for pair in pairs)


def judge(name):
    unchanged = [run for run in recorded_runs.load(name) if run.label != "slowed"]
    return {
        "runs": len(unchanged),
        "rows": len(unchanged[0].results),
        "spread": spreads(unchanged),
        "all": verdicts(permutations(unchanged, 2)),
        "planted": planted(unchanged[-MOST_PLANTED_RUNS:]),
        "really slowed": verdicts(
            (a, b) for a, b in pairwise(recorded_runs.load(name)) if b.label == "slowed"
        ),
    }


def main(name=None, *paths):
    if name:
        recorded_runs.store(name, list(map(gemmeter.open_run, paths)))
    found = {path.stem: judge(path.stem) for path in sorted(recorded_runs.FOLDER.glob("*.csv"))}
    text = json.dumps(found, indent=1)
    (recorded_runs.FOLDER / "verdicts.json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
