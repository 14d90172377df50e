"""The options of `gemmeter recommend`."""

import re
from collections.abc import Sequence

from gemmeter.parsing import units
from gemmeter.parsing.options import Argument, Option, Options
from gemmeter.parsing.shapes import ShapeRow, parse_shape, parse_size
from gemmeter.records.store import LATEST, RunRef

Limit = Option[units.Amount | None, float | None]


def _parse_size_or_shape(_flag: str, given: str | int | Sequence[int]) -> ShapeRow:
    if isinstance(given, int) or (isinstance(given, str) and re.fullmatch(r"[\d^\s]+", given)):
        size = parse_size(given)
        return ShapeRow(size, size, size)
    return parse_shape(given)


class RecommendOptions(Options):
    run: Argument[RunRef] = Argument("[RUN]", default=LATEST, kw_only=False)
    deadline: Limit = Option(
        "--deadline 5ms", "The longest that one request may take.", units.deadline_s
    )
    rate: Limit = Option(
        "--rate 30",
        "Requests a second, or as in 6/min. Idle watts between them count.",
        units.rate_hz,
    )
    max_power: Limit = Option(
        "--max-power 15W", "The most that may be drawn under load.", units.power_w
    )
    max_error: Limit = Option(
        "--max-error 1e-3", "The largest relative error on FP32 data.", units.share
    )
    battery: Limit = Option(
        "--battery 99Wh", "A capacity to give the battery life for.", units.energy_wh
    )
    shape: Option[str | int | Sequence[int] | None, ShapeRow | None] = Option(
        "--shape N|MxNxK", "Answer for this product alone.", _parse_size_or_shape
    )
