"""How fast each kernel is: at its best, and against size."""

from collections.abc import Iterator, Sequence

import altair as alt

from gemmeter import formatting
from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.render import charts, rows
from gemmeter.render.blocks import Figure
from gemmeter.render.subject import Subject
from gemmeter.stats.grouping import grouped
from gemmeter.stats.ratios import rate
from gemmeter.stats.standards import swept_rows

_FARTHEST_PEAK = 10
_DASHES = {"rr": [1, 0], "rc": [6, 3], "cr": [2, 2], "cc": [8, 2, 2, 2]}


def figures(subject: Subject, run: Run) -> Iterator[Figure]:
    timed = rows.timed(run)
    if not timed:
        return
    by_mode = grouped(timed, lambda row: row.mode or "")
    yield Figure(
        "Highest speed of each kernel",
        {mode: _best(subject, run, group, timed) for mode, group in by_mode.items()},
        "Each kernel and type at the shape where it was fastest.",
    )
    timed = swept_rows(timed)
    if len({row.flops for row in timed}) <= 1:
        return
    panels = {}
    for kin in grouped(timed, lambda row: (row.device, rows.operation(row))).values():
        for setting, group in grouped(kin, lambda row: rows.setting(run, row)).items():
            panels[formatting.joined(rows.operation(group[0]), setting)] = (group, kin)
    caption = "Lines join square products." if any(row.is_square for row in timed) else ""
    if any(row.time_low_s for row in timed):
        caption += " Whiskers are 95% intervals, often smaller than the points."
    if any(row.peak_share for row in timed):
        caption += " Peaks are dense and at the highest clock, and left out if far above every row."
    yield Figure(
        "Speed against size",
        {heading: _against_size(subject, *panel) for heading, panel in panels.items()},
        (caption + rows.thinning_note(group for group, _ in panels.values())).strip(),
    )


def _best(
    subject: Subject, run: Run, group: Sequence[Result], whole: Sequence[Result]
) -> charts.Layers:
    unit = rows.Unit.fitting(map(rate, whole))
    bars = []
    for (device, work), kin in grouped(group, lambda r: (r.device, rows.operation(r))).items():
        beside = "CPU" if device != run.plan.device else None
        best = (max(same, key=rate) for same in grouped(kin, lambda row: row.kernel).values())
        for row in sorted(best, key=rate):
            name = formatting.joined(beside, work, row.kernel)
            bars.append(rows.speed_bar(row, unit) | {"name": name})
    top = max(map(rate, whole)) * unit.per_tflops
    return charts.bars(subject, bars, f"Speed ({unit.name})", top)


def _against_size(
    subject: Subject, group: Sequence[Result], kin: Sequence[Result]
) -> charts.Layers:
    """Draw one mode's rows. `kin` has the rows of every mode, whose panels share a scale."""
    unit = rows.Unit.fitting(map(rate, kin)).of(kin[0])
    points: list[charts.Point] = [
        rows.speed_bar(row, unit)
        | {"size": rows.short(_size(row)), "line": row.layout if row.is_square else None}
        for row in rows.thinned(group)
    ]
    # One wild interval is cut off, or it would flatten every line.
    reached = max(min(rows.speed_interval(row)[1], 1.2 * rate(row)) for row in kin)
    top = max([reached, *(p for p in map(rows.ceiling, kin) if p < _FARTHEST_PEAK * reached)])
    sizes = [_size(row) for row in kin]
    ticks = [2**power for power in range(32) if min(sizes) / 1.2 <= 2**power <= max(sizes) * 1.2]
    x = alt.X(
        "size:Q",
        title="Size (M = N = K)" if all(r.is_square for r in kin) else "Size (cube root of M·N·K)",
        **charts.logarithmic(sizes, 1.2, format="d", values=ticks if ticks[1:] else alt.Undefined),
    )
    upward = charts.linear(0, 1.1 * top * unit.per_tflops)
    y = alt.Y("value:Q", title=f"Speed ({unit.name})", **upward)
    colors = charts.by_kernel(subject, (point["Kernel"] for point in points), shapes=False)
    base = charts.chart(points).encode(x, **colors)
    peaks = charts.chart(
        {
            "value": peak * unit.per_tflops,
            "text": f"{name} peak {formatting.number(peak * unit.per_tflops)}",
        }
        for name, peak in rows.peaks(group).items()
        if peak <= top
    ).encode(y)
    return alt.layer(
        peaks.mark_rule(opacity=0.45),
        peaks.mark_text(align="left", x=4, dy=-7, opacity=0.7).encode(text="text:N"),
        base.transform_filter("datum.line").mark_line().encode(y, _by_layout(group)),
        base.mark_rule(clip=True).encode(y="low:Q", y2="high:Q"),
        charts.scatter(subject, points, x, y),
    )


def _by_layout(group: Sequence[Result]) -> alt.StrokeDash:
    layouts = sorted({row.layout for row in group if row.is_square}, reverse=True) or ["rr"]
    scale = alt.Scale(domain=layouts, range=[_DASHES[name] for name in layouts])
    legend = alt.Legend(title=None, labelExpr="'layout ' + datum.value", symbolSize=300)
    return alt.StrokeDash("line:N", scale=scale, legend=None if layouts == ["rr"] else legend)


def _size(row: Result) -> float:
    return float((row.batch * row.m * row.n * row.k) ** (1 / 3))
