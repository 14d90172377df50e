"""Chooses the shapes and inputs on which a kernel is tried, within its declared limits."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import cycle, product

from gemmeter.commands.check.regimes import Sizes, fitted, regime_shapes
from gemmeter.commands.check.screened_shapes import screened_shapes
from gemmeter.devices.backend import backend_of
from gemmeter.formatting import count
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.kernels.user.numbers import numbers_in
from gemmeter.kernels.user.source import amended, parse_settings
from gemmeter.records.check import FaultKind, Limits, Trial
from gemmeter.records.environment import Device
from gemmeter.records.plan import Inputs
from gemmeter.records.problem import PLAIN, DType, Fused

# These come first, since a mistake that shows on them is the easiest to name and to picture.
_CUBES = tuple((side, side, side) for side in (1, 2, 8, 16, 17, 64, 128, 256))
_ODD = ((2, 3, 5), (5, 3, 2), (67, 45, 83), (129, 127, 131), (259, 261, 263), (1155, 1029, 263))
_TILED = ((32, 48, 64), (144, 176, 208), (96, 160, 224), (192, 64, 320), (256, 384, 512))
_DEEP = ((3, 5, 4099), (19, 17, 20011), (32, 32, 16384))
_GPU_SHAPES = ((2304, 1280, 512), (2051, 4099, 1027))
_LARGEST_CPU_SQUARE, _LARGEST_GPU_SQUARE = 600, 4200
_FAST_FLOPS_PER_S = 1e13
"""A Jetson is slower than this, and would take minutes to verify a large GPU's trials."""

_HARD_SHAPES, _HARD_SQUARES = ((67, 45, 83), (48, 32, 4096)), ((83, 83, 83), (259, 259, 259))
HARD_INPUTS: dict[Inputs, str] = {
    "positive": "all positive, so that sums grow",
    "wide": "spread over many orders of magnitude",
    "scaled": "A's columns scaled up as B's rows are scaled down",
    "relu": "half of A zero",
    "sparse": "nearly all of A zero",
    "outliers": "a few values far larger than the others",
    "integers": "small integers",
    "ones": "all ones",
    "zeros": "all zeros",
}
# BLAS has paths for 0 and 1. The other values are exact in every type, and unlike each other.
_FACTORS = ((1.25, -0.75), (1, 0), (-0.5, 0), (1, 1), (0, 0.5), (1, -0.75))
_WHOLE_FACTORS = ((3, -2), (1, 0), (-2, 0), (1, 1), (0, 2), (1, -2))


def make_trials(
    dtype: DType,
    limits: Limits,
    device: Device,
    extra: Iterable[Sizes] = (),
    fusions: Sequence[Fused | None] = (None,),
) -> list[Trial]:
    """List the first trials: on normal inputs and then on hard ones, each smallest first."""

    def trials(
        shapes: Iterable[Sizes], kinds: Iterable[Inputs], fused: Fused | None
    ) -> list[Trial]:
        every = product(sorted({fitted(shape, limits) for shape in shapes}), limits.layouts, kinds)
        made = (
            Trial(m=m, n=n, k=k, dtype=dtype, layout=layout, inputs=kind, fused=fused)
            for (m, n, k), layout, kind in every
        )
        return sorted(made, key=rank)

    shapes = [*_CUBES, *_ODD, *_TILED, *_DEEP, *(_GPU_SHAPES if device.is_gpu else ())]
    if limits.square:
        largest = _LARGEST_GPU_SQUARE if device.is_gpu else _LARGEST_CPU_SQUARE
        shapes = [(side, side, side) for shape in shapes for side in shape if side <= largest]
    hard_shapes = _HARD_SQUARES if limits.square else _HARD_SHAPES
    usual, *special = fusions
    # A reference may square or exponentiate, and widely spread values would overflow there.
    hard = [kind for kind in HARD_INPUTS if kind != "wide" or not (usual and usual.reference)]
    return [
        *trials([*shapes, *extra], ["normal"], usual),
        *(trial for fused in special for trial in trials(hard_shapes, ["normal"], fused)),
        *trials(hard_shapes, hard, usual),
    ]


def later_trials(
    dtype: DType,
    kernel: UserKernel,
    device: Device,
    seed: int = 0,
    fusions: Sequence[Fused | None] = (None,),
) -> tuple[list[Trial], list[Trial]]:
    """List the trials of the regimes, and those to be screened.

    Each shape is tried with the usual terms, and some with others as well.
    """
    usual, *special = fusions
    is_fast = device.is_gpu and backend_of(device.id).rough_flops_per_s(device) > _FAST_FLOPS_PER_S
    settings = kernel.limits, is_fast, seed, bool(usual and usual.reference)
    others = cycle([*special, *[usual] * (2 * len(special) + 1)])

    def trials(shapes: Iterable[Sizes]) -> list[Trial]:
        return [
            Trial(m=m, n=n, k=k, dtype=dtype, layout=layout, fused=fused)
            for m, n, k in shapes
            for fused in dict.fromkeys((usual, next(others)))
            for layout in kernel.limits.layouts
        ]

    return trials(regime_shapes(*settings)), trials(screened_shapes(*settings, numbers_in(kernel)))


def fusions_for(terms: Collection[str], timed: Fused | None, dtype: DType) -> list[Fused | None]:
    """List the values of the terms that a kernel takes. The first is used in most trials."""
    base = timed or PLAIN
    made = []
    for alpha, beta in _WHOLE_FACTORS if dtype == "int8" else _FACTORS:
        # A bias is left out where the factors are those of the plain product.
        values = {"alpha": alpha, "beta": beta, "bias": (alpha, beta) != (1, 0)}
        made.append(Fused(**dict(base) | {term: values[term] for term in terms}))
    return [None if fused == PLAIN else fused for fused in dict.fromkeys([*made, base])]


def can_square(trial: Trial) -> bool:
    """Tell whether A can stand for B as well, which libraries take as a sign of symmetry."""
    is_alike = trial.m == trial.n == trial.k and trial.layout in ("rr", "cc")
    return is_alike and trial.inputs == "normal" and not (trial.fused and trial.fused.reference)


def smaller_sizes(size: int, step: int) -> list[int]:
    """List smaller sizes at which tiles tend to go wrong: 2^i steps, and one step more."""
    steps = {2**power + more for power in range(size.bit_length()) for more in (0, 1)}
    return sorted(each * step for each in steps if each * step < size)


def rank(trial: Trial) -> tuple[int, int]:
    """Order trials by their arithmetic, and then by the sum of their sizes."""
    return trial.flops, trial.m + trial.n + trial.k


def suggest_limit(outcomes: Mapping[Trial, FaultKind | None], limits: Limits) -> str | None:
    """Look for a limit that all passing shapes keep, which the author may have left undeclared."""
    failed = [trial for trial, symptom in outcomes.items() if symptom]
    if len(failed) <= 4:
        return None
    rules = {f"multiple_of={n}": f"in multiples of {n}" for n in (8, 16, 32, 64, 128)}
    for setting, words in (rules | {"square": "that are square"}).items():
        rule = amended(Limits(layouts=limits.layouts), **dict(parse_settings(setting)))
        within = [trial for trial in outcomes if not rule.refusal(trial)]
        larger = [trial for trial in within if trial.flops > min(each.flops for each in failed)]
        if len(larger) > 1 and not any(outcomes[trial] for trial in within):
            return (
                f"In {failed[0].dtype}, all {count(len(within), 'shape')} {words} passed. "
                f"If that limit is meant, declare it with the comment `gemmeter: {setting}`."
            )
    return None
