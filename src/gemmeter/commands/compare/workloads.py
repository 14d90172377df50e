"""Judging the command that `gemmeter power -- COMMAND` measured, mode by mode."""

from collections.abc import Callable, Sequence

from gemmeter.commands.compare import costs
from gemmeter.commands.compare.comparison import Change, ComparedCommand
from gemmeter.commands.compare.verdicts import by_changes
from gemmeter.records.run import Run
from gemmeter.records.workload import WorkloadResult
from gemmeter.stats.changes import SUSTAINED_SPREAD, Observation, Series


def judge_commands(
    baseline: Sequence[Run], new: Run, threshold: float | None
) -> list[ComparedCommand]:
    if not (new.workload and all(run.workload for run in baseline)):
        return []
    sides = [run.workload.results for run in (*baseline, new) if run.workload]
    if all(len(side) == 1 for side in sides):  # Another mode is then a change of environment.
        sides = [[side[0].model_copy(update={"mode": sides[-1][0].mode})] for side in sides]
    *before, now = [{result.mode: result for result in side} for side in sides]
    modes = dict.fromkeys(mode for side in (*before, now) for mode in side)
    right = {
        mode: [side[mode] for side in before if mode in side and side[mode].status == "ok"]
        for mode in modes
    }

    def judge(
        cost: costs.Cost, samples: Callable[[WorkloadResult], list[float]]
    ) -> dict[str, Change]:
        def observed(results: list[WorkloadResult]) -> list[Observation]:
            return [Observation.of_samples(samples(each)) for each in results if samples(each)]

        series = {mode: Series(observed(right[mode]), observed([now[mode]])) for mode in now}
        evidence = {
            m: costs.CostEvidence.of(each, SUSTAINED_SPREAD, m) for m, each in series.items()
        }
        return costs.judge(cost, evidence, threshold)

    speeds = judge(costs.SUSTAINED, lambda result: result.samples_s)
    energies = judge(costs.ENERGY, lambda result: result.samples_j)
    is_finished = all(run.complete for run in baseline)
    wants_joules = new.workload.with_energy
    return [
        _rule(
            mode,
            right[mode],
            now.get(mode),
            speeds.get(mode),
            energies.get(mode),
            is_finished,
            wants_joules,
        )
        for mode in modes
    ]


def _rule(
    mode: str,
    right: list[WorkloadResult],
    new: WorkloadResult | None,
    speed: Change | None,
    energy: Change | None,
    is_finished: bool,
    wants_joules: bool,
) -> ComparedCommand:
    if not right:
        if not is_finished:
            reason = "the baseline is unfinished"
            return ComparedCommand(mode=mode, verdict="unclear", gate="unclear", reason=reason)
        if new is None or new.status == "ok":
            return ComparedCommand(mode=mode, verdict="new" if new else "unmeasured")
        return ComparedCommand(mode=mode, verdict="failed", reason=new.reason)
    if new is None:
        return ComparedCommand(mode=mode, verdict="missing", gate="regression")
    if new.status != "ok":
        return ComparedCommand(mode=mode, verdict="failed", gate="regression", reason=new.reason)
    lost = None
    if wants_joules and not energy and any(each.samples_j for each in right):
        lost = f"energy_j was not measured: {new.missing.get('energy_j', 'no reason was recorded')}"
    if energy and any(each.scope != new.scope for each in right):
        lost, energy = "the watts cover other parts of the machine", None
    verdict, gate = by_changes((speed, energy), lost is not None)
    return ComparedCommand(
        mode=mode, verdict=verdict, gate=gate, reason=lost, speed=speed, energy=energy
    )
