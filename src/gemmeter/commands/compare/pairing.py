"""Whether runs can be compared, and which of their rows match."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from gemmeter import formatting
from gemmeter.records.plan import Case
from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.stats.grouping import grouped, problem_of

_MUST_MATCH: dict[str, Callable[[Run], object]] = {
    "devices": lambda run: run.environment.device_name,
    "GPUs of one model": lambda run: run.environment.device_uuid,
    "CPU models": lambda run: getattr(
        run.environment.devices.get(run.plan.device), "cpu_model", ""
    ),
    "inputs": lambda run: run.plan.inputs,
    "cache states": lambda run: run.plan.cache,
    "timers": lambda run: "single launches" if run.kind == "import" else "gemmeter's medians",
}


class Measured(NamedTuple):
    """What one process made of a row, and the run that holds it."""

    row: Result
    run: Run

    @property
    def is_energy_planned(self) -> bool:
        return self.row.case in self.run.plan.energy_cases

    @property
    def threads(self) -> int:
        return self.row.threads or self.most_threads

    @property
    def fewer_threads(self) -> int | None:
        """The row's threads, if a busy CPU left it fewer than its run was set up with."""
        return self.threads if self.threads < self.most_threads else None

    @property
    def most_threads(self) -> int:
        device = self.run.environment.devices.get(self.row.device)
        return (device and device.threads) or 1


class Twins(NamedTuple):
    """One row in the baseline and in the new run, with every repeat of it."""

    case: Case
    base: list[Measured]
    new: list[Measured]
    is_awaited: bool
    """Whether a baseline run planned it, and was stopped before it."""

    @property
    def right_before(self) -> list[Measured]:
        return [each for each in self.base if each.row.status == "ok"]

    @property
    def right_now(self) -> list[Measured]:
        return [each for each in self.new if each.row.status == "ok"]

    @property
    def outcome(self) -> Result | None:
        """The new run's row, unless a repeat of it was wrong or failed."""
        rows = [each.row for each in self.new]
        return next((r for r in rows if r.status in ("wrong", "failed")), rows[0] if rows else None)


def mismatch(runs: Sequence[Run]) -> str | None:
    """Say what keeps these runs from being judged against each other, if anything does."""
    found = {
        name: list(dict.fromkeys(str(value) for run in runs if (value := read(run))))
        for name, read in _MUST_MATCH.items()
    }
    if len(found["devices"]) > 1:
        del found["GPUs of one model"], found["CPU models"]
    unlike = [
        f"{name} ({formatting.listing(seen)})" for name, seen in found.items() if len(seen) > 1
    ]
    return f"different {formatting.listing(unlike)}" if unlike else None


def pair(baseline: Sequence[Run], new: Run) -> tuple[list[Twins], bool]:
    """Match the rows, and say whether the two sides even planned one in common."""
    runs = [*baseline, new]
    # Against a sweep of power modes, a plain run stands for the mode that it ran in. Between
    # plain runs another mode is a change of environment, and the rows still match.
    by_mode = any(row.mode for run in runs for row in run.results)
    are_checks = all(run.check for run in runs)

    def key_of(case: Case, run: Run) -> Hashable:
        mode = (case.mode or run.environment.power_mode) if by_mode else None
        # The kernels that two checks examined are versions of one, whatever their names.
        is_checked = are_checks and run.check and case.kernel == run.check.kernel
        # A GPU's number is no part of its identity.
        beside = case.device != run.plan.device
        return None if is_checked else case.kernel, problem_of(case), beside, mode

    def measured(side: Sequence[Run]) -> dict[Hashable, list[Measured]]:
        every = (Measured(row, run) for run in side for row in (*run.results, *run.repeats))
        return grouped(every, lambda each: key_of(*each))

    def planned(run: Run) -> dict[Hashable, Case]:
        return {key_of(case, run): case for case in (*run.plan.cases, *run.results)}

    before, now = measured(baseline), measured([new])
    awaited = {k: case for run in baseline if not run.complete for k, case in planned(run).items()}
    cases = awaited | {key: each[0].row for side in (before, now) for key, each in side.items()}
    twins = [
        Twins(case, before.get(key, []), now.get(key, []), key in awaited)
        for key, case in cases.items()
    ]
    return twins, bool(planned(new).keys() & {*before, *awaited})
