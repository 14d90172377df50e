"""One row's verdict, from its status in each run and the changes in its costs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from gemmeter.commands.compare import disturbances
from gemmeter.commands.compare.comparison import Change, ComparedRow, Gate, Judged, RowVerdict
from gemmeter.commands.compare.pairing import Twins
from gemmeter.records.plan import Case, Plan
from gemmeter.records.result import CROWDED_OUT, SHARED_OUT

Row = TypeVar("Row", bound=Judged)
Ruling = tuple[RowVerdict, Gate, str | None]

# A call that took this share of the plan's limit may be predicted to pass it on another day.
_NEAR_LIMIT = 0.25
_DISTURBED = (CROWDED_OUT, SHARED_OUT)


class Changes(NamedTuple):
    speed: Change | None = None
    sustained: Change | None = None
    energy: Change | None = None
    accuracy: Change | None = None


def rule(twins: Twins, changes: Changes, plan: Plan) -> ComparedRow:
    new = twins.outcome
    if twins.right_before and new and new.status == "ok":
        doubts = list(_withdraw_doubtful(twins, changes))
        unjudged = list(_unjudged(twins, changes))
        verdict, gate = by_changes(changes, bool(unjudged))
        reason = "; ".join(dict.fromkeys([*doubts, *unjudged])) or None
    else:
        changes = Changes()
        verdict, gate, reason = _by_status(twins, plan)
    if plan.is_for_scale(twins.case) and (gate == "unclear" or verdict == "skipped") and twins.base:
        gate = "pass"  # CPU rows beside a GPU's are there for scale, and get few samples.
    case = {name: getattr(twins.case, name) for name in Case.model_fields}
    return ComparedRow(**case, **changes._asdict(), verdict=verdict, gate=gate, reason=reason)


def by_changes(changes: Iterable[Change | None], lacks_one: bool) -> tuple[RowVerdict, Gate]:
    known = list(filter(None, changes))
    verdicts = {change.verdict for change in known}
    for bad in ("slower", "worse"):
        if bad in verdicts:
            return bad, "regression"
    if lacks_one or any(change.may_be_worse for change in known):
        return "unclear", "unclear"
    for other in ("faster", "better", "unclear", "same"):
        if other in verdicts:
            return other, "pass"
    return "unmeasured", "pass"


def withdrawn(row: Row) -> Row:
    """Leave only the bare figures in a row of two runs that cannot be compared."""
    for change in row.changes:
        change.verdict, change.may_be_worse = "incomparable", False
        change.ratio_low = change.ratio_high = change.detectable = None
    unjudged = {"verdict": "incomparable", "gate": "unclear", "reason": None}
    return row.model_copy(update=unjudged) if row.changes else row


def _by_status(twins: Twins, plan: Plan) -> Ruling:
    statuses = {each.row.status for each in twins.base}
    new = twins.outcome
    if twins.is_awaited and not twins.base and not (new and new.status in ("wrong", "failed")):
        return "unclear", "unclear", "the baseline was stopped before this row"
    if new is None:
        if "ok" not in statuses:
            return "unmeasured", "pass", "it had no speed before either"
        return "missing", "regression", "the new run has no such row"
    if new.reason in _DISTURBED:
        return "skipped", "unclear", new.reason
    if new.status == "ok" and any(each.row.reason in _DISTURBED for each in twins.base):
        return "unclear", "unclear", "other programs kept the baseline from timing it"
    if new.status == "ok":
        return ("mended" if statuses - {"skipped"} else "new"), "pass", None
    if new.status == "skipped" and "ok" not in statuses:
        return "unmeasured", "pass", new.reason
    if new.status == "skipped" and "skipped" in statuses:
        return "skipped", "unclear", f"as in part of the baseline: {new.reason}"
    slowest_s = max((each.row.time_s or 0 for each in twins.right_before), default=0)
    if new.status == "skipped" and slowest_s > _NEAR_LIMIT * plan.call_limit_s:
        return "skipped", "unclear", f"it was near the call limit before: {new.reason}"
    if new.status in statuses and "ok" not in statuses:
        return new.status, "pass", f"as in the baseline: {new.reason}"
    return new.status, "regression", new.reason


def _withdraw_doubtful(twins: Twins, changes: Changes) -> Iterator[str]:
    """Take back each verdict that something other than the kernel may have caused, and say why."""
    # One measurement that stands in both runs does not differ from itself, however noisy.
    is_itself = [each.row for each in twins.base] == [each.row for each in twins.new]
    for change, find_doubt in (
        (changes.speed, disturbances.doubt_of_burst),
        (changes.sustained, disturbances.doubt_of_sustained),
        (changes.energy, disturbances.doubt_of_energy),
    ):
        if change and is_itself and change.ratio == 1:
            change.verdict, change.may_be_worse = "same", False
        elif change and (doubt := find_doubt(twins, change)):
            change.verdict, change.may_be_worse = "unclear", True
            yield doubt


def _unjudged(twins: Twins, changes: Changes) -> Iterator[str]:
    """Name each figure that one side has, or was stopped before, and that could not be judged."""
    before, new = twins.right_before, twins.right_now[0].row
    for field, change in (("time_s", changes.speed), ("error", changes.accuracy)):
        if not change and any(getattr(each.row, field) is not None for each in before):
            yield f"{field} was not measured: {new.missing.get(field, 'no reason was recorded')}"
    had_joules = any(each.row.energy_j for each in before)
    if had_joules and not changes.energy and twins.right_now[0].is_energy_planned:
        yield f"energy_j was not measured: {new.missing.get('energy_j', 'no reason was recorded')}"
    if new.energy_j and not changes.energy:
        planned = (each.row for each in before if each.is_energy_planned)
        if lost := [why for row in planned if (why := row.missing.get("energy_j"))]:
            yield f"energy_j was not measured in the baseline: {lost[-1]}"
    if soaks := [each.run.soak for each in before if each.run.soak]:
        if not changes.sustained:
            yield "only a soak that ran to its end, on both sides, has a rate to judge"
        elif not changes.energy and any(soak.settled_power_w for soak in soaks):
            yield "the soak's watts were not measured"
