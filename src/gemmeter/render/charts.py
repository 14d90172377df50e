"""The kinds of chart, and what they share: colours, axes and tooltips.

Rules and text with no colour of their own take the page's ink, which follows dark mode.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import altair as alt

from gemmeter import formatting
from gemmeter.render.rows import thinned
from gemmeter.render.subject import Subject

# Okabe and Ito's colours, which colour-blind readers can tell apart, then some for users' kernels.
# Markers differ too.
KERNEL_COLORS = {
    "naive": "#999999",
    "tiled": "#56B4E9",
    "vendor": "#009E73",
    "tensor": "#0072B2",
    "split": "#D55E00",
    "auto": "#E69F00",
}
OTHER_COLORS = ("#CC79A7", "#BBAA33", "#8877DD", "#AA4499")
SHAPES = ("cross", "triangle-down", "circle", "triangle-up", "diamond", "square")
OTHER_SHAPES = ("triangle-right", "triangle-left", "diamond")
GOOD, BAD = "#0072B2", "#D55E00"
READINGS = {
    "tflops": ("Speed", "TFLOP/s"),
    "gflops": ("Speed", "GFLOP/s"),
    "power_w": ("Power", "W"),
    "clock_mhz": ("Clock", "MHz"),
    "temperature_c": ("Temperature", "°C"),
}
IN_MINUTES_FROM_S = 300
_LABEL_WIDTH, _LABEL_HEIGHT = 0.13, 0.05  # As shares of a chart on a phone.

Point = Mapping[str, Any]
"""A mark's fields. Those with a capitalised name are the lines of its tooltip."""
Layers = alt.LayerChart | alt.FacetChart


def chart(points: Iterable[Point]) -> alt.Chart:
    """Start a chart of plain dictionaries. Encodings name their type, as in "tflops:Q"."""
    # As a bare dict the points are not wrapped and validated one by one.
    base = alt.Chart()
    base.data = {"values": list(points)}
    return base


def by_kernel(subject: Subject, shown: Iterable[str], shapes: bool = True) -> dict[str, Any]:
    """Encode the field `Kernel` alike in every chart. Bars and lines take `shapes=False`."""
    others = [name for name in subject.kernels if name not in KERNEL_COLORS]
    present = dict.fromkeys(shown)
    others += [name for name in present if name not in KERNEL_COLORS and name not in others]
    colors = KERNEL_COLORS | dict(zip(others, cycle(OTHER_COLORS)))
    domain = [name for name in colors if name in present]
    encodings: dict[str, Any] = {"color": alt.Color("Kernel:N", **_listed(domain, colors))}
    if shapes:
        marks = dict(zip(KERNEL_COLORS, SHAPES, strict=True))
        marks |= dict(zip(others, cycle(OTHER_SHAPES)))
        encodings["shape"] = alt.Shape("Kernel:N", **_listed(domain, marks))
    return encodings


def by_series(field: str, names: Sequence[str]) -> alt.Color:
    """Colour series that are not kernels, using the kernels' own colours last."""
    palette = (*OTHER_COLORS, *reversed(KERNEL_COLORS.values()))
    return alt.Color(f"{field}:N", **_listed(names, dict(zip(names, cycle(palette)))))


def tooltips(points: Sequence[Point]) -> list[alt.Tooltip]:
    return [alt.Tooltip(field=name, type="nominal") for name in points[0] if name[0].isupper()]


def linear(low: float, high: float) -> dict[str, Any]:
    """Give the scale and axis of an X or Y that runs from `low` to `high`."""
    return {"scale": alt.Scale(domain=[low, high], nice=False), "axis": alt.Axis(tickCount=5)}


def logarithmic(shown: Sequence[float], margin: float = 1.3, **axis: Any) -> dict[str, Any]:
    """Give the scale and axis of an X or Y that reaches the factor `margin` past what is shown."""
    low, high = min(shown) / margin, max(shown) * margin
    # Ticks stand at round values only, since a logarithmic axis gets too many by default.
    steps = (1, 2, 5) if high < 160 * low else (1,)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    values = [step * 10.0**power for power in powers for step in steps]
    ticks: dict[str, Any] = {"tickCount": 4} if high < 5 * low else {"values": values}
    ticks |= {"format": "~r", **axis}
    scale = alt.Scale(type="log", domain=[low, high], nice=False)
    return {"scale": scale, "axis": alt.Axis(**ticks)}


def bars(subject: Subject, points: Sequence[Point], title: str, top: float = 0) -> Layers:
    """Draw horizontal bars of points that have a name, Kernel, value, low, high and text.

    The scale reaches `top` at least, so that panels can share one.
    """
    x = alt.X("value:Q", title=title, **linear(0, 1.18 * max(top, *(p["high"] for p in points))))
    base = chart(points).encode(alt.Y("name:N", sort=None, title=None), tooltip=tooltips(points))
    colors = by_kernel(subject, (point["Kernel"] for point in points), shapes=False)
    return alt.layer(
        base.mark_bar(cornerRadiusEnd=2).encode(x, **colors),
        base.mark_rule().encode(x="low:Q", x2="high:Q"),
        base.mark_text(align="left", dx=4).encode(x="high:Q", text="text:N"),
    ).properties(height=alt.Step(20))


def scatter(subject: Subject, points: Sequence[Point], x: alt.X, y: alt.Y) -> alt.Chart:
    """Draw the points in their kernels' colours and markers, smaller if there are many."""
    looks = by_kernel(subject, (point["Kernel"] for point in points))
    marks = chart(points).mark_point(size=65 if len(points) < 100 else 22)
    drawn: alt.Chart = marks.encode(x, y, tooltip=tooltips(points), **looks)
    return drawn


def over_time(
    moments: Sequence[Point],
    levels: Mapping[str, float | None] = {},
    events: Mapping[str, float] = {},
    unjoined: str = "",
) -> dict[str, Layers]:
    """Draw a panel for each of the READINGS that the moments hold, against their `time_s`.

    A reading's level gets a dashed line, and each event an upright one at its time in seconds.
    """
    end_s = max((moment["time_s"] for moment in moments), default=0)
    time_unit, unit_s = ("min", 60) if end_s >= IN_MINUTES_FROM_S else ("s", 1)
    x = alt.X("x:Q", title=f"Time ({time_unit})", **linear(0, end_s / unit_s))
    onsets = chart({"x": time_s / unit_s, "event": name} for name, time_s in events.items())
    panels = {}
    for field, (name, unit) in READINGS.items():
        points = [
            {**moment, "x": moment["time_s"] / unit_s, name: f"{formatting.number(value)} {unit}"}
            for moment in moments
            if (value := moment.get(field)) is not None
        ]
        if len({point["x"] for point in points}) < 2:
            continue
        values, level = [point[field] for point in points], levels.get(field)
        # From zero, so that a wobble of a thousandth does not fill the panel.
        span = min(values) - 2 if unit == "°C" else 0, 1.05 * max(level or 0, *values)
        y = alt.Y(f"{field}:Q", title=f"{name} ({unit})", **linear(*span))
        base = chart(thinned(points)).encode(x, y)
        layers = [base.mark_point(size=18).encode(tooltip=tooltips(points))]
        if field != unjoined:
            layers.insert(0, base.mark_line(strokeWidth=1, opacity=0.4))
        if level:
            layers.append(chart([{field: level}]).mark_rule(strokeDash=[4, 4]).encode(y))
        if events:
            layers.append(onsets.mark_rule(strokeWidth=2).encode(x, by_series("event", [*events])))
        panels[name] = alt.layer(*layers)
    return panels


def labels(points: Sequence[Point], x: alt.X, y: alt.Y) -> alt.Chart:
    """Write each point's `text` beside it if there is room, earlier points first."""
    channels: list[Any] = [channel.to_dict(validate=False) for channel in (x, y)]

    def place(channel: dict[str, Any], value: float) -> float:
        scale = channel["scale"]
        warp = math.log if scale.get("type") == "log" else float
        low, high = map(warp, scale["domain"])
        return (warp(value) - low) / (high - low)

    kept: list[tuple[float, float, Point]] = []
    for point in points:
        across, up = map(place, channels, (point["x"], point["y"]))
        if all(abs(across - a) > _LABEL_WIDTH or abs(up - u) > _LABEL_HEIGHT for a, u, _ in kept):
            kept.append((across, up, point))
    marks = chart(point for _, _, point in kept).mark_text(align="right", dx=-11)
    drawn: alt.Chart = marks.encode(x, y, text="text:N")
    return drawn


def _listed(domain: Sequence[str], looks: Mapping[str, str]) -> dict[str, Any]:
    scale = alt.Scale(domain=list(domain), range=[looks[name] for name in domain])
    return {"scale": scale, "title": None}
