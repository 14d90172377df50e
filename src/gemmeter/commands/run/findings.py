"""What a run shows, in plain sentences computed from its rows."""

from collections.abc import Hashable, Iterator
from itertools import islice
from math import inf

from gemmeter.formatting import (
    count,
    duration,
    error,
    listing,
    number,
    percent,
    rate_unit,
    ratio,
    shape,
)
from gemmeter.records.base import Estimate
from gemmeter.records.energy import Telemetry
from gemmeter.records.plan import BASELINES, NAIVE, VENDOR, Step
from gemmeter.records.result import CROWDED_SHARE, Result
from gemmeter.records.run import Run
from gemmeter.render.names import bare_shape, row_name, summarise, type_name
from gemmeter.stats.grouping import grouped, problem_of, size_of, timed
from gemmeter.stats.intervals import weighted_sum
from gemmeter.stats.ratios import (
    CLEAR,
    RatioVerdict,
    Versus,
    against,
    against_cpu,
    judge_ratio,
    rate,
    speedup,
    time_of,
    unpaired_ratio,
)

# Past this many shapes even a run with no shapes file is a workload, and is judged by its total.
WORKLOAD_SHAPES = 12
# A cliff is a loss of a third of the rate between shapes whose sides are within 5%.
CLIFF_RATIO = 1.5
NEIGHBOUR_SHARE = 0.05

_VERBS: dict[RatioVerdict, str] = {
    "faster": "beats",
    "tie": "ties with",
    "cannot tell": "is too noisy to tell from",
    "slower": "trails",
}
_CPU_BLAS = "the CPU's BLAS"
_CPU_LOOP = "the CPU's naive loop"


def findings(run: Run) -> list[str]:
    """List the findings, with faults and disturbances before the speeds that they may spoil."""
    rows = [row for row in timed(run.results) if row.device == run.plan.device]
    sentences = [*alerts(run), *_pass_times(run)]
    for find in (_fastest, _against_vendor, _ladder, _gpu_against_cpu, _cliffs, _most_efficient):
        sentences += find(rows, run)
    return [*sentences, *_throttling(run)]


def alerts(run: Run) -> list[str]:
    return [*_faults(run), *_neighbours(run)]


def main_findings(run: Run) -> list[str]:
    """List the few findings that a long sweep's one table and its verdict do not show."""
    return [*alerts(run), *_pass_times(run), *islice(_gpu_against_cpu([], run), 1)]


def _faults(run: Run) -> Iterator[str]:
    for status, verb in (("wrong", "gave a wrong result"), ("failed", "failed")):
        if rows := [row for row in run.results if row.status == status]:
            yield f"{count(len(rows), 'row')} {verb}: {summarise(rows, run)}."
    if not run.complete and len(run.results) < len(run.plan.cases):
        yield f"The run is unfinished: it has {len(run.results)} of {len(run.plan.cases)} rows."
    elif run.results and all(row.status == "skipped" for row in run.results):
        yield "Nothing was measured: every row was skipped."


def _pass_times(run: Run) -> Iterator[str]:
    """Total a shapes file for each kernel that has a time for all of its shapes."""
    if run.kind != "run":
        return
    rows = (row for row in timed(run.results) if row.device == run.plan.device)
    times_s = {
        kernel: {problem_of(row): time_of(row).value for row in own}
        for kernel, own in grouped(rows, lambda row: row.kernel).items()
    }
    for steps in run.plan.passes or ():
        totals_s = {kernel: _pass_time_s(steps, own_s) for kernel, own_s in times_s.items()}
        if told := [f"{duration(s)} with {kernel}" for kernel, s in totals_s.items() if s < inf]:
            dtypes = listing(dict.fromkeys(step.problems[0].dtype for step in steps))
            calls = count(sum(step.calls for step in steps), "product")
            yield f"The shapes file, {calls} in {dtypes}, takes {listing(told, most=12)}."


def _pass_time_s(steps: list[Step], times_s: dict[Hashable, float]) -> float:
    """Each step takes its fastest layout. The total is infinite if a step has no time."""
    return sum(
        step.calls * min(times_s.get(problem_of(problem), inf) for problem in step.problems)
        for step in steps
    )


def _fastest(rows: list[Result], run: Run) -> Iterator[str]:
    if len(rows) < 2:
        return
    best = max(rows, key=rate)
    sentence = f"The fastest row is {row_name(best, run)}: {speed_words(best)}"
    others = [(speedup(row, best), row) for row in rows if row is not best]
    yield f"{sentence}.{_close_seconds(others, run)}"


def _close_seconds(others: list[tuple[Estimate, Result]], run: Run) -> str:
    """Name the rows that are not clearly behind the best, given their ratios to it."""
    close = grouped(others, lambda pair: judge_ratio(pair[0]))
    return "".join(
        f" It {verb} {listing((row_name(row, run) for _, row in close[verdict]), most=3)}."
        for verdict, verb in _VERBS.items()
        if verdict in close and verdict not in CLEAR
    )


def _against_vendor(rows: list[Result], run: Run) -> Iterator[str]:
    pairs = (each for each in against(VENDOR, rows) if each.row.kernel not in BASELINES)
    for own in grouped(pairs, lambda each: each.row.kernel).values():
        shapes = len({size_of(each.row) for each in own})
        if shapes > (1 if run.plan.passes else WORKLOAD_SHAPES):
            by_type = grouped(own, lambda each: each.row.dtype)
            yield from (_in_total(same, run) for same in by_type.values())
            continue
        top, base, gain, _ = max(own, key=lambda each: each.row.flops)
        largest = [e for e in own if (bare_shape(e.row), e.row.mode) == (bare_shape(top), top.mode)]
        if len(largest) > 1:
            yield _across_types(largest)
            continue
        sentence = f"{row_name(top, run)} {compared(gain, VENDOR)}"
        if top.error is not None and base.error is not None:
            sentence += f", with an error of {error(top.error)} against {error(base.error)}"
        yield sentence + "."


def _in_total(pairs: list[Versus], run: Run) -> str:
    weights = {problem_of(weight): weight.count for weight in run.plan.weights}

    def total_s(rows: Iterator[Result]) -> Estimate:
        return weighted_sum([(weights.get(problem_of(row), 1), time_of(row)) for row in rows])

    total = unpaired_ratio(total_s(e.base for e in pairs), total_s(e.row for e in pairs))
    worst, _, gain, _ = min(pairs, key=lambda each: each.gain.value)
    return (
        f"In total time over {count(len(pairs), 'shape')}, {worst.kernel} {worst.dtype} "
        f"{compared(total, VENDOR)}. At its worst, {shape(worst)}, it {compared(gain, VENDOR)}."
    )


def _across_types(pairs: list[Versus]) -> str:
    types: dict[str, list[str]] = {verb: [] for verb in _VERBS.values()}
    for row, _, gain, _ in sorted(pairs, key=lambda each: -each.gain.value):
        verdict = judge_ratio(gain)
        figure = f" ({ratio(gain.value)})" if verdict in CLEAR else ""
        types[_VERBS[verdict]].append(type_name(row) + figure)
    clauses = [f"{verb} vendor in {listing(some, most=8)}" for verb, some in types.items() if some]
    top = pairs[0].row
    where = bare_shape(top) + (f" in {top.mode}" if top.mode else "")
    return f"At {where}, {top.kernel} {'; '.join(clauses)}."


def _ladder(rows: list[Result], run: Run) -> Iterator[str]:
    if pairs := against(NAIVE, rows):
        best = max(pairs, key=lambda each: (each.row.flops, rate(each.row)))
        yield f"{row_name(best.row, run)} {compared(best.gain, 'the naive kernel')}."


def _gpu_against_cpu(_: list[Result], run: Run) -> Iterator[str]:
    pairs = against_cpu(run)
    if with_blas := [(each.gpu, each.blas) for each in pairs if each.blas]:
        gpu, blas = with_blas[-1]
        sentence = f"On the GPU, {row_name(gpu, run)} {compared(speedup(gpu, blas), _CPU_BLAS)}"
        if gpu.transfer_s:
            all_in = ratio(time_of(blas).value / (time_of(gpu).value + gpu.transfer_s))
            sentence += f", or {all_in} counting {duration(gpu.transfer_s)} of transfers"
        yield sentence + "."
    if with_naive := [(each.gpu, each.naive) for each in pairs if each.naive]:
        gpu, naive = with_naive[-1]
        gain = speedup(gpu, naive)
        if naive.timer == "single launch":  # The GPU's interval alone is not the ratio's.
            gain.low = gain.high = gain.value
        yield f"On the GPU, {row_name(gpu, run)} {compared(gain, _CPU_LOOP)}."


def _cliffs(rows: list[Result], run: Run) -> Iterator[str]:
    """Find the steepest drop between nearly equal shapes, and between layouts of one shape."""

    def work(row: Result) -> tuple[object, ...]:
        return row.kernel, row.dtype, row.fused, row.mode

    # These rows did not take turns, so one that was disturbed would look like a cliff.
    rows = [row for row in rows if not row.warnings and row.kernel != NAIVE]
    by_size: list[tuple[Result, Result]] = []
    for series in grouped(rows, lambda r: (work(r), r.layout, r.batch)).values():
        ordered = sorted(series, key=lambda row: row.flops)
        for step in (1, 2, 3):  # Other shapes may lie between two neighbours.
            by_size += [pair for pair in zip(ordered, ordered[step:], strict=False) if _near(*pair)]
    by_layout = [
        (min(same, key=rate), max(same, key=rate))
        for same in grouped(rows, lambda r: (work(r), size_of(r))).values()
    ]
    for cause, pairs in (("Size", by_size), ("Layout", by_layout)):
        ranked = [sorted(pair, key=rate) for pair in pairs]
        steep = [(slow, fast) for slow, fast in ranked if speedup(fast, slow).low > CLIFF_RATIO]
        if steep:
            slow, fast = max(steep, key=lambda pair: rate(pair[1]) / rate(pair[0]))
            yield (
                f"{cause} cliff: {row_name(slow, run)} reaches {rate_words(slow)}, "
                f"against {rate_words(fast).split()[0]} at {shape(fast)}."
            )


def _near(one: Result, other: Result) -> bool:
    sides = zip(size_of(one), size_of(other), strict=True)
    return all(abs(a - b) <= NEIGHBOUR_SHARE * max(a, b) for a, b in sides)


def _most_efficient(rows: list[Result], run: Run) -> Iterator[str]:
    metered = [(row.energy.gflop_per_j, row) for row in rows if row.energy]
    metered = [(each, row) for each, row in metered if each.low > 0]
    if len(metered) < 2:
        return
    most, best = max(metered, key=lambda pair: pair[0].value)
    sentence = f"The most work for a joule is {row_name(best, run)}: {number(most.value)} GFLOP/J"
    others = [(unpaired_ratio(each, most), row) for each, row in metered if row is not best]
    yield f"{sentence}.{_close_seconds(others, run)}"


def _readings(run: Run) -> list[tuple[Result, Telemetry]]:
    seen = [(row, row.telemetry) for row in run.results if row.telemetry]
    return seen + [(row, row.energy.telemetry) for row in run.results if row.energy]


def _neighbours(run: Run) -> Iterator[str]:
    if shared := {id(row) for row, seen in _readings(run) if seen.is_shared and row.time_s}:
        yield (
            f"Another program was on the GPU during {count(len(shared), 'row')}, so times and "
            "watts may be too high, and ratios wrong."
        )
    if crowded := sum((row.queued_share or 0) > CROWDED_SHARE for row in run.results):
        yield (
            f"Other programs held the CPU during {count(crowded, 'row')}, so its times may be too "
            "high, and ratios wrong."
        )


def _throttling(run: Run) -> Iterator[str]:
    """Bursts are told apart from sustained loads, which reach the power cap far sooner."""
    regimes = {
        "the bursts": [row.telemetry for row in run.results if row.telemetry],
        "the sustained load": [row.energy.telemetry for row in run.results if row.energy],
    }
    for regime, readings in regimes.items():
        if held := [each for each in readings if each.throttle_reasons]:
            reasons = ", ".join(dict.fromkeys(w for h in held for w in h.throttle_reasons or ()))
            sentence = (
                f"The clock was held down ({reasons}) in {regime} of {count(len(held), 'row')}"
            )
            if clocks_mhz := [each.clock_mhz for each in held if each.clock_mhz]:
                sentence += f", to {min(clocks_mhz):.0f} MHz at the lowest"
            yield sentence + "."


def rate_words(row: Result) -> str:
    unit, scale = rate_unit(row.on_gpu)
    if row.dtype == "int8":
        unit = unit.replace("FLOP", "OP")
    return f"{number(rate(row) * scale)} {unit}"


def speed_words(row: Result) -> str:
    """State a row's speed, with its share of the peak if that is known."""
    return rate_words(row) + (f", {percent(row.peak_share)} of the peak" if row.peak_share else "")


def compared(gain: Estimate, other: str) -> str:
    """Say how a speed stands to `other`: "ties with vendor", "has 2.00x the speed of vendor"."""
    if (verdict := judge_ratio(gain)) not in CLEAR:
        return f"{_VERBS[verdict]} {other}"
    low, high = ratio(gain.low), ratio(gain.high)
    spread = f" ({low} to {high})" if low != high else ""
    return f"has {ratio(gain.value)} the speed of {other}{spread}"
