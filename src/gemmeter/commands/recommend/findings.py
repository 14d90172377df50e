"""A recommendation in words, for the terminal and the report alike."""

from collections.abc import Sequence

from gemmeter import formatting
from gemmeter.commands.recommend.recommendation import (
    Choice,
    ChosenProduct,
    Limit,
    Recommendation,
    ServiceLimits,
    ShapeAdvice,
)
from gemmeter.commands.recommend.request_cost import ROUNDING_ERROR
from gemmeter.records.base import Estimate
from gemmeter.records.energy import COVERS
from gemmeter.stats.grouping import grouped
from gemmeter.stats.intervals import margin

# A smaller share is far below what any sensor can tell.
LEAST_GAP = 1e-4
MOST_WARNINGS = 3
_ONE = {"product": "a product", "pass": "a pass", "execution": "an execution"}


def name(choice: Choice) -> str:
    """Name a choice as in `vendor fp16 in 15W`. A command's has only its mode."""
    parts = _parts(choice)
    if not parts[0].kernel:
        return "the current mode" if choice.mode == "current" else str(choice.mode)
    kernels = "+".join(dict.fromkeys(str(part.kernel) for part in parts))
    dtypes = "+".join(dict.fromkeys(str(part.dtype) for part in parts))
    layout = "" if choice.products or choice.layout == "rr" else f" ({choice.layout})"
    return f"{kernels} {dtypes}{layout}" + (f" in {choice.mode}" if choice.mode else "")


def _parts(choice: Choice) -> Sequence[Choice | ChosenProduct]:
    """List the products of a pass, the slowest first. Any other choice is its own only part."""
    return sorted(choice.products, key=lambda each: -each.time_s) if choice.products else [choice]


def with_interval(estimate: Estimate | None, unit: str) -> str:
    """Write an estimate as in 1.10 J ±0.8%."""
    if estimate is None:
        return formatting.NOTHING
    share = max(margin(estimate), LEAST_GAP)
    return f"{formatting.quantity(estimate.value, unit)} ±{formatting.percent(share)}"


def pick(advice: ShapeAdvice) -> str:
    """Name the best choice or those that tie, or else give the verdict."""
    if advice.best is None:
        return advice.verdict
    names = formatting.listing(map(name, [advice.best, *advice.tied]), most=4)
    if not advice.tied:
        return names
    return f"{'a tie' if advice.verdict == 'tie' else 'too noisy to tell'} between {names}"


def subject(advice: Recommendation) -> str:
    if advice.shape:
        return f"At {formatting.shape(advice.shape)}"
    return "For the whole pass" if advice.work == "pass" else "For this command"


def headline(advice: Recommendation) -> str:
    at = subject(advice)
    if advice.verdict == "nothing fits":
        return f"{at}, nothing fits these limits."
    if advice.best is None:
        cannot = f"{at}, this run cannot tell what uses the least energy."
        if (fastest := _fastest(advice)) is None:
            return cannot
        unchecked = advice.limits.max_power_w is not None and fastest.power_w is None
        return (
            f"{cannot} By speed alone it is {name(fastest)}, at "
            f"{formatting.duration(fastest.time_s.value)}."
            + " Its watts were not measured, so it may break --max-power."
            * unchecked
        )
    each = "a request" if advice.limits.rate_hz else _ONE[advice.work]
    cost = f"{with_interval(advice.best.energy_j, 'J')} {each}"
    if advice.tied:
        return f"{at}, it is {pick(advice)}, at about {cost}."
    if len(advice.choices) == 1:
        return f"{at}, {pick(advice)} is the only choice that was measured. It uses {cost}."
    return f"{at}, {pick(advice)} uses the least energy: {cost}."


def featured(advice: Recommendation) -> Choice | None:
    """Give the choice that the answer is about: the best, or the fastest, or the nearest miss."""
    if advice.verdict == "nothing fits":
        return min(advice.choices, key=lambda choice: (len(choice.breaks), choice.time_s.value))
    return advice.best or _fastest(advice)


def _fastest(advice: Recommendation) -> Choice | None:
    fitting = (choice for choice in advice.choices if not choice.breaks)
    return min(fitting, key=lambda choice: choice.time_s.value, default=None)


def details(advice: Recommendation) -> list[str]:
    """List the near misses, the runner-up and the caveats, which follow the headline."""
    lines = _near_misses(advice) if advice.verdict == "nothing fits" else []
    if advice.best and len(advice.choices) > 1:
        lines.append(_runner_up(advice.best, advice))
    if best := featured(advice):
        for limit in best.barely_meets:
            lines.append(f"{name(best)} only just meets --{limit}, which lies within its interval.")
        lines += [f"{name(best)}: {warning}." for warning in best.warnings[:MOST_WARNINGS]]
        is_narrow = any(part.dtype in ROUNDING_ERROR for part in _parts(best))
        if advice.limits.max_error is None and is_narrow and not best.breaks:
            lines.append(
                f"No --max-error was given, and {name(best)} has an error of "
                f"{formatting.error(best.error)} on FP32 data."
            )
    if advice.scope:
        beyond = " Whatever else the battery feeds shortens its life." * bool(
            advice.limits.battery_wh
        )
        lines.append(f"The watts cover {COVERS[advice.scope]}.{beyond}")
    return lines + advice.caveats


def _runner_up(best: Choice, advice: Recommendation) -> str:
    second = advice.runner_up
    if second is None or second.energy_j is None or best.energy_j is None:
        return "There is no runner-up: no other choice with an energy figure fits."
    share = second.energy_j.value / best.energy_j.value - 1
    gap = "the same energy"
    if share >= LEAST_GAP:
        within = ", which is within the intervals" if second in advice.tied else ""
        more = (
            f"{formatting.percent(share)} more"
            if share < 1
            else f"{formatting.ratio(1 + share)} the"
        )
        gap = f"{more} energy{within}"
    return (
        f"The runner-up is {name(second)}, with {gap}; it takes "
        f"{formatting.duration(second.time_s.value)} against "
        f"{formatting.duration(best.time_s.value)}."
    )


def _near_misses(advice: Recommendation) -> list[str]:
    """For each limit, name the choice that misses it by least and meets all the others."""
    lines = []
    near = (choice for choice in advice.choices if len(choice.breaks) == 1)
    for limit, choices in grouped(near, lambda choice: choice.breaks[0]).items():
        nearest = min(choices, key=lambda choice: _figure(choice, limit)[0])
        lines.append(f"Nearest on --{limit}: {_miss(nearest)}.")
    return lines or [f"Every choice breaks several limits. Nearest: {_miss(advice.choices[0])}."]


def _miss(choice: Choice) -> str:
    return (
        f"{name(choice)} {formatting.listing(_figure(choice, each)[1] for each in choice.breaks)}"
    )


def _figure(choice: Choice, limit: Limit) -> tuple[float, str]:
    time_s = choice.time_s.value
    power_w = choice.power_w.value if choice.power_w else 0
    return {
        "deadline": (time_s, f"takes {formatting.duration(time_s)}"),
        "rate": (time_s, f"serves {formatting.number(1 / time_s)} requests a second"),
        "max-power": (power_w, f"draws {formatting.quantity(power_w, 'W')} under load"),
        "max-error": (choice.error or 0, f"has an error of {formatting.error(choice.error)}"),
    }[limit]


def stated(limits: ServiceLimits) -> str:
    parts = [
        limits.deadline_s and f"deadline {formatting.duration(limits.deadline_s)}",
        limits.rate_hz and f"{limits.rate_hz:g} requests a second",
        limits.max_power_w and f"at most {limits.max_power_w:g} W under load",
        limits.max_error and f"error at most {limits.max_error:g}",
    ]
    return ", ".join(part for part in parts if part) or "none"
