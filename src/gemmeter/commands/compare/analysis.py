"""Judging a run against a baseline, with allowance for the noise between runs."""

import math
from collections.abc import Sequence
from functools import partial

from gemmeter.commands.compare import costs
from gemmeter.commands.compare.comparison import Compared, ComparedRow, Comparison, Gate, Outcome
from gemmeter.commands.compare.findings import described, differences, remarks, summary
from gemmeter.commands.compare.options import CompareOptions
from gemmeter.commands.compare.pairing import Twins, mismatch, pair
from gemmeter.commands.compare.verdicts import Changes, rule, withdrawn
from gemmeter.commands.compare.workloads import judge_commands
from gemmeter.parsing.options import takes
from gemmeter.records.errors import InputError
from gemmeter.records.gather import RunRefs, gather
from gemmeter.records.run import Run
from gemmeter.records.store import history, open_run

_GATES: tuple[Gate, ...] = ("regression", "unclear", "pass")
_QUIET = ("unclear", "new", "same", "unmeasured")


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Judge each row's burst and sustained speed, energy and accuracy in `new` against `base`.

    A run is a path, a label, `latest` or a Run. `base` may be several, or a folder of them. By
    default `new` is the latest run, and `base` the one before it. `threshold` is the smallest
    change that matters: 0.05 or "5%".
    """
    baseline, run, notes = _choose(options)
    comparison = judge_run(baseline, run, options.threshold)
    comparison.remarks[:0] = notes
    return comparison


def judge_run(baseline: Sequence[Run], run: Run, threshold: float | None) -> Comparison:
    require_alike(baseline)
    twins, share_a_case = pair(baseline, run)
    commands = judge_commands(baseline, run, threshold)
    obstacle = None
    if unlike := mismatch([*baseline, run]):
        obstacle = f"the runs have {unlike}"
    elif not (share_a_case or commands):
        obstacle = "the runs have no row in common (`gemmeter run --against RUN` repeats a plan)"

    rows = _rows(twins, run, threshold)
    if obstacle:
        rows = sorted(map(withdrawn, rows), key=lambda row: not row.speed)
        commands = list(map(withdrawn, commands))
    judged: list[Compared] = [*rows, *commands]
    # CPU rows beside a GPU's cannot vouch for it.
    own: list[Compared] = [*(row for row in rows if not run.plan.is_for_scale(row)), *commands]
    is_empty = all(each.gate == "pass" for each in judged) and not any(each.changes for each in own)
    if is_empty and not obstacle:
        obstacle = f"no {'GPU ' * run.plan.on_gpu}row has a figure in both runs"
    gates = (each.gate for each in judged)
    outcome: Outcome = "incomparable" if obstacle else min(gates, key=_GATES.index)
    return Comparison(
        verdict=outcome,
        summary=summary(outcome, judged, obstacle),
        base=[described(each) for each in baseline],
        new=described(run),
        threshold=threshold,
        remarks=list(remarks(outcome, judged, baseline, run)),
        environment_changes=differences(baseline, run),
        rows=rows,
        commands=commands,
        base_files=[each.path for each in baseline if each.path],
        new_file=run.path,
    )


def require_alike(baseline: Sequence[Run]) -> None:
    if unlike := mismatch(baseline):
        raise InputError(f"these runs cannot form one baseline: they have {unlike}")


def open_baseline(refs: RunRefs) -> list[Run]:
    found = gather(refs)
    if found.unreadable:
        raise InputError(f"part of the baseline would not open: {found.unreadable[0]}")
    # One run given twice would pass for two that agree perfectly.
    return list({each.model_dump_json(): each for each in found.runs}.values())


def _rows(twins: list[Twins], new: Run, threshold: float | None) -> list[ComparedRow]:
    speeds, sustained, energies = (
        costs.judge(cost, dict(enumerate(map(evidence, twins))), threshold)
        for cost, evidence in (
            (costs.BURST, costs.burst_evidence),
            (costs.SUSTAINED, partial(costs.sustained_evidence, costs.sustained_time)),
            (costs.ENERGY, partial(costs.sustained_evidence, costs.joules)),
        )
    )
    rows = [
        rule(
            each,
            Changes(
                speeds.get(at), sustained.get(at), energies.get(at), costs.judge_accuracy(each)
            ),
            new.plan,
        )
        for at, each in enumerate(twins)
    ]
    return sorted(rows, key=_worst_first)


def _worst_first(row: ComparedRow) -> tuple[int, int, float]:
    quiet = _QUIET.index(row.verdict) if row.verdict in _QUIET else -1
    moved = max((abs(math.log(each.ratio)) for each in row.changes), default=math.inf)
    return _GATES.index(row.gate), quiet, 0 if row.verdict == "same" else -moved


def _choose(options: CompareOptions) -> tuple[list[Run], Run, list[str]]:
    """Open the baseline and the new run, with remarks on any stored run that was left out."""
    run = open_run(options.new)
    if "base" not in options.given:
        stored = history()
        earlier = [e for e in stored.runs if e.created.timestamp() < run.created.timestamp()]
        if not earlier:
            raise InputError(
                "no earlier run is stored to compare with: `gemmeter run --like latest` makes one"
            )
        return [open_run(earlier[0].path)], run, [f"Left out: {m}" for m in stored.unreadable[:3]]
    distinct = open_baseline(options.base)
    others = [each for each in distinct if each != run]
    if not others and "new" not in options.given:
        raise InputError("the baseline is the latest run itself: name the new run too, or make one")
    return others or distinct, run, []
