"""A fleet in a report: the ranking's tables, and a chart of each group's speeds."""

from collections.abc import Iterator, Sequence

import altair as alt

from gemmeter.commands.fleet.analysis import findings
from gemmeter.commands.fleet.analysis.groups import rank_summaries
from gemmeter.commands.fleet.analysis.summary import Summary, Work, is_rankable, summarise
from gemmeter.commands.fleet.jobs import find_missing
from gemmeter.commands.fleet.rank_options import RankOptions
from gemmeter.commands.fleet.ranking import OUTLIER_VERDICTS, Group, RankedDevice, Ranking
from gemmeter.commands.fleet.view import retest, speed_tables, troubles
from gemmeter.formatting import joined, listing, number, rate_unit
from gemmeter.records.gather import search
from gemmeter.render import charts, rows
from gemmeter.render.blocks import Figure, Section
from gemmeter.render.subject import Subject
from gemmeter.stats.grouping import grouped

FINDINGS_SHOWN = 5
MAX_NAMED = 32
MAX_POINTS = 1500
MAX_ROWS = 1000
# Runs that were made one by one count as a fleet from this many like devices.
LEAST_GATHERED = 3
_LOOKS = {
    "ok": (charts.GOOD, "circle"),
    "borderline": ("#999999", "triangle"),
    "not ranked": ("#999999", "square"),
    "outlier": (charts.BAD, "diamond"),
}


def rank(subject: Subject, rules: RankOptions) -> Ranking | None:
    """Rank the runs if they are a fleet."""
    runs = list(filter(is_rankable, subject.runs.values()))
    sweeps = search(subject.folders).sweeps
    swept = bool(sweeps) or any(run.fleet for run in runs)
    if not swept and len(runs) < LEAST_GATHERED:
        return None
    summaries = [summarise(run, intended_limit_w=rules.power_limit) for run in runs]
    missing, damaged = find_missing(sweeps)
    ranking = rank_summaries(summaries, missing, damaged, rules.min_effect, rules.trust_peers)
    if not swept and max(group.devices for group in ranking.groups) < LEAST_GATHERED:
        return None
    return ranking


def suspects(subject: Subject, ranking: Ranking) -> list[str]:
    """Name the newest run of each outlier, the worst first."""
    by_age = sorted(subject.runs.items(), key=lambda entry: entry[1].created.timestamp())
    newest = {_identity(summarise(run)): name for name, run in by_age if is_rankable(run)}
    return list(dict.fromkeys(newest[_identity(device)] for device in ranking.outliers))


def build(subject: Subject, ranking: Ranking) -> Section:
    blocks = [*troubles(ranking), retest(ranking), _outliers_figure(ranking), *_figures(ranking)]
    blocks += [_every_device_figure(subject, ranking), *speed_tables(ranking, MAX_ROWS)]
    said = [findings.headline(ranking), *_outliers_named(ranking), *findings.remarks(ranking)]
    return Section("Fleet", blocks, said)


def _identity(device: Summary | RankedDevice) -> tuple[object, ...]:
    return device.host, device.cluster, device.gpu_index, device.uuid


def _outliers_named(ranking: Ranking) -> Iterator[str]:
    """Give each outlier a sentence or, if there are many, each kind of trouble one."""
    if len(ranking.outliers) <= FINDINGS_SHOWN:
        for device in ranking.outliers:
            yield f"{device.name}: {findings.trouble(device)}; {findings.explanation(device)}."
        return
    for trouble, alike in grouped(ranking.outliers, _kind_of_trouble).items():
        yield f"{trouble}: {listing((device.name for device in alike), MAX_NAMED)}."


def _kind_of_trouble(device: RankedDevice) -> str:
    if device.verdict not in ("slow", "unhealthy"):
        return findings.trouble(device).capitalize()
    cause = "cause unknown" if device.cause == "unknown" else device.cause
    return f"{device.verdict.capitalize()} ({cause})"


def _outliers_figure(ranking: Ranking) -> Figure:
    shown = ranking.outliers[:MAX_ROWS]
    setups = {group.name: group.setup for group in ranking.groups}
    bars = [
        {
            "Device": device.name,
            "name": joined(
                device.name,
                device.cluster if len(ranking.retest_by_cluster) > 1 else None,
                setups[device.group],
            ),
            "Trouble": findings.trouble(device),
            "Likely cause": findings.explanation(device),
            "kind": _kind_of_trouble(device),
            "speed": round(100 * (device.relative_speed or 0), 1),
            "text": f"{device.relative_speed:.0%}"
            if device.relative_speed
            else "no speed to compare",
        }
        for device in shown
    ]
    if not bars:
        return Figure("", {})
    top = max(100, *(100 * (device.relative_speed or 0) for device in shown))
    base = charts.chart(bars).encode(
        alt.X("speed:Q", title="Speed (% of typical)", **charts.linear(0, 1.15 * top)),
        alt.Y("name:N", title=None, sort=None),
        tooltip=charts.tooltips(bars),
    )
    kinds = charts.by_series("kind", list(dict.fromkeys(map(_kind_of_trouble, shown))))
    layers = base.mark_bar().encode(kinds), base.mark_text(align="left", dx=4).encode(text="text:N")
    caption = "The speed is over all rows, so a device may be slower still in one kind of work."
    if len(shown) < len(ranking.outliers):
        caption += f" Only the worst {MAX_ROWS:,} are drawn."
    chart = alt.layer(*layers).properties(height=alt.Step(20))
    return Figure("The outliers' speeds", {"": chart}, caption)


def _every_device_figure(subject: Subject, ranking: Ranking) -> Figure:
    """Draw plain speeds, which devices have even where no other is like them."""
    is_drawn = len(ranking.groups) == 1 and all(map(_is_placed, ranking.devices))
    if is_drawn or len(ranking.devices) < 2:
        return Figure("", {})
    ranked = grouped(ranking.devices, _identity)
    setups = {group.name: group.setup for group in ranking.groups}
    unit, scale = rate_unit(any(group.on_gpu for group in ranking.groups))
    points: dict[Work, list[charts.Point]] = {}
    for summary in map(summarise, filter(is_rankable, subject.runs.values())):
        for device in ranked.get(_identity(summary), []):
            if setups[device.group] != summary.key.setup:
                continue
            for work, speeds in grouped(summary.speeds.items(), lambda row: row[0].work).items():
                rate = scale * max(speed for _, speed in speeds)
                points.setdefault(work, []).append(
                    _described(device)
                    | {
                        "Group": device.group,
                        "rate": rows.short(rate),
                        "Speed": f"{number(rate)} {unit}",
                    }
                )
    panels = {}
    for work, marks in sorted(points.items()):
        healthy = [mark for mark in marks if mark["state"] != "outlier"]
        drawn = [*rows.thinned(healthy), *(mark for mark in marks if mark["state"] == "outlier")]
        speed = alt.X(
            "rate:Q",
            title=f"Speed ({unit})",
            scale=alt.Scale(zero=False, padding=10),
            axis=alt.Axis(tickCount=4),
        )
        panels[str(work)] = _marks(drawn, speed, alt.Y("Group:N", title=None)).properties(
            height=alt.Step(26)
        )
    caption = "A mark is a device in its fastest row. Each group of like devices has a line."
    return Figure("Every device", panels, caption + rows.thinning_note(points.values()))


def _is_placed(device: RankedDevice) -> bool:
    return device.relative_speed is not None and device.verdict != "unranked"


def _figures(ranking: Ranking) -> list[Figure]:
    points = grouped(filter(_is_placed, ranking.devices), lambda device: device.group)
    figures = []
    for group in ranking.groups:
        if group.name not in points or group.threshold is None:
            continue
        # Outliers are drawn last, and so on top.
        marks = sorted(_points(points[group.name]), key=lambda mark: mark["state"] == "outlier")
        panels = {"Slowest to fastest": _scatter(marks, "place", "Place in the group", group)}
        for field, title in (("temperature", "Temperature (°C)"), ("clock", "Clock (MHz)")):
            if known := [mark for mark in marks if mark[field] is not None]:
                panels[f"Against {field}"] = _scatter(known, field, title, group)
        caption = (
            "A device under the dashed line is named. One above it may be named for one kind of "
            "work, for wrong results, or for heat, throttling or a low power limit."
        )
        if len(marks) < len(points[group.name]):
            caption += " Healthy devices are thinned out evenly."
        figures.append(Figure(group.name, panels, caption))
    return figures


def _points(devices: list[RankedDevice]) -> list[dict[str, object]]:
    step = -(-len(devices) // MAX_POINTS)
    return [
        _described(device)
        | {
            "place": place + 1,
            "speed": round(100 * (device.relative_speed or 0), 2),
            "Speed": f"{device.relative_speed:.2%} of typical",
            "temperature": device.temperature_c,
            "clock": device.clock_mhz,
        }
        for place, device in enumerate(sorted(devices, key=lambda d: d.relative_speed or 0))
        if device.verdict in OUTLIER_VERDICTS or place % step == 0
    ]


def _described(device: RankedDevice) -> dict[str, object]:
    if device.verdict in OUTLIER_VERDICTS:
        return {"Device": device.name, "state": "outlier", "Verdict": findings.trouble(device)}
    state = "not ranked" if device.verdict == "unranked" else device.verdict
    return {"Device": device.name, "state": state, "Verdict": state}


def _marks(points: Sequence[charts.Point], x: alt.X, y: alt.Y) -> alt.Chart:
    states = [state for state in _LOOKS if any(point["state"] == state for point in points)]
    colors, shapes = zip(*(_LOOKS[state] for state in states), strict=True)
    marks: alt.Chart = (
        charts.chart(points)
        .mark_point(filled=True)
        .encode(
            x,
            y,
            alt.Color("state:N", title=None).scale(domain=states, range=colors),
            alt.Shape("state:N", title=None).scale(domain=states, range=shapes),
            size=alt.condition("datum.state == 'ok'", alt.value(25), alt.value(110)),
            tooltip=charts.tooltips(points),
        )
    )
    return marks


def _scatter(
    points: Sequence[charts.Point], field: str, title: str, group: Group
) -> alt.LayerChart:
    speed = alt.Y("speed:Q", title="Speed (% of typical)", scale=alt.Scale(zero=False))
    across = alt.X(f"{field}:Q", title=title, scale=alt.Scale(zero=False, padding=10, nice=False))
    marks = _marks(points, across.axis(tickMinStep=1), speed)
    limit = charts.chart([{"speed": 100 * (1 - (group.threshold or 0))}])
    return alt.LayerChart(layer=[marks, limit.mark_rule(strokeDash=[4, 4]).encode(speed)])
