"""The view of a soak."""

from collections.abc import Iterator

from gemmeter.commands.run.verdict import TONES
from gemmeter.commands.soak import analysis
from gemmeter.formatting import duration, rate_unit
from gemmeter.records.run import Run
from gemmeter.render.blocks import Block, Bullets, Findings, Headline, cell, table
from gemmeter.render.rows import thinned
from gemmeter.stats.assessment import assess

MOST_ROWS = 12


def view(run: Run) -> Iterator[Block]:
    assert run.soak
    unit, scale = rate_unit(run.plan.on_gpu)
    yield Headline(f"{analysis.title(run)} on {run.environment.device_name}")
    yield table(
        "",
        thinned(run.soak.points, MOST_ROWS),
        {
            "at": lambda point: cell(point.time_s, duration),
            unit: lambda point: cell(scale * point.tflops),
            "watts": lambda point: cell(point.power_w),
            "MHz": lambda point: cell(point.clock_mhz),
            "°C": lambda point: cell(point.temperature_c, "{:.0f}".format),
            "held down by": lambda point: ", ".join(point.throttle_reasons),
        },
    )
    yield Findings(analysis.findings(run), "bad" if run.soak.fault else None)
    yield Bullets("", analysis.unread(run.soak))
    if run.soak.settled_tflops and (found := assess(run)).checks:
        yield Bullets("Verdict", found.sentences, TONES[found.verdict])
