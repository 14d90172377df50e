"""Where a model's matmul time goes."""

from collections.abc import Iterator

import altair as alt

from gemmeter import formatting
from gemmeter.commands.model import findings
from gemmeter.commands.model.analysis import Breakdown, breakdown
from gemmeter.commands.model.view import changes_table, label, shares_table
from gemmeter.parsing.coverage import coverage
from gemmeter.records.model import ModelProfile
from gemmeter.records.run import Run
from gemmeter.render import charts
from gemmeter.render.blocks import Block, Figure, Findings

MOST_BARS = 20
MOST_LAYERS = 6


def report_blocks(run: Run) -> Iterator[Block]:
    if profile := run.model:
        figures = breakdown(run)
        yield " ".join([f"{findings.subject(profile)}.", *coverage(profile), *profile.assumptions])
        if figures.time_s:
            yield Figure("Share of a pass", {"": _shares_chart(profile, figures)})
        yield shares_table(run, figures, None, MOST_LAYERS)
        yield changes_table(profile, figures)
        yield Findings(findings.findings(profile, figures))


def _shares_chart(profile: ModelProfile, figures: Breakdown) -> alt.Chart:
    rows = [
        {
            "Shape": " ".join(
                [label(share, profile), formatting.listing(share.product.layers, most=3)]
            ).strip(),
            "of": measure,
            "share": part,
            "Layers": formatting.listing(share.product.layers),
            "Amount": f"{amount} ({formatting.percent(part)})",
        }
        for share in figures.shares[:MOST_BARS]
        for measure, part, amount in (
            ("time", share.time_share, formatting.duration(share.time_s)),
            ("joules", share.energy_share, formatting.quantity(share.energy_j, "J")),
        )
        if part is not None
    ]
    measures = ["time", "joules"] if figures.energy_j else ["time"]
    chart: alt.Chart = (
        charts.chart(rows)
        .mark_bar()
        .encode(
            alt.X("share:Q", title="Share of a pass (%)", axis=alt.Axis(format="%")),
            alt.Y("Shape:N", title=None, sort=None),
            alt.YOffset("of:N", sort=measures),
            charts.by_series("of", measures),
            tooltip=charts.tooltips(rows),
        )
        .properties(height=alt.Step(24 // len(measures)))
    )
    return chart
