"""A soak's speed, power, clock and temperature over time."""

from collections.abc import Iterator

from gemmeter.commands.soak import analysis
from gemmeter.formatting import NOTHING, duration, rate_unit
from gemmeter.records.run import Run
from gemmeter.render import charts
from gemmeter.render.blocks import Block, Figure, Findings


def report_blocks(run: Run) -> Iterator[Block]:
    if not (soak := run.soak):
        return
    speed = "tflops" if run.plan.on_gpu else "gflops"
    _, scale = rate_unit(run.plan.on_gpu)
    moments = [
        point.model_dump(exclude={"throttle_reasons", "tflops"})
        | {
            speed: point.tflops and point.tflops * scale,
            "At": duration(point.time_s),
            "Held down by": ", ".join(point.throttle_reasons) or NOTHING,
        }
        for point in soak.points
    ]
    onsets_s = {reason: seen.began_s for reason, seen in soak.throttling.items()}
    panels = charts.over_time(moments, {speed: (soak.burst_tflops or 0) * scale}, onsets_s)
    caption = "The dashed line is the burst rate. " * bool(soak.burst_tflops)
    caption += "Upright lines mark where throttling began." * bool(soak.throttling)
    yield Figure(analysis.title(run), panels, caption)
    yield Findings(analysis.findings(run))
    yield from analysis.unread(soak)
