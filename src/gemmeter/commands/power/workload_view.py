"""The view of a user's command across power modes."""

import shlex
from collections.abc import Iterator

from gemmeter import formatting
from gemmeter.commands.recommend.findings import with_interval
from gemmeter.commands.recommend.view import interval_cell
from gemmeter.records.base import Estimate
from gemmeter.records.workload import Workload, WorkloadResult
from gemmeter.render.blocks import Block, Bullets, Cell, Code, cell, table
from gemmeter.stats.grouping import grouped

_UNREAD = {"energy_j": "Energy", "peak_temperature_c": "Temperature"}


def workload_blocks(workload: Workload) -> Iterator[Block]:
    yield Code("Command", shlex.join(workload.command))
    yield table(
        "One execution",
        workload.results,
        {
            "mode": lambda each: each.mode,
            "status": lambda each: None if each.status == "ok" else Cell(each.status, tone="bad"),
            "time": lambda each: interval_cell(each.time_s, "s"),
            "energy": lambda each: interval_cell(each.energy_j, "J"),
            "mean\nW": lambda each: cell(each.power_w),
            "peak\npower": lambda each: interval_cell(each.peak_power_w, "W"),
            "peak\n°C": lambda each: _temperature(each.peak_temperature_c),
            "held down by": _throttling,
        },
        f"Medians of {formatting.count(workload.repeats, 'repeat')}, with 95% intervals."
        if any(each.time_s for each in workload.results)
        else "",
        spare=("mean W",),
        below=("held down by",),
    )
    warnings = [f"{each.mode}: {text}" for each in workload.results for text in each.warnings]
    yield Bullets("Warnings", warnings)
    for field, what in _UNREAD.items():
        for reason, rows in grouped(workload.results, lambda row: row.missing.get(field)).items():  # noqa: B023
            if reason:
                modes = f" in {formatting.listing(row.mode for row in rows)}"
                where = "" if len(rows) == len(workload.results) else modes
                yield f"{what} was not measured{where}: {reason}."


def failures(workload: Workload) -> list[str]:
    failed = (each for each in workload.results if each.status == "failed")
    return [f"The command failed in {each.mode}: {each.reason}." for each in failed]


def summary(result: WorkloadResult) -> list[str]:
    """Say what one execution takes, unless the command failed."""
    figures = ((result.time_s, "s"), (result.energy_j, "J"))
    known = formatting.listing(with_interval(figure, unit) for figure, unit in figures if figure)
    return [f"One execution takes {known}."] if known else []


def _temperature(degrees: Estimate | None) -> Cell:
    reach = max(degrees.high - degrees.value, degrees.value - degrees.low) if degrees else 0
    return cell(degrees, lambda value: f"{value:.1f} ±{reach:.1f}")


def _throttling(result: WorkloadResult) -> str:
    return ", ".join(result.telemetry.throttle_reasons or ()) if result.telemetry else ""
