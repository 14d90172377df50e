"""A model's breakdown in plain sentences."""

from collections import defaultdict
from collections.abc import Iterator

from gemmeter.commands.model.analysis import Alternative, Breakdown
from gemmeter.formatting import count, duration, error, listing, number, percent, quantity
from gemmeter.parsing.coverage import is_mostly_other_work
from gemmeter.records.base import Estimate
from gemmeter.records.model import CountedProduct, ModelProfile, Padding
from gemmeter.records.run import Run
from gemmeter.stats.ratios import CLEAR, RatioVerdict, judge_ratio

# Below this share of a pass, a difference is not worth acting on even if it is certain.
LEAST_GAIN = 0.01
# Worth a sentence: a large part of a pass that is far from the device's peak.
_LARGE_SHARE, _POORLY_REACHED = 0.1, 0.25
NO_ADVICE = (
    "Most of this pass may be other work than these products, so no change is advised. "
    "PyTorch's profiler shows where its time goes."
)


def subject(profile: ModelProfile) -> str:
    """Describe the pass, as in: GPT2LMHeadModel (124 million parameters), prefill, batch 1."""
    if profile.architecture is None:
        origin = f"The {profile.recording} {profile.source}" if profile.recording else None
        return f"{origin or 'Captured code'}, {profile.dtype}"
    parts = [
        f"{profile.architecture} ({_parameters(profile.parameters or 0)} parameters)",
        profile.phase,
        f"batch {profile.batch}",
        profile.tokens and count(profile.tokens, "token"),
        profile.dtype,
        profile.tensor_parallel > 1 and f"one GPU of {profile.tensor_parallel}",
    ]
    return ", ".join(str(part) for part in parts if part)


def unknown_bounds(run: Run, figures: Breakdown) -> list[str]:
    """Say why the table cannot say what bounds some product, if it cannot."""
    assert run.model
    own = [row for row in run.results if row.dtype == run.model.dtype]
    if not any(share.bound for share in figures.shares):  # The table then has no such column.
        return []
    reasons = dict.fromkeys(row.missing["bound"] for row in own if "bound" in row.missing)
    return [f"Where the table gives no bound, {reason}." for reason in reasons]


def judge(change: Alternative) -> RatioVerdict:
    """Judge a change by the share of a pass that it saves."""
    pass_s = change.time_s + change.saved_s.value
    gain = Estimate(**{end: 1 + saved_s / pass_s for end, saved_s in change.saved_s})
    return judge_ratio(gain, LEAST_GAIN)


def name(product: CountedProduct) -> str:
    shape = f"{product.m}x{product.n}x{product.k}"
    return f"{listing(product.layers, most=3)} ({shape})" if product.layers else shape


def findings(profile: ModelProfile, figures: Breakdown) -> list[str]:
    if figures.time_s is None:
        return ["None of the model's products could be measured."]
    return list(_findings(profile, figures, figures.time_s.value))


def _findings(profile: ModelProfile, figures: Breakdown, pass_s: float) -> Iterator[str]:
    joules = f" and {quantity(figures.energy_j, 'J')}" if figures.energy_j else ""
    total = f"{duration(pass_s)}{joules}"
    if missed := sum(share.time_s is None for share in figures.shares):
        yield (
            f"The measured products take {total} a pass. That leaves out {count(missed, 'shape')} "
            f"with {percent(figures.unmeasured_share)} of the arithmetic, so every figure here is "
            "of the rest."
        )
    else:
        yield f"A pass spends {total} in matrix products."
    if is_mostly_other_work(profile):
        yield NO_ADVICE
        return
    top = figures.shares[0]
    if len(figures.shares) > 1:
        yield f"The largest part, {percent(top.time_share)}, is in {name(top.product)}."

    bounds: dict[str, float] = defaultdict(float)
    for share in figures.shares:
        if share.bound and share.time_share:
            bounds[share.bound] += share.time_share
    limits = [
        f"{percent(share)} is bound by {'launch cost' if bound == 'launch' else bound}"
        for bound, share in sorted(bounds.items(), key=lambda item: -item[1])
        if share >= LEAST_GAIN
    ]
    if limits:
        yield f"Of a pass's matmul time, {listing(limits)}."
    for share in figures.shares:
        reached = share.reached_share
        if reached and reached < _POORLY_REACHED and (share.time_share or 0) >= _LARGE_SHARE:
            yield (
                f"{name(share.product)} reaches only {percent(reached)} of the "
                f"{share.bound} peak, so its shape holds it back more than the hardware does."
            )

    for padding, change in figures.paddings:
        how = _how_to_pad(profile, padding) if judge(change) == "faster" else ""
        yield f"Padding {padding.size} to {padding.padded_size} {_effect(change)}.{how}"
    if figures.matmul:
        yield f"gemmeter.matmul {_effect(figures.matmul)}."
    for dtype, retyped in figures.dtypes.items():
        if retyped and judge(retyped) == "faster":
            yield (
                f"Moving to {dtype} {_effect(retyped)}, with a product's error at "
                f"{error(retyped.error)} where {profile.dtype} has {error(figures.error)}."
            )


def _how_to_pad(profile: ModelProfile, padding: Padding) -> str:
    """Name the setting to change or, where none is known, the layers that have the size."""
    if setting := profile.setting_for(padding.size):
        padded_value = padding.padded_size * setting.parts // setting.times
        return f" To do that, change {setting.name} from {setting.value} to {padded_value}."
    places = {
        f"the {dimension} of {layer}": None
        for product in profile.products
        for layer in product.layers
        for dimension, size in (("outputs", product.n), ("inputs", product.k), ("rows", product.m))
        if size == padding.size and not layer.endswith(("backward", "recomputed"))
    }
    return f" To do that, round up {listing(places, most=3)}." if places else ""


def _effect(change: Alternative) -> str:
    if (verdict := judge(change)) not in CLEAR:
        return "makes no clear difference" if verdict == "tie" else "is too noisy to judge"
    saved_s = change.saved_s.value
    amount = duration(abs(saved_s))
    share = percent(abs(saved_s) / (change.time_s + saved_s))
    return f"saves {amount} a pass ({share})" if saved_s > 0 else f"costs {amount} more ({share})"


def _parameters(total: int) -> str:
    scale, word = (1e9, "billion") if total >= 1e9 else (1e6, "million")
    return f"{number(total / scale)} {word}"
