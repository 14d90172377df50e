"""Which power mode, kernel and type to ship: the fewest joules a request within the limits."""

from collections import defaultdict
from statistics import median

from gemmeter import formatting
from gemmeter.commands.recommend.options import RecommendOptions
from gemmeter.commands.recommend.passes import pass_candidates, untimed
from gemmeter.commands.recommend.ranking import rank
from gemmeter.commands.recommend.recommendation import Recommendation, ServiceLimits, ShapeAdvice
from gemmeter.commands.recommend.request_cost import of_row, of_soak, of_workload
from gemmeter.commands.run.skip_reasons import unmetered, why_no_energy
from gemmeter.measure.passes import passes_of
from gemmeter.parsing.options import takes
from gemmeter.parsing.shapes import ShapeRow
from gemmeter.records.base import Estimate
from gemmeter.records.energy import Scope
from gemmeter.records.errors import InputError
from gemmeter.records.plan import Step
from gemmeter.records.problem import Shape
from gemmeter.records.result import Result
from gemmeter.records.run import Run
from gemmeter.records.soak import Soak
from gemmeter.records.store import open_run
from gemmeter.records.workload import Workload
from gemmeter.stats.grouping import grouped, size_of

_NO_IDLE = "the mode's idle power is unknown"


@takes(RecommendOptions)
def recommend(options: RecommendOptions) -> Recommendation:
    """Pick from a run's rows. Amounts are text such as "5ms", or seconds, hertz, watts and Wh.

    A request is one execution of a measured command, one pass through a run's counted shapes, or
    else one product. `shape` picks the product: a size, "MxNxK" or (m, n, k). By default it is the
    largest of those with the most energy figures, and `other_shapes` answers for the rest.
    """
    limits = ServiceLimits(
        deadline_s=options.deadline,
        rate_hz=options.rate,
        max_power_w=options.max_power,
        max_error=options.max_error,
        battery_wh=options.battery,
    )
    run, shape = open_run(options.run), options.shape
    if not run.rows_are_products:
        raise InputError(
            f"a `gemmeter {run.kind}` run times chains of calls, and has no products to choose "
            "among: give a run of `gemmeter power`, `run`, `model` or `soak`"
        )
    if run.workload:
        if shape or limits.max_error:
            flag = "--shape" if shape else "--max-error"
            raise InputError(f"{flag} is for matrix products, and this run measured a command")
        found = _for_workload(run.workload, limits)
    elif run.soak:
        found = _for_soak(run, run.soak, shape, limits)
    elif not shape and (passes := _counted_passes(run)):
        found = _for_pass(run, passes, limits)
    else:
        found = _for_product(run, shape, limits)
    found.caveats += _unfinished(run)
    if not _has_every_choice(run):
        found.verdict, found.best, found.tied, found.runner_up = "cannot tell", None, [], None
    return found


def _counted_passes(run: Run) -> list[list[Step]]:
    """List the run's passes, unless a request is only one product."""
    if (passes := passes_of(run)) is None:
        raise InputError(
            "the run's plan is of format 1, and does not say which of its products make up one "
            "pass: measure again from the model or the shapes file, or give --shape for one product"
        )
    return [steps for steps in passes if sum(step.calls for step in steps) > 1]


def _for_workload(workload: Workload, limits: ServiceLimits) -> Recommendation:
    results = [each for each in workload.results if each.time_s]
    if not results:
        raise InputError("the command did not succeed in any mode, so there is none to choose")
    advice = rank(None, [of_workload(each, limits) for each in results], limits)
    reasons = (each.missing["energy_j"] for each in results if "energy_j" in each.missing)
    caveats = _unranked(advice, next(reasons, _NO_IDLE))
    if failed := [each.mode for each in workload.results if each.status == "failed"]:
        caveats.append(f"The command failed in {formatting.listing(failed)}.")
    scope = next((each.scope for each in results if each.scope), None)
    return Recommendation(
        **dict(advice), work="execution", limits=limits, scope=scope, caveats=caveats
    )


def _for_soak(
    run: Run, soak: Soak, wanted: ShapeRow | None, limits: ServiceLimits
) -> Recommendation:
    if not soak.settled_tflops:
        why = "other programs shared the device" if soak.crowded else "it was stopped too soon"
        why = f"it failed: {soak.fault}" if soak.fault else why
        raise InputError(f"the soak has no sustained rate to go by, since {why}")
    [(shape, [row])] = _rows_by_shape(run).items()
    advice = rank(_find(wanted, [shape]) if wanted else shape, [of_soak(row, soak, limits)], limits)
    caveats = _unranked(advice, soak.missing.get("power_w", _NO_IDLE))
    if not soak.settled:
        caveats.append("The soak had not settled, so a longer one may end slower.")
    if soak.is_shared:
        caveats.append("Other programs shared the device during the soak.")
    return Recommendation(
        **dict(advice), work="product", limits=limits, scope=soak.scope, caveats=caveats
    )


def _for_pass(run: Run, passes: list[list[Step]], limits: ServiceLimits) -> Recommendation:
    rows, idle_w = _usable_rows(run), idle_by_mode(run)
    candidates = []
    lacking: dict[str, None] = {}
    for mode, same in grouped(rows, lambda row: row.mode).items():
        candidates += pass_candidates(passes, same, idle_w.get(mode), limits)
        for problem in (problem for steps in passes for problem in untimed(steps, same)):
            where = f" in {mode}" if mode else ""
            lacking[f"{problem.dtype} {formatting.shape(problem)}{where}"] = None
    advice = rank(None, candidates, limits)
    chosen = (product for choice in advice.choices for product in choice.products)
    bare = {product.problem for product in chosen if product.energy_j is None}
    # Unlike `run`, `power` meters every shape that it is given.
    command = f"power{' --modes current' * (not _is_sweep(run))} --shapes-file CSV"
    if run.model and (
        dtypes := [d for d in run.model.other_dtypes if any(p.dtype == d for p in bare)]
    ):
        command = f"model CONFIG --dtypes {','.join(dtypes)}"
    reason = _why_unranked(run, [row for row in rows if row.problem in bare], command)
    caveats = _unranked(advice, reason)
    if lacking:
        caveats.append(
            f"No pass is costed that needs {formatting.listing(lacking, most=4)}, for which no "
            "kernel was checked and timed. --shape answers for one product."
        )
    if run.model:
        caveats.append("A pass is the model's matrix products alone, without its other work.")
    return Recommendation(
        **dict(advice), work="pass", limits=limits, scope=_scope(rows), caveats=caveats
    )


def _for_product(run: Run, wanted: ShapeRow | None, limits: ServiceLimits) -> Recommendation:
    rows, idle_w = _rows_by_shape(run), idle_by_mode(run)

    def advise(shape: Shape) -> ShapeAdvice:
        return rank(shape, [of_row(r, idle_w.get(r.mode), limits) for r in rows[shape]], limits)

    shapes = sorted(rows, key=lambda s: (sum(bool(row.energy) for row in rows[s]), s.flops))
    chosen = shapes[-1] if wanted is None else _find(wanted, shapes)
    advice = advise(chosen)
    others = [] if wanted else [s for s in rows if s != chosen]
    metered = dict.fromkeys(s for s in others if any(row.energy for row in rows[s]))
    batch = f" --batch {chosen.batch}" * (chosen.batch > 1)
    study = "power" if _is_sweep(run) else "run"
    command = f"{study} --shapes {chosen.m}x{chosen.n}x{chosen.k}{batch}"
    caveats = _unranked(advice, _why_unranked(run, rows[chosen], command))
    if not advice.best:  # No table lists the shapes without joules.
        bare = (s for s in others if s not in metered)
        if fitting := [s for s in bare if advise(s).verdict != "nothing fits"]:
            caveats.append(
                f"By time and error, rows fit at {_listed(fitting)}: "
                "--shape answers for one of them."
            )
    return Recommendation(
        **dict(advice),
        work="product",
        limits=limits,
        scope=_scope(rows[chosen]),
        caveats=caveats,
        other_shapes=list(map(advise, metered)),
    )


def idle_by_mode(run: Run) -> dict[str | None, Estimate]:
    """Merge each mode's idle readings, so that a gap between two does not rank its kernels."""
    readings: defaultdict[str | None, set[tuple[float, float, float]]] = defaultdict(set)
    for row in run.results:
        if row.device == run.plan.device and (e := row.energy) and (watts := e.idle_power_w):
            readings[row.mode].add(
                (watts, e.idle_power_low_w or watts, e.idle_power_high_w or watts)
            )
    return {
        mode: Estimate(
            value=median(watts for watts, _, _ in seen),
            low=min(low for _, low, _ in seen),
            high=max(high for _, _, high in seen),
        )
        for mode, seen in readings.items()
    }


def _usable_rows(run: Run) -> list[Result]:
    timed = (row for row in run.results if row.status == "ok" and row.time_s)
    if rows := [row for row in timed if row.device == run.plan.device]:
        return rows
    raise InputError("the run has no checked and timed row to choose from")


def _rows_by_shape(run: Run) -> dict[Shape, list[Result]]:
    """Layouts stay together, since a layout is part of the choice."""
    rows = grouped(_usable_rows(run), size_of)
    return {Shape(m=m, n=n, k=k, batch=batch): found for (m, n, k, batch), found in rows.items()}


def _scope(rows: list[Result]) -> Scope | None:
    return next((row.energy.scope for row in rows if row.energy), None)


def _find(wanted: ShapeRow, shapes: list[Shape]) -> Shape:
    for shape in reversed(shapes):
        if (shape.m, shape.n, shape.k) == (wanted.m, wanted.n, wanted.k):
            return shape
    given = formatting.shape(Shape(m=wanted.m, n=wanted.n, k=wanted.k))
    raise InputError(f"--shape: the run has no row of {given}, only of {_listed(shapes)}")


def _listed(shapes: list[Shape]) -> str:
    return formatting.listing(map(formatting.shape, sorted(shapes, key=lambda s: s.flops)), most=12)


def _unranked(advice: ShapeAdvice, reason: str) -> list[str]:
    count = sum(not choice.breaks and not choice.energy_j for choice in advice.choices)
    return [f"{formatting.count(count, 'choice')} could not be ranked: {reason}."] if count else []


def _why_unranked(run: Run, rows: list[Result], command: str) -> str:
    bare = {row.case for row in rows if not row.energy}
    if not bare:
        return _NO_IDLE
    failures = (why for row, why in unmetered(run) if row.case in bare)
    if failure := why_no_energy(run) or next(failures, None):
        return failure
    return f"no joules were measured. `gemmeter {command}` measures them"


def _is_sweep(run: Run) -> bool:
    return run.power is not None and run.power.control != "none"


def _has_every_choice(run: Run) -> bool:
    """A mode that needs a reboot is left out knowingly, and a soak has only one choice."""
    if run.power:
        return all(mode.status in ("measured", "needs reboot") for mode in run.power.modes)
    return run.complete or run.soak is not None


def _unfinished(run: Run) -> list[str]:
    if run.power and (left := [mode for mode in run.power.modes if mode.status != "measured"]):
        names = formatting.listing(f"{mode.name} ({mode.status})" for mode in left)
        return [f"The sweep has not finished {names}, which could change the answer."]
    return [] if run.complete else ["The run is unfinished, which could change the answer."]
