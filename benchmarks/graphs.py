"""The targets of `gemmeter graphs`, on a GPU: python benchmarks/graphs.py FOLDER"""

import sys
from pathlib import Path

import gemmeter
from gemmeter.commands.graphs.view import view
from gemmeter.records.run import Run
from gemmeter.render.terminal import show
from gemmeter.stats.intervals import paired_speedup

LARGE_POWERS = (20, 24)
SIZES = [2**power for power in (10, 16, *LARGE_POWERS)]
MATRIX_SIZES = [64, 1024]


def print_targets(run: Run) -> None:
    assert run.graphs
    points = {point.size: point for point in run.graphs.points if point.workload == "elementwise"}

    def speedup(size: int, name: str, over: str) -> str:
        samples_s = {row.kernel: row.samples_s for row in run.results if row.m == size}
        fast_s, slow_s = (samples_s[f"elementwise/{each}"] for each in (name, over))
        if not (fast_s and slow_s):
            return "not measured"
        return f"{paired_speedup(fast_s, slow_s).value:.2f}x"

    print("\nAt 2^10, against plain launches (target: the graph at least 4x)")
    for name in ("graph", "compiled", "compiled-graph"):
        print(f"  {name}: {speedup(2**10, name, over='plain')}")
    print("From 2^20 up, against the graph (target: fused at least 2.5x)")
    for power in LARGE_POWERS:
        names = ("fused-graph", "fused", "compiled-graph", "compiled")
        figures = (f"{name} {speedup(2**power, name, over='graph')}" for name in names)
        print(f"  2^{power}: {', '.join(figures)}")
    print("At 2^24, the fused kernel's bandwidth (target: at least 90% of a copy's)")
    fused_gb_s, copy_gb_s = points[2**24].fused_bandwidth_gb_s, points[2**24].copy_bandwidth_gb_s
    if fused_gb_s and copy_gb_s:
        print(f"  {fused_gb_s:.0f} of {copy_gb_s:.0f} GB/s: {fused_gb_s / copy_gb_s:.0%}")
    else:
        print("  not measured")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    run = gemmeter.graphs(
        sizes=SIZES, matrix_sizes=MATRIX_SIZES, out=folder / "graphs.json", overwrite=True
    )
    show(view(run))
    print_targets(run)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
