"""Matches a wrong result against known mistakes. This names a fault, and never decides on one."""

import math
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from gemmeter.formatting import listing
from gemmeter.measure.verify import Accuracy
from gemmeter.records.check import FaultKind
from gemmeter.records.problem import STORAGE, DType, Fused

_FORMATS = {24: "FP32", 11: "TF32 or FP16", 8: "BF16", 4: "FP8"}
_EXPLAINED = 0.1
"""A guess explains a result if it leaves less than this share of the error."""
_MOST_FITTED_TERMS, _MOST_ENTRIES = 1100, 2**24
_PICTURE_ROWS, _PICTURE_COLUMNS = 8, 32
_TF32_HINT = (
    "If TF32 is meant, check it with --dtypes tf32 alone. Triton's tl.dot uses it unless given "
    'input_precision="ieee", and JAX unless given precision="highest".'
)


class Cause(NamedTuple):
    kind: FaultKind
    message: str
    hint: str | None = None
    precision_bits: float | None = None


class FailedResult:
    """Holds a wrong result and its operands in FP64."""

    def __init__(self, a: Tensor, b: Tensor, c: Tensor) -> None:
        self.a, self.b, self.c = a.double(), b.double(), c.double()
        self.right = self.a @ self.b
        self.error = self.c - self.right

    def is_explained_by(self, guess: Tensor) -> bool:
        return bool((self.c - guess).norm() < _EXPLAINED * self.error.norm())

    def first_explanation(self, guesses: dict[str, Tensor]) -> str | None:
        return next((text for text, guess in guesses.items() if self.is_explained_by(guess)), None)


class Departure:
    """Holds a wrong result, to tell whether another is wrong in the same way."""

    def __init__(self, c: Tensor, accuracy: Accuracy) -> None:
        self.c = c.double()
        # The relative error is unknown if an entry is not finite.
        self.share = _EXPLAINED * min(accuracy.error or 0.01, 1)

    def differs_from(self, other: Tensor | None) -> bool:
        """Tell whether another result is further from this one than rounding could take it."""
        if other is None:
            return False
        finite, other = self.c.isfinite(), other.double()
        if not torch.equal(finite, other.isfinite()):
            return True
        return bool((self.c - other)[finite].norm() > self.share * self.c[finite].norm())


def can_diagnose(*tensors: Tensor) -> bool:
    """The known mistakes are those of real products."""
    return all(not x.is_complex() and x.numel() <= _MOST_ENTRIES for x in tensors)


def wrong_epilogue(failed: FailedResult, fused: Fused, added: dict[str, Tensor]) -> Cause | None:
    """Fit the factor that the result really has on the product, on C and on the bias."""
    parts = {"A B": failed.right} | {"C" if k == "c" else "the bias": v for k, v in added.items()}
    wanted = {"A B": fused.alpha, "C": fused.beta, "the bias": 1}
    if "C" in parts:
        parts["C"] = parts["C"] / fused.beta
    columns = torch.stack([part.expand_as(failed.c).flatten() for part in parts.values()], 1)
    right = columns @ columns.new_tensor([wanted[name] for name in parts])
    got = failed.c.flatten()
    factors = torch.linalg.solve_ex(columns.T @ columns, columns.T @ got)[0]
    is_explained = (got - columns @ factors).norm() < _EXPLAINED * (got - right).norm()
    if len(got) <= 4 * len(parts) or not is_explained:
        return None
    wrong = [
        f"{name} is multiplied by {round(factor, 3) + 0:g}, not {wanted[name]:g}"
        for name, factor in zip(parts, factors.tolist(), strict=True)
        if abs(factor - wanted[name]) > 0.01
    ]
    hint = "The result is alpha * A B + beta * C + bias, with each term added once."
    return Cause("wrong epilogue", listing(wrong), hint) if wrong else None


def small_errors(wrong: Tensor, accuracy: Accuracy, dtype: DType) -> Cause | None:
    """Detect lost precision in a result that is more than a product."""
    bits = accuracy.precision_bits
    if not bits or bits < 6 or wrong.float().mean() < 0.02:
        return None
    hint = "Look for a narrower type, or for an approximation that the reference does not make."
    if dtype == "fp32" and 9 < bits < 13:
        hint = f"{hint} {_TF32_HINT}"
    return Cause("low precision", f"it has about {bits:.1f} bits", hint, bits)


def transposed(failed: FailedResult) -> Cause | None:
    a, b, right = failed.a, failed.b, failed.right
    (m, k), n = a.shape, b.shape[1]
    other_a, other_b = _in_other_order(a), _in_other_order(b)
    both = other_a @ other_b
    guesses = {
        "C is stored transposed: entry (i, j) lies where (j, i) belongs": right.T.reshape(m, n),
        "B is read transposed, as if it lay in the other order": a @ other_b,
        "A is read transposed, as if it lay in the other order": other_a @ b,
        "A and B are both read transposed": both,
        "A, B and C are all taken to be column-major": both.T.reshape(m, n),
    }
    if m == n == k:
        guesses["the result is B times A, not A times B"] = b @ a
    hint = (
        "In a row-major matrix, entry (i, j) is at i * columns + j. If a transpose is meant, as in "
        "x @ w.T, say so with --reference."
    )
    text = failed.first_explanation(guesses)
    return Cause("transposed", text, hint) if text else None


def _in_other_order(matrix: Tensor) -> Tensor:
    if matrix.is_contiguous():
        return matrix.reshape(matrix.shape[::-1]).T
    return matrix.T.reshape(matrix.shape)


def miscounted_terms(failed: FailedResult) -> Cause | None:
    """Find how many times each of the K terms was added."""
    a, b = failed.a, failed.b
    k = len(b)
    if k <= _MOST_FITTED_TERMS and failed.c.numel() >= 2 * k:
        overlaps, shares = (a.T @ a) * (b @ b.T), ((a.T @ failed.c) * b).sum(1)
        times = torch.linalg.solve_ex(overlaps.cpu(), shares.cpu())[0].round().to(a.device)
    else:  # There are too few entries to fit every term, so find where the sums stop.
        sums = (a[:4, None] * b.T[None, :4]).cumsum(2)
        misfit = (sums - failed.c[:4, :4, None]).square().sum((0, 1))
        times = (torch.arange(k, device=a.device) <= misfit.argmin()).double()
    if not (times.any() and failed.c.any()) or not failed.is_explained_by((a * times) @ b):
        return None

    runs = [
        (int(weight), [index for index, _ in run])
        for weight, run in groupby(enumerate(times.tolist()), key=lambda pair: pair[1])
        if weight != 1
    ]
    weight, terms = runs[0]
    if len(runs) == 1 and weight == 0 and terms[-1] == k - 1:
        return Cause(
            "dropped terms",
            f"the K tail is dropped: every sum stops after {terms[0]:,} of its {k:,} terms",
            "Round the number of steps along K up, and fill the last step's excess with zeros.",
        )
    parts = (
        f"k = {_span(terms[0], terms[-1])} {f'counted {weight} times' if weight else 'left out'}"
        for weight, terms in runs
    )
    return Cause(
        "dropped terms",
        f"every sum has the terms {listing(parts, most=4)}",
        "Look at where the loop over K starts and ends, and that it adds with += and not =.",
    )


def low_precision(failed: FailedResult, dtype: DType, bits: float | None) -> Cause | None:
    """Detect lost precision, which shows as a small error in most entries."""
    errors = failed.error.abs()
    if dtype == "int8" or not bits or bits < 3:
        return None
    if errors.median() < 0.1 * errors.square().mean().sqrt():
        return None
    step = torch.finfo(getattr(torch, STORAGE[dtype].result)).eps
    claim = f"where {dtype} has {11 if dtype == 'tf32' else 1 - round(math.log2(step))}"
    hint = "Keep the running sums in FP32 or wider, and round only once, at the end."
    for width in range(max(2, math.floor(bits) - 1), math.ceil(bits) + 4):
        for verb, cut in (("rounded", torch.round), ("cut", torch.trunc)):
            a, b = (
                torch.ldexp(cut(fraction * 2**width), (exponent - width).double())
                for fraction, exponent in map(torch.frexp, (failed.a, failed.b))
            )
            if any(map(failed.is_explained_by, (a @ b, a @ failed.b, failed.a @ b))):
                like = f", as in {_FORMATS[width]}" if width in _FORMATS else ""
                message = f"it has {width} bits {claim}: operands are {verb} to that width{like}"
                hint = "Look for a cast of A or B to a narrower type."
                if (dtype, width) == ("fp32", 11):
                    hint = _TF32_HINT
                return Cause("low precision", message, hint, width)
    return Cause("low precision", f"it has about {bits:.1f} bits {claim}", hint, bits)


def edge_tile(wrong: Tensor) -> Cause | None:
    """Find the smallest tile for which only the last row or column of tiles is wrong."""
    m, n = wrong.shape
    for tile in (2**power for power in range(1, 9)):
        row, column = ((size - 1) // tile * tile for size in (m, n))
        edges = {
            f"rows (from {row})": wrong[:row],
            f"columns (from {column})": wrong[:, :column],
            f"rows (from {row}) and columns (from {column})": wrong[:row, :column],
        }
        for edge, inside in edges.items():
            if 2 * inside.numel() >= wrong.numel() and not inside.any():
                return Cause(
                    "edge tile",
                    f"only the last {edge} are wrong",
                    "Look at the bounds checks or masks of the last, partial tile.",
                )
    return None


def picture(wrong: Tensor) -> list[str]:
    rows, columns = min(_PICTURE_ROWS, len(wrong)), min(_PICTURE_COLUMNS, wrong.shape[1])
    shares = torch.nn.functional.adaptive_avg_pool2d(wrong[None].float(), (rows, columns))[0]
    return [
        "".join("X" if share > 0.5 else "x" if share else "." for share in row)
        for row in shares.tolist()
    ]


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"
