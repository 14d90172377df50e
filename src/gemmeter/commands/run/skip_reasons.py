"""Why rows were wrong, failed or skipped, and their warnings, with like causes told once."""

import re
from collections.abc import Iterator

from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.render.blocks import Block, Bullets
from gemmeter.render.names import row_name, summarise
from gemmeter.stats.grouping import grouped, timed

MOST_CAUSES = 12
_FIGURE = re.compile(r"-?\d[\d.,e+-]*( ?(\w?s|min|h|\wiB)\b)?")

Cause = tuple[Result, str]


def skip_reasons(run: Run) -> Iterator[Block]:
    if reason := why_no_energy(run):
        yield f"Energy was not measured: {reason}."
    for status in ("wrong", "failed", "skipped"):
        causes = [(row, row.reason or "") for row in run.results if row.status == status]
        yield Bullets(
            status.capitalize(), _fold(causes, run), None if status == "skipped" else "bad"
        )
    warnings = [(row, text) for row in run.results for text in row.warnings]
    yield Bullets("Warnings", _fold(warnings, run))
    if not reason:
        yield Bullets("No energy", _fold(unmetered(run), run))


def why_no_energy(run: Run) -> str | None:
    """If every planned energy window failed for one and the same reason, return it."""
    reasons = {why for _, why in unmetered(run)}
    metered = any(row.energy for row in run.results)
    return reasons.pop() if len(reasons) == 1 and not metered else None


def unmetered(run: Run) -> list[Cause]:
    planned = set(run.plan.energy_cases)
    return [
        (row, row.missing["energy_j"])
        for row in timed(run.results)
        if planned and "energy_j" in row.missing and row.case in planned
    ]


def _fold(causes: list[Cause], run: Run) -> list[str]:
    alike = list(grouped(causes, lambda cause: _FIGURE.sub("", cause[1])).values())
    lines = []
    for same in alike[:MOST_CAUSES]:
        first, text = same[0]
        if any(other != text for _, other in same):
            text += f" (figures for {row_name(first, run)})"
        lines.append(f"{summarise([row for row, _ in same], run)}: {text}")
    if len(alike) > MOST_CAUSES:
        lines.append(f"{len(alike) - MOST_CAUSES} more causes are in the run file")
    return lines
