"""Results as a few lines of text for `print`, and as tables and charts for a notebook."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module

from gemmeter import formatting
from gemmeter.commands.compare.comparison import Comparison
from gemmeter.commands.fleet.ranking import Ranking
from gemmeter.records.run import Run
from gemmeter.render.blocks import Block, Bullets, Cell, Figure, Headline, cell, table
from gemmeter.stats.assessment import Assessment, assess

Showable = Run | Comparison | Assessment | Ranking

MOST_FIGURES = 2
MOST_BARS = 30
_STANDARDS = {"own": "gemmeter's own runs", "reported": "others' reports", "peak": "its peak"}


def as_text(result: Showable) -> str:
    if isinstance(result, Run):
        return "\n".join(_run_lines(result))
    if isinstance(result, Assessment):
        return "\n".join(result.sentences)
    if isinstance(result, Comparison):
        return "\n".join([result.summary, *result.remarks])
    from gemmeter.commands.fleet.analysis.findings import headline

    return headline(result)


def as_html(result: Showable) -> str:
    from altair.utils.schemapi import debug_mode

    from gemmeter.render.fragment import html_fragment

    with debug_mode(False):  # Altair would check each part against its schema, which takes seconds.
        return html_fragment(_blocks(result))


def _run_lines(run: Run) -> Iterator[str]:
    tally = Counter(row.status for row in run.results)
    rows = formatting.listing(f"{n:,} {status}" for status, n in tally.items())
    yield formatting.joined(
        f"gemmeter {run.kind} on {run.environment.device_name}",
        run.label,
        f"{run.created:%Y-%m-%d %H:%M}",
        formatting.count(len(run.results), "row") + f" ({rows})" * bool(rows),
        None if run.complete else "unfinished",
    )
    if run.check:
        yield f"The verdict on {run.check.kernel} is: {run.check.outcome}."
    elif run.kind == "run" and run.plan.on_gpu:
        yield from assess(run).sentences
    yield "Its rows are in `results`" + (f", and in {run.path}" if run.path else ".")


def _blocks(result: Showable) -> Iterator[Block]:
    if isinstance(result, Run):
        command = "run" if result.kind == "import" else result.kind
        yield from import_module(f"{__package__}.{command}.view").view(result)
        yield from _first_figures(result)
    elif isinstance(result, Comparison):
        from gemmeter.commands.compare.view import view as comparison_view

        yield from comparison_view(result, everything=True)
        yield _changes_figure(result)
    elif isinstance(result, Assessment):
        yield from _assessment_blocks(result)
    else:
        from gemmeter.commands.fleet.view import view as ranking_view

        yield from ranking_view(result)


def _first_figures(run: Run) -> list[Figure]:
    """Take the charts that the run's report opens with."""
    from gemmeter.commands.report.compose import compose
    from gemmeter.records.gather import gather

    for section in compose(gather(run)).sections:
        if figures := [block for block in section.blocks if block and isinstance(block, Figure)]:
            return figures[:MOST_FIGURES]
    return []


def _changes_figure(comparison: Comparison) -> Figure:
    from gemmeter.commands.compare.findings import row_name

    beside_gpu = any(row.on_gpu for row in comparison.rows)
    timed = [(row_name(row, beside_gpu), row.speed) for row in comparison.judged if row.speed]
    return _ratios_figure(
        "New time over the base's",
        {
            name: (each.ratio, each.ratio_low or each.ratio, each.ratio_high or each.ratio)
            for name, each in timed[:MOST_BARS]
        },
        "The worst news comes first. Lines are 95% intervals.",
    )


def _assessment_blocks(found: Assessment) -> Iterator[Block]:
    summary, *reasons = found.sentences
    yield Headline(summary)
    yield Bullets("", reasons)
    yield table(
        "",
        found.checks,
        {
            "Work": lambda each: each.work,
            "Measured": lambda each: cell(each.measured),
            "Standard": lambda each: cell(each.standard),
            "Unit": lambda each: "GB/s" if each.regime == "memory" else "TFLOP/s",
            "From": lambda each: _STANDARDS[each.basis],
            "Grade": lambda each: Cell(each.grade, tone="bad" if each.grade == "slow" else None),
        },
    )
    shares = {each.work: (each.share,) * 3 for each in found.checks}
    yield _ratios_figure("Speed over its standard", shares)


def _ratios_figure(title: str, ratios: Mapping[str, Sequence[float]], caption: str = "") -> Figure:
    """Draw named ratios, each with the two ends of its interval, against a line at 1."""
    import altair as alt

    from gemmeter.render import charts

    if not ratios:
        return Figure(title, {})
    fields = ("value", "low", "high")
    points = [
        {"name": name, **dict(zip(fields, ends, strict=True))} for name, ends in ratios.items()
    ]
    shown = [1, *(end for ends in ratios.values() for end in ends)]
    x = alt.X("value:Q", title=title, **charts.linear(min(shown) - 0.05, max(shown) + 0.05))
    base = charts.chart(points).encode(alt.Y("name:N", sort=None, title=None))
    layers = alt.layer(
        charts.chart([{"value": 1}]).mark_rule(opacity=0.4).encode(x),
        base.mark_rule().encode(x="low:Q", x2="high:Q"),
        base.mark_point(color=charts.GOOD).encode(x),
    )
    return Figure(title, {"": layers.properties(height=alt.Step(20))}, caption)
