"""Putting a report together: its heading, its findings and its sections."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from altair.utils.schemapi import debug_mode

from gemmeter import formatting
from gemmeter.commands.check import view as check
from gemmeter.commands.fleet import section as fleet
from gemmeter.commands.fleet.rank_options import RankOptions
from gemmeter.commands.fleet.ranking import Ranking
from gemmeter.commands.graphs import section as graphs
from gemmeter.commands.model import section as model
from gemmeter.commands.power import view as power
from gemmeter.commands.report.sections import (
    changes,
    machines,
    provenance,
    results,
    roofline,
    speed,
    speedup,
    terms,
    trade_offs,
)
from gemmeter.commands.run.findings import findings
from gemmeter.commands.soak import section as soak
from gemmeter.records.errors import InputError
from gemmeter.records.gather import Gathered
from gemmeter.records.run import Run
from gemmeter.render import rows
from gemmeter.render.blocks import Highlight, Report, Section
from gemmeter.render.subject import SPEED_KINDS, Subject
from gemmeter.stats.assessment import assess
from gemmeter.stats.grouping import grouped
from gemmeter.stats.ratios import judge_ratio, rate


def compose(found: Gathered, title: str | None = None, rules: RankOptions | None = None) -> Report:
    rules = rules or RankOptions()
    subject = Subject.of(found.runs, found.folders)
    ranking = fleet.rank(subject, rules)
    if ranking:
        subject = replace(subject, suspects=fleet.suspects(subject, ranking))
    elif flags := rules.ranking_flags:
        raise InputError(f"{flags[0]} is for a fleet, and these runs are not one")
    repeats = [] if ranking else changes.find(subject)
    with debug_mode(False):  # Altair would check each part against its schema, at seconds a page.
        made = _sections(subject, ranking, repeats)
        sections = [each for each in made if each and (any(each.blocks) or each.findings)]
    said = list(_findings(subject, sections, repeats, rules.power_limit))
    byline = _byline(found.runs)
    sections.append(terms.build([byline, *said], sections, found.runs))
    devices = dict.fromkeys(run.environment.device_name for run in found.runs)
    work = "A command" if all(run.workload for run in found.runs) else "Matrix multiplication"
    return Report(
        title=title or f"{work} on {formatting.listing(devices, most=3)}",
        byline=byline,
        notes=list(_notes(subject, found.unreadable)),
        highlights=list(_highlights(found.runs[0])) if len(found.runs) == 1 else [],
        findings=list(dict.fromkeys(said)) or ["No row has a speed, so there is nothing to find."],
        sections=sections,
    )


def _sections(
    subject: Subject, ranking: Ranking | None, repeats: list[changes.Repeat]
) -> Iterator[Section | None]:
    """The sections of particular commands come first, and then those that any run may have."""
    yield changes.build(repeats)
    yield subject.section("Power modes", power.report_blocks, every_run=True)
    yield subject.section("Soak", soak.report_blocks, every_run=True)
    yield subject.section("Verdict", check.report_blocks, every_run=True)
    yield subject.section("CUDA Graphs", graphs.report_blocks)
    yield subject.section("Model", model.report_blocks)
    yield fleet.build(subject, ranking) if ranking else None
    # A ranking or a comparison judges every row, and so leaves nothing to say of a few.
    if not ranking:
        yield machines.build(subject, [{*each.base, each.new} for each in repeats])
    elif len({group.device_name for group in ranking.groups}) > 1:
        swept = {name for name, run in subject.runs.items() if run.fleet}
        yield machines.build(subject, [swept])
    yield subject.section("Speed", partial(speed.figures, subject))
    yield subject.section("Speed-up", speedup.figures)
    yield subject.section("Roofline", partial(roofline.figures, subject))
    yield subject.section("Energy", partial(trade_offs.energy_use, subject))
    yield subject.section("Accuracy", partial(trade_offs.accuracy, subject))
    yield subject.section("Sensors", provenance.sensors)
    yield results.build(subject)
    yield provenance.build(subject)


def _findings(
    subject: Subject, sections: list[Section], repeats: list[changes.Repeat], limit_w: float | None
) -> Iterator[str]:
    # A ranking speaks for its devices, and a comparison for its baseline.
    spoken_for = {name for repeat in repeats for name in repeat.base}
    if subject.suspects is not None and len(subject.runs) > 1:
        spoken_for = {name for name, run in subject.runs.items() if run.kind == "run"}
    else:
        yield from _faults_elsewhere(subject)
    yield from (finding for section in sections for finding in section.findings)
    for name, run in subject.detailed.items():
        if name not in spoken_for:
            yield from (subject.said_of(name, finding) for finding in _own_findings(run, limit_w))


def _own_findings(run: Run, limit_w: float | None) -> list[str]:
    """The verdict on a GPU comes first, unless it is undecided or a wrong row is worse news."""
    if run.kind not in ("run", "soak") or not any(row.on_gpu for row in run.results):
        return findings(run)
    card = assess(run, limit_w)
    if card.verdict == "cannot tell" or (card.verdict == "normal" and _has_faults(run)):
        return [*findings(run), " ".join(card.sentences)]
    return [" ".join(card.sentences), *findings(run)]


def _has_faults(run: Run) -> bool:
    return any(row.status in ("wrong", "failed") for row in run.results)


def _faults_elsewhere(subject: Subject) -> Iterator[str]:
    """Runs that get no findings of their own must not hide a wrong result."""
    if faulty := [
        name
        for name, run in subject.runs.items()
        if name not in subject.detailed and _has_faults(run)
    ]:
        yield f"Some rows were wrong or failed in {formatting.listing(faulty)}."


def _byline(runs: list[Run]) -> str:
    days = sorted({f"{run.created:%Y-%m-%d}" for run in runs})
    return formatting.joined(
        runs[0].label if len(runs) == 1 else formatting.count(len(runs), "run"),
        " to ".join(dict.fromkeys([days[0], days[-1]])),
        *_of_products([run for run in runs if not run.workload]),
    )


def _of_products(runs: list[Run]) -> Iterator[str]:
    if runs:
        yield formatting.count(sum(len(run.results) for run in runs), "row")
        yield f"{formatting.listing(dict.fromkeys(run.plan.inputs for run in runs))} inputs"
        yield f"{formatting.listing(dict.fromkeys(run.plan.cache for run in runs))} cache"


def _notes(subject: Subject, unreadable: list[str]) -> Iterator[str]:
    yield from (
        subject.said_of(name, run.note) for name, run in subject.detailed.items() if run.note
    )
    if subject.detailed and len(subject.detailed) < len(subject.runs):
        drawn = formatting.listing(subject.detailed)
        if subject.suspects:
            yield f"Every outlier is in the fleet's charts. The worst also have their own: {drawn}."
        else:
            yield f"Only the newest run of a kind has charts of its own: {drawn}."
    if any(run.kind == "import" for run in subject.runs.values()):
        yield "Imported rows are single launches, timed by another tool and not checked here."
    if unreadable:
        yield f"Left out: {formatting.listing(unreadable)}"


def _highlights(run: Run) -> Iterator[Highlight]:
    if run.kind not in SPEED_KINDS:
        return
    for dtype, group in grouped(rows.under_test(run), lambda row: row.dtype).items():
        best = max(group, key=rate)
        figure, unit = rows.speed_text(best).split()
        gain = None if best.warnings else best.vs_vendor
        ahead = gain and judge_ratio(gain) == "faster"
        remark = formatting.joined(
            f"{best.kernel} at {formatting.shape(best)}",
            best.mode,
            f"{formatting.ratio(gain.value)} vendor" if gain and ahead else None,
        )
        yield Highlight(dtype, figure, unit, remark)
