"""A comparison's outcome in plain sentences, and what changed around its runs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from gemmeter import formatting
from gemmeter.commands.compare.comparison import (
    MOST_MEASUREMENTS,
    Change,
    Compared,
    ComparedCommand,
    ComparedRow,
    Difference,
    Outcome,
)
from gemmeter.commands.compare.pairing import Measured
from gemmeter.records.plan import Plan
from gemmeter.records.run import Run
from gemmeter.render.conditions import conditions
from gemmeter.stats.grouping import grouped

CLOCK_SHARE = 0.01
TEMPERATURE_C = 5
_OPENINGS = {"pass": "No regression", "regression": "Regression", "unclear": "Unclear"}
_NOT_REPEATABLE = ("soak", "power", "check", "graphs", "import")
_MOST_ADVISED = 0.5
_SLIGHT_S = 2e-6


def described(run: Run) -> str:
    name = f"{run.environment.device_name}, {run.created:%Y-%m-%d %H:%M:%S}"
    return f"{run.label} ({name})" if run.label else name


def summary(outcome: Outcome, rows: Sequence[Compared], obstacle: str | None) -> str:
    if outcome == "incomparable":
        return f"Incomparable: {obstacle}."
    tally = Counter(row.verdict for row in rows)
    counted = formatting.listing((f"{number:,} {verdict}" for verdict, number in tally.items()), 20)
    return f"{_OPENINGS[outcome]}: of {formatting.count(len(rows), 'row')}, {counted}."


def remarks(
    outcome: Outcome, rows: Sequence[Compared], baseline: Sequence[Run], new: Run
) -> Iterator[str]:
    if new in baseline:
        yield "The new run is the baseline itself."
    for role, runs in (("A baseline run", baseline), ("The new run", [new])):
        if not all(run.complete for run in runs):
            yield f"{role} is unfinished."
    if outcome == "incomparable":
        return
    checked = {run.check.kernel for run in baseline if run.check}
    if new.check and (others := checked - {new.check.kernel}):
        yield f"{new.check.kernel} is judged against {formatting.listing(sorted(others))}."
    if new.workload and any(
        r.workload and r.workload.command != new.workload.command for r in baseline
    ):
        yield "The new run measured another command than the baseline did."
    passed = (row for row in rows if row.gate == "pass")
    for words, some in grouped(passed, lambda row: _why_let_through(row, new.plan)).items():
        if words:
            names = formatting.listing((row_name(row, new.plan.on_gpu) for row in some), most=3)
            yield f"{words}: {formatting.count(len(some), 'row')} ({names})."
    judged = sum(bool(row.energy) for row in rows)
    for side, other in (("new run", baseline[-1]), ("baseline", new)):
        if (lacking := sum(bool(row.energy_j) for row in other.results) - judged) > 0:
            yield (
                f"The {side} lacks the joules and sustained speed of "
                f"{formatting.count(lacking, 'row')}, so those were not judged."
            )
    if crowded := sum(bool(Measured(row, new).fewer_threads) for row in new.results):
        yield f"Timed on fewer threads, since the CPU was busy: {formatting.count(crowded, 'row')}."
    if again := [row for row in rows if any(each.measurements > 1 for each in row.changes)]:
        yield f"Measured again in fresh processes: {formatting.count(len(again), 'row')}."
    if reach := [row.speed.detectable for row in rows if row.speed and row.speed.detectable]:
        usual, worst = _longer(median(reach)), _longer(max(reach))
        noisiest = f", and the noisiest {worst}" if worst != usual else ""
        yield f"To fail by itself, a typical row would have to take {usual}{noisiest}."
    losses = [row.speed for row in rows if row.gate == "regression"]
    if losses and all(map(_is_slight, losses)):
        yield (
            "A short kernel can lose this much by chance in one process: "
            "`gemmeter run --against` would confirm it in others."
        )
    if outcome == "unclear":
        yield from _advice(rows, baseline, new)


def _why_let_through(row: Compared, plan: Plan) -> str | None:
    """Say why a row passed, unless it was judged in full."""
    if row.verdict in ("wrong", "failed"):
        return "Still wrong or failing, as in the baseline"
    if row.verdict in ("new", "mended"):
        return "Not judged, since the baseline has no speed for them"
    if row.verdict not in ("unclear", "skipped"):
        return None
    if isinstance(row, ComparedRow) and plan.is_for_scale(row):
        return "Not judged closely, since CPU rows beside a GPU's are there only for scale"
    return "Too noisy to judge closely, but passed, since a large loss is ruled out"


def _is_slight(speed: Change | None) -> bool:
    if not (speed and speed.verdict == "slower"):
        return False
    return speed.measurements == 1 and speed.new - speed.base < _SLIGHT_S


def _advice(rows: Sequence[Compared], baseline: Sequence[Run], new: Run) -> Iterator[str]:
    if not all(run.complete for run in baseline):
        yield "To settle it, finish the baseline or make it again."
    # A reason tells of its own remedy. The other rows are merely noisy.
    noisy = [row for row in rows if row.gate == "unclear" and not row.reason]
    if not noisy:
        return
    doubtful = [each for row in noisy for each in row.changes if each.may_be_worse]
    is_paired = any(each.paired for each in doubtful)
    ways = [] if is_paired else ["give more baseline runs"]
    if is_paired or new.repeats:
        if any(each.measurements < MOST_MEASUREMENTS for each in doubtful):
            ways.insert(0, "allow a longer --time-limit")
    elif new.kind not in _NOT_REPEATABLE:
        ways.insert(0, "measure with `gemmeter run --against`")
    if not (is_paired or new.plan.on_gpu) and new.kind not in _NOT_REPEATABLE:
        ways.insert(0, "time both versions in turns with `gemmeter ab`")
    # A row passes once it is under the threshold, and its interval ends under twice that.
    enough = max(max(c.ratio - 1, ((c.ratio_high or math.inf) - 1) / 2) for c in doubtful)
    if enough < _MOST_ADVISED:
        ways.append(f"accept losses this small with --threshold {math.floor(100 * enough) + 1}%")
    yield f"To settle it, {', or '.join(ways or ['measure on a quieter machine'])}."


def row_name(row: Compared, on_gpu: bool = False) -> str:
    """Name a row, with its device if it is a CPU's in a comparison that is `on_gpu`."""
    if isinstance(row, ComparedCommand):
        return f"the command in {row.mode}"
    device = row.device if on_gpu and not row.on_gpu else None
    return " ".join(filter(None, [device, row.kernel, row.dtype, formatting.shape(row), row.mode]))


def _longer(share: float) -> str:
    if share < 1:
        return f"{formatting.percent(share)} longer"
    return f"{formatting.number(1 + share, 2)} times as long"


def differences(baseline: Sequence[Run], new: Run) -> list[Difference]:
    before, now = [_facts(run) for run in baseline], _facts(new)
    found = []
    for name in dict.fromkeys(name for facts in (now, *before) for name in facts):
        earlier = list(dict.fromkeys(facts.get(name, "unknown") for facts in before))
        if earlier != [value := now.get(name, "unknown")]:
            found.append(Difference(name=name, base=formatting.listing(earlier, most=3), new=value))
    return [*found, *_sensed_differences(baseline, new)]


def _facts(run: Run) -> dict[str, str]:
    facts = conditions(run)
    read = [row.telemetry.throttle_reasons for row in run.results if row.telemetry]
    if known := [reasons for reasons in read if reasons is not None]:
        facts["throttling"] = ", ".join(sorted({why for each in known for why in each})) or "none"
    return facts


def _sensed_differences(baseline: Sequence[Run], new: Run) -> Iterator[Difference]:
    (then_mhz, then_c), (now_mhz, now_c) = _sensed(baseline), _sensed([new])
    if then_mhz and now_mhz and abs(now_mhz - then_mhz) >= CLOCK_SHARE * then_mhz:
        yield Difference(name="median clock", base=f"{then_mhz:.0f} MHz", new=f"{now_mhz:.0f} MHz")
    if then_c is not None and now_c is not None and abs(now_c - then_c) >= TEMPERATURE_C:
        yield Difference(name="highest temperature", base=f"{then_c:.0f} °C", new=f"{now_c:.0f} °C")


def _sensed(runs: Sequence[Run]) -> tuple[float | None, float | None]:
    """Give the median clock and the highest temperature of a typical one of the runs."""
    clocks_mhz, highest_c = [], []
    for run in runs:
        read = [r.telemetry for r in run.results if r.telemetry and r.device == run.plan.device]
        if known := [each.clock_mhz for each in read if each.clock_mhz]:
            clocks_mhz.append(median(known))
        if known := [each.temperature_c for each in read if each.temperature_c is not None]:
            highest_c.append(max(known))
    return median(clocks_mhz) if clocks_mhz else None, median(highest_c) if highest_c else None
