"""The view of a power sweep: its modes, what to ship, and what is left to do."""

import shlex
from collections.abc import Iterator
from statistics import median

from gemmeter import formatting
from gemmeter.commands.power.workload_view import failures, summary, workload_blocks
from gemmeter.commands.recommend.analysis import idle_by_mode, recommend
from gemmeter.commands.recommend.findings import headline, subject
from gemmeter.commands.recommend.view import front_table, pass_table
from gemmeter.commands.run.skip_reasons import skip_reasons
from gemmeter.commands.run.tables import case_columns, energy_table, results_table
from gemmeter.measure.passes import passes_of
from gemmeter.records.base import Estimate
from gemmeter.records.energy import Energy
from gemmeter.records.power import PowerSweep, SweptMode
from gemmeter.records.run import Run
from gemmeter.render.blocks import Block, Cell, Code, Findings, Headline, Table, cell, table
from gemmeter.render.names import device_name
from gemmeter.stats.grouping import grouped

_SWEPT = {
    "nvpmodel": "across power modes",
    "power limit": "across power limits",
    "none": "as it is",
}


def view(run: Run) -> Iterator[Block]:
    assert run.power
    yield Headline(f"{device_name(run)} {_SWEPT[run.power.control]}")
    if run.workload:
        yield from workload_blocks(run.workload)
    else:
        rows = [row for row in run.results if row.status != "skipped"]
        yield energy_table(run) if _has_joules(run) else results_table("", rows, case_columns(run))
        yield from skip_reasons(run)
    if run.power.control != "none":
        yield _modes_table(run, run.power)
    yield Findings(_findings(run, run.power))
    yield Code("Next", "\n".join(_next_steps(run, run.power, shlex.quote(str(run.path)))))


def report_blocks(run: Run) -> Iterator[Block]:
    if not run.power:
        return
    if run.workload:
        yield from workload_blocks(run.workload)
    yield _modes_table(run, run.power)
    yield Findings(_findings(run, run.power))
    if _can_advise(run):
        found = recommend(run)
        caption = (
            f"{subject(found)}, these are the choices that no other beats in speed, energy, watts "
            "and error at once. The rank is with no limits. `gemmeter recommend` picks among them "
            "under a deadline, a request rate, a power budget or an error limit."
        )
        if found.work == "pass":
            caption += " To meet a limit, it may also take other kernels for some shapes."
        if not run.workload:
            caption += " The error includes rounding FP32 data to the type."
        front = [c for c in found.choices if c.energy_j and (c.on_front or c in found.tied)]
        yield front_table("What to ship", found, front, caption)
        yield pass_table(found.best)


def _modes_table(run: Run, sweep: PowerSweep) -> Table:
    own = grouped((r for r in run.results if r.device == run.plan.device), lambda row: row.mode)
    idle_w: dict[str | None, Estimate | None] = dict(idle_by_mode(run))
    if run.workload:
        idle_w = {each.mode: each.idle_power_w for each in run.workload.results}

    def windows(mode: SweptMode) -> list[Energy]:
        return [row.energy for row in own.get(mode.name, []) if row.energy]

    def clock(mode: SweptMode) -> Cell:
        """Give the median clock under sustained load, or else during the timed samples."""
        loaded = [each.telemetry for each in windows(mode)]
        read = loaded or [row.telemetry for row in own.get(mode.name, []) if row.telemetry]
        clocks_mhz = [each.clock_mhz for each in read if each.clock_mhz]
        return cell(median(clocks_mhz) if clocks_mhz else None)

    def most(values: Iterator[float | None]) -> Cell:
        return cell(max(filter(None, values), default=None))

    unit, scale = formatting.rate_unit(run.plan.on_gpu)
    return table(
        "Modes",
        sweep.modes,
        {
            "mode": lambda mode: mode.name,
            "status": lambda mode: Cell(
                mode.status + ", pinned" * mode.clocks_pinned,
                tone=None if mode.status == "measured" else "unsure",
            ),
            "SMs": lambda mode: cell(mode.sm_count, str),
            "cap\nMHz": lambda mode: cell(mode.max_clock_mhz),
            "load\nMHz": clock,
            "start\n°C": lambda mode: cell(mode.start_temperature_c),
            "idle\nW": lambda mode: cell(idle_w.get(mode.name)),
            "most\nW": lambda mode: most(each.power_w.value for each in windows(mode)),
            f"best\n{unit}": lambda mode: most(
                scale * (row.tflops or 0) for row in own.get(mode.name, [])
            ),
            "best\nGFLOP/J": lambda mode: most(each.gflop_per_j.value for each in windows(mode)),
        },
        "Clocks and SM counts were read after each switch. A mode's name is no power limit.",
        spare=("SMs", "cap MHz", "load MHz", "start °C", "idle W", "most W", f"best {unit}"),
    )


def _has_joules(run: Run) -> bool:
    if run.workload:
        return any(each.energy_j for each in run.workload.results)
    rows = (row for row in run.results if row.device == run.plan.device and row.status == "ok")
    return any(row.energy for row in rows)


def _can_advise(run: Run) -> bool:
    return _has_joules(run) and passes_of(run) is not None


def _findings(run: Run, sweep: PowerSweep) -> list[str]:
    lines = failures(run.workload) if run.workload else []
    if run.workload and len(run.workload.results) == 1:
        lines += summary(run.workload.results[0])
    if _can_advise(run) and len((found := recommend(run)).choices) > 1:
        lines.append(f"{headline(found)} That is with no limits, and no pause in the load.")
    for mode in sweep.modes:
        if mode.status == "needs reboot":
            lines.append(f"{mode.name} needs a reboot, and was not measured: {mode.reason}.")
        elif mode.status == "failed":
            lines.append(f"{mode.name} was not measured: {mode.reason}.")
        elif mode.status == "pending":
            lines.append(f"The sweep stopped before it had finished {mode.name}.")
        elif mode.temperature_settled is False and (mode.settling_s or 0) >= 1:  # Not --settle 0.
            waited = formatting.duration(mode.settling_s)
            lines.append(f"In {mode.name} the temperature had not settled after {waited}.")
    return lines


def _next_steps(run: Run, sweep: PowerSweep, path: str) -> list[str]:
    steps = []
    waiting = [mode for mode in sweep.modes if mode.status == "needs reboot"]
    if waiting:
        steps.append(f"To add {waiting[0].name}, run this and agree to the reboot:")
        steps.append(f"  {waiting[0].switch_command}")
    if not run.complete:
        steps += ["Then finish the sweep:" if waiting else "To finish the sweep:"]
        steps += [f"  gemmeter power --resume {path}"]
    if sweep.last_mode not in (None, sweep.first_mode):
        steps.append(
            f"The machine is in {sweep.last_mode}, as it was found this time. "
            f"The sweep began in {sweep.first_mode}, to which this returns:"
        )
        steps.append(f"  {sweep.first_command}")
    if _has_joules(run):
        steps.append("To choose, with any of --deadline, --rate, --max-power and --battery:")
        steps.append(f"  gemmeter recommend {path}")
    if run.results or run.workload:
        steps += ["For a page with every figure:", f"  gemmeter report {path}"]
    return steps
