"""Gathers what the trials found, and what was not looked for, into the verdict."""

from collections.abc import Iterable, Iterator

from gemmeter import formatting
from gemmeter.commands.check.findings import trial_name
from gemmeter.commands.check.request import TrialResults
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.measure.job import untimed
from gemmeter.parsing.shapes import LAYOUTS
from gemmeter.records.check import Fault, Trial, Verdict
from gemmeter.records.plan import Case
from gemmeter.records.problem import STORAGE
from gemmeter.records.result import KILLED, OUT_OF_MEMORY, Result
from gemmeter.records.run import Run
from gemmeter.stats.grouping import grouped


def make_verdict(
    kernel: UserKernel, results: list[TrialResults], notes: Iterable[str] = ()
) -> Verdict:
    faults = [fault for each in results for fault in each.faults]
    doubts = [
        f"the {each.coverage.dtype} trials could not be run: {each.error or 'none fits memory'}"
        for each in results
        if each.error or not (each.faults or each.coverage.passed)
    ]
    return Verdict(
        kernel=kernel.name,
        outcome="wrong" if faults else "unclear" if doubts else "right",
        reason=doubts[0] if doubts and not faults else None,
        limits=kernel.limits,
        coverage=[each.coverage for each in results],
        faults=faults,
        not_tried=list(_not_tried(kernel, results)),
        notes=list(dict.fromkeys([*notes, *(note for each in results for note in each.notes)])),
    )


def stopped(verdict: Verdict) -> Verdict:
    """Return the verdict as it stands if the run ends here."""
    return _doubted(verdict, "it was stopped")


def _doubted(verdict: Verdict, reason: str) -> Verdict:
    unclear = {"outcome": "unclear", "reason": reason}
    return verdict.model_copy(update=unclear) if verdict.outcome == "right" else verdict


def combined(name: str, verdicts: Iterable[Verdict]) -> Verdict:
    """Gather the verdicts on the combinations of --param under the worst outcome."""
    first, *others = variants = list(verdicts)
    if not others:
        return first
    worst = max(variants, key=lambda each: ("right", "unclear", "wrong").index(each.outcome))
    return Verdict(
        kernel=name,
        outcome=worst.outcome,
        reason=worst.reason,
        limits=first.limits,
        variants=variants,
    )


def after_timing(before: Verdict, run: Run, results: list[TrialResults]) -> Verdict:
    """Amend a verdict with what timing and the trials after it have shown.

    A type that went wrong loses its rows' speed, since a wrong kernel gets none.
    """
    own = [row for row in run.results if row.kernel == before.kernel]
    faults: list[Fault] = []
    for each in results:
        rows = [row for row in own if row.dtype == each.coverage.dtype]
        bad = next(filter(_is_at_fault, rows), None)
        if bad:
            trial = Trial.of(bad, run.plan.inputs)
            found = [Fault(kind="wrong after timing", message=bad.reason or "", seen_at=trial)]
        else:
            found = [f.model_copy(update={"kind": "wrong after timing"}) for f in each.faults[:1]]
        for row in rows:
            if found and row.status == "ok":
                reason = f"wrong after timing: {found[0].message}"
                run.results[run.results.index(row)] = untimed(row.case, "wrong", reason)
        faults += found
    if faults:
        update = {"outcome": "wrong", "reason": None, "faults": before.faults + faults}
        return before.model_copy(update=update)
    error = next((each.error for each in results if each.error), None)
    if killed := next((row for row in own if row.missing.get("time_s") == KILLED), None):
        return _doubted(before, f"its timing was ended by {killed.reason}")
    return (
        _doubted(before, f"it could not be checked again after timing: {error}")
        if error
        else before
    )


def _is_at_fault(row: Result) -> bool:
    return row.status in ("wrong", "failed") and row.missing.get("time_s") not in (
        OUT_OF_MEMORY,
        KILLED,
    )


def require_tried(
    verdict: Verdict, asked: list[Case], run: Run, results: list[TrialResults]
) -> Verdict:
    """Make a verdict unclear if a shape that the user named was neither tried nor timed."""
    timed = {row.case for row in run.results if row.status == "ok"}
    left_out = {trial: reason for each in results for trial, reason in each.left_out.items()}
    for case in asked:
        trial = Trial.of(case)
        missed = case.kernel == verdict.kernel and case not in timed and trial in left_out
        if missed:
            return _doubted(verdict, f"{trial_name(trial)} was asked for, but {left_out[trial]}")
    return verdict


def _not_tried(kernel: UserKernel, results: list[TrialResults]) -> Iterator[str]:
    limits = kernel.limits
    is_model = bool(kernel.reference and kernel.reference.problem)
    if is_model:
        yield "any shape but that of get_inputs"
    steps = dict(zip("MNK", limits.multiple_of, strict=True))
    for step in sorted(set(steps.values()) - {1}):
        names = formatting.listing(name for name in steps if steps[name] == step)
        yield f"shapes whose {names.replace('and', 'or')} is not a multiple of {step} (declared)"
    if limits.square:
        yield "shapes that are not square (declared)"
    if limits.max_size:
        yield f"sizes above {limits.max_size} (declared)"
    if kernel.reference and (defaulted := kernel.reference.defaulted):
        yield f"other values of {formatting.listing(sorted(defaulted))}, which the reference lacks"
    for each in results:
        for reason, trials in grouped(each.left_out, each.left_out.get).items():
            shapes = dict.fromkeys(f"{trial.m}x{trial.n}x{trial.k}" for trial in trials)
            hard = " and some hard inputs" if any(t.inputs != "normal" for t in trials) else ""
            yield f"{each.coverage.dtype} at {formatting.listing(shapes, most=4)}{hard}: {reason}"
    if any(each.coverage.passed and not (each.fenced or each.faults) for each in results):
        yield "writes just outside the result, whose memory was allocated out of the check's sight"
    tried = [each.coverage.dtype for each in results]
    if len(tried) < len(STORAGE):
        yield f"types other than {formatting.listing(tried, most=8)}"
    others = [layout for layout in LAYOUTS if layout not in limits.layouts]
    if others and not kernel.is_cuda_file and not is_model:
        yield (
            "column-major operands (--layouts all tries them)"
            if limits.layouts == ("rr",)
            else f"the layouts {formatting.listing(others)}"
        )
    if is_model:
        yield "Inf and NaN operands"
    else:
        yield "batches, Inf and NaN operands" + ("" if limits.max_size else ", and larger sizes")
