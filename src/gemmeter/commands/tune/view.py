"""What `gemmeter.matmul` will do on a GPU that has been tuned."""

from collections.abc import Iterator
from statistics import median

from gemmeter import formatting
from gemmeter.commands.tune.outcome import Gain, Tuning
from gemmeter.render.blocks import Block, Bullets, Headline, cell, table
from gemmeter.stats.grouping import grouped


def view(tuning: Tuning) -> Iterator[Block]:
    taken = sum(gain.measured is not None for gain in tuning.gains)
    if taken:
        share = f"{taken} of {formatting.count(len(tuning.gains), 'fresh shape')}"
        yield Headline(f"On the {tuning.gpu}, gemmeter.matmul takes {share}.", "good")
    else:
        yield Headline(f"On the {tuning.gpu}, gemmeter.matmul left every fresh shape to PyTorch.")
    yield table(
        "Speed-up over PyTorch",
        list(grouped(tuning.gains, lambda gain: gain.drawn.problem.dtype).values()),
        {
            "Type": lambda gains: gains[0].drawn.problem.dtype,
            "Taken": lambda gains: f"{len(_measured(gains))} of {len(gains)}",
            "Least": lambda gains: cell(min(_measured(gains), default=None), formatting.ratio),
            "Median": lambda gains: cell(
                median(_measured(gains)) if _measured(gains) else None, formatting.ratio
            ),
            "Most": lambda gains: cell(max(_measured(gains), default=None), formatting.ratio),
            "At": _best_shape,
        },
        "Each shape has at least 10^9 multiply-adds, and is timed in a Python loop. PyTorch keeps "
        "smaller ones, and those with no clear gain.",
    )
    if tuning.profile.proved:
        yield f"Proved right on this GPU: {formatting.listing(tuning.profile.proved, 12)}."
    for title, reasons in (("Not used", tuning.faults), ("Not on this GPU", tuning.refusals)):
        lines = [f"{dtype}: {reason}" for dtype, reason in reasons.items()]
        yield Bullets(title, lines, "bad" if reasons is tuning.faults else None)


def _measured(gains: list[Gain]) -> list[float]:
    return [gain.measured for gain in gains if gain.measured is not None]


def _best_shape(gains: list[Gain]) -> str | None:
    best = max(gains, key=lambda gain: gain.measured or 0)
    if not best.measured:
        return None
    return formatting.shape(best.drawn.problem) + (", symmetric" if best.drawn.is_symmetric else "")
