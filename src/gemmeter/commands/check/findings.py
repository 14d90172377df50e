"""A check's verdict in words, for the terminal, a failed test and the report alike."""

import textwrap
from collections.abc import Iterator

from gemmeter import formatting
from gemmeter.commands.check.ranking import KernelRatio, kernel_ratios, ranked, verdicts_of
from gemmeter.commands.run.findings import compared, speed_words
from gemmeter.records.base import Estimate
from gemmeter.records.check import Coverage, Fault, Trial, Verdict
from gemmeter.records.plan import VENDOR, Case, is_user_kernel
from gemmeter.records.problem import DType
from gemmeter.records.result import Result, Status
from gemmeter.records.run import Run
from gemmeter.render import terminal
from gemmeter.render.blocks import Block, Bullets, Code, Findings, facts
from gemmeter.stats.grouping import grouped
from gemmeter.stats.ratios import CLEAR, judge_ratio

PICTURE_KEY = "C, scaled down (. right, x partly wrong, X mostly wrong)"
_BOUNDS = {"memory": "memory bandwidth", "compute": "arithmetic", "launch": "launch cost"}
_MOST_RIVALS = 4
_NO_RESULT = ("compile error", "exception", "crash", "illegal access", "hang")


def headline(verdict: Verdict) -> str:
    if variants := verdict.variants:
        right = sum(each.outcome == "right" for each in variants)
        share = f"{'all' if right == len(variants) else f'{right} of'} {len(variants)} combinations"
        return f"{verdict.kernel} is right in {share}."
    if verdict.outcome == "unclear":
        return f"Cannot tell whether {verdict.kernel} is right: {verdict.reason}."
    if verdict.outcome == "wrong":
        kinds = dict.fromkeys(fault.kind for fault in verdict.faults)
        return f"{verdict.kernel} is wrong: {formatting.listing(kinds)}."
    total = sum(each.passed for each in verdict.coverage)
    passed = f"all {total:,} trials" if total > 1 else "on its own inputs"
    dtypes = formatting.listing((each.dtype for each in verdict.coverage), most=8)
    return f"{verdict.kernel} is right in {dtypes}: it passed {passed}."


def _coverage_line(coverage: Coverage) -> str:
    parts = [f"{coverage.passed} of {coverage.passed + coverage.failed} trials passed"]
    if coverage.screened:
        parts.append(f"{formatting.count(coverage.screened, 'more shape')} screened")
    if coverage.precision_bits and not coverage.failed:
        parts.append(f"{coverage.precision_bits:.1f} bits of precision")
    if coverage.repeatable is not None and not coverage.failed:
        parts.append(
            "the same bits every time" if coverage.repeatable else "varies within rounding"
        )
    if coverage.configurations:
        parts.append(f"{formatting.count(coverage.configurations, 'autotuned configuration')}")
    line = ", ".join(parts)
    if coverage.largest and coverage.longest and coverage.passed > 1 and not coverage.failed:
        (m, n, k), most = coverage.longest, coverage.largest
        line += f". The largest was {most.m}x{most.n}x{most.k}; M reached {m}, N {n} and K {k}"
    return line


def trial_name(trial: Trial) -> str:
    """Name a trial with all three sides, even of a cube, since a fault may depend on one."""
    layout = "" if trial.layout == "rr" else f" {trial.layout}"
    inputs = "" if trial.inputs == "normal" else f", {trial.inputs} inputs"
    terms = str(trial.fused.model_copy(update={"reference": None})) if trial.fused else ""
    fused = f" {terms}" if terms else ""
    return f"{trial.m}x{trial.n}x{trial.k}{layout} {trial.dtype}{fused}{inputs}"


def verdict_blocks(verdict: Verdict) -> Iterator[Block]:
    """Give the evidence for the verdict: its trials, its faults, and what was not tried."""
    if verdict.variants:
        yield from _variant_blocks(verdict.variants)
        return
    tried = [each for each in verdict.coverage if each.passed or each.failed]
    yield facts("Trials", {each.dtype: _coverage_line(each) for each in tried})
    for fault in verdict.faults:
        account = _fault_facts(fault)
        # A picture or a compiler's caret is lost if its lines are wrapped.
        long = {label: text for label, text in account.items() if "\n" in text}
        brief = facts(fault.kind.capitalize(), account | dict.fromkeys(long, ""))
        yield brief
        yield Code("" if brief else brief.title, textwrap.indent("\n\n".join(long.values()), "  "))
    yield Bullets("Notes", verdict.notes)
    if passed_types(verdict):
        yield Bullets("Not tried", verdict.not_tried)


def _variant_blocks(variants: list[Verdict]) -> Iterator[Block]:
    """Give each combination a line, and the evidence of the first with each outcome."""
    yield Bullets("Combinations", [headline(each) for each in variants])
    for same in grouped(variants, lambda each: each.outcome).values():
        yield f"Of {same[0].kernel}:"
        yield from verdict_blocks(same[0])


def passed_types(verdict: Verdict) -> set[DType]:
    if verdict.variants:
        return set[DType]().union(*map(passed_types, verdict.variants))
    passed = {each.dtype for each in verdict.coverage if each.passed and not each.failed}
    return passed - {fault.seen_at.dtype for fault in verdict.faults if fault.seen_at}


def _fault_facts(fault: Fault) -> dict[str, str]:
    shaped = fault.kind != "compile error" or (fault.seen_at and fault.seen_at.flops > 2)
    smallest, seen_at = (fault.smallest, fault.seen_at) if shaped else (None, None)
    partly_right = "." in "".join(fault.picture)
    return {
        "in": ":".join(str(part) for part in (fault.file, fault.line) if part),
        "smallest MxNxK": trial_name(smallest) if smallest else "",
        f"at {trial_name(seen_at)}" if seen_at and seen_at != smallest else "what": fault.message,
        "where": "\n".join([*fault.picture, PICTURE_KEY]) if partly_right else "",
        "hint": fault.hint or "",
    }


def speed_sentences(run: Run) -> list[str]:
    """State the kernel's speed in each type, at the largest shape that was timed."""
    if not run.check:
        return []
    sentences, ratios = [], kernel_ratios(run)
    for rows in grouped((best for best, *_ in ranked(run)), lambda row: row.dtype).values():
        row = max(rows, key=lambda row: row.flops)
        sentences.append(_speed(row, run))
        sentences += [_versus(each, run) for each in ratios if each.row is row][:_MOST_RIVALS]
        sentences += [_energy(row, run) for row in rows if row.energy_j]
    return sentences


def _speed(row: Result, run: Run) -> str:
    assert run.check
    who = f"the fastest, {row.kernel}," if run.check.variants else "it"
    text = f"At {formatting.shape(row)} in {row.dtype} {who} reaches {speed_words(row)}"
    most = run.environment.devices[row.device].threads
    if row.threads and most and row.threads < most:
        text += f" on {row.threads} of the busy CPU's {most} threads"
    if gain := row.vs_vendor:
        rival = "the reference" if row.fused and row.fused.reference else "the vendor"
        text += f", and {_times(gain, rival)}"
    ceiling = f" At best, this shape is bound by {_BOUNDS[row.bound]}." if row.bound else ""
    return f"{text}.{ceiling}"


def _times(gain: Estimate, rival: str) -> str:
    interval = f"95%: {formatting.number(gain.low)} to {formatting.number(gain.high)}"
    text = f"{formatting.ratio(gain.value)} {rival}'s speed ({interval})"
    return text if judge_ratio(gain) in CLEAR else f"{text}, so it {compared(gain, rival)}"


def _versus(ratio: KernelRatio, run: Run) -> str:
    unchecked = " That rival was checked only where it was timed."
    name = ratio.rival.kernel
    return f"It has {_times(ratio.gain, name)}.{unchecked if is_unchecked(name, run) else ''}"


def is_unchecked(kernel: str, run: Run) -> bool:
    """Tell whether a user's kernel is only a rival, and so has been through no trials."""
    return is_user_kernel(kernel) and all(kernel != each.kernel for each in verdicts_of(run))


def _energy(row: Result, run: Run) -> str:
    text = f"One product at {formatting.shape(row)} takes {formatting.quantity(row.energy_j, 'J')}"
    twin = row.case.model_copy(update={"kernel": VENDOR})
    vendor_j = next((other.energy_j for other in run.results if other.case == twin), None)
    rival = f", and the vendor's {formatting.quantity(vendor_j, 'J')}" if vendor_j else ""
    return f"{text}{rival}."


def why_untimed(case: Case, verdict: Verdict) -> tuple[Status, str]:
    """Return the status and reason of a row in a type that did not pass."""
    faults = (f for f in verdict.faults if not f.seen_at or f.seen_at.dtype == case.dtype)
    fault = next(faults, None)
    if case.kernel != verdict.kernel or not fault:
        return "skipped", f"{verdict.kernel} did not pass in {case.dtype}"
    place = f" at {trial_name(fault.seen_at)}" if fault.seen_at else ""
    status: Status = "failed" if fault.kind in _NO_RESULT else "wrong"
    return status, f"{fault.kind}{place}: {fault.message}"


def as_text(run: Run) -> str:
    assert run.check
    blocks = [headline(run.check), *verdict_blocks(run.check), Findings(speed_sentences(run))]
    return terminal.as_text(blocks)
