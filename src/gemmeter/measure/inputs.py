"""Seeded operands, and outputs poisoned so that an entry left unwritten shows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gemmeter.records.plan import Inputs
from gemmeter.records.problem import STORAGE, DType, Problem

POISON = 0x7FFA
"""Repeated across an entry, these 16 bits are a NaN in every floating type, and a huge int32."""

_CHUNK_ENTRIES = 2**22
_SPARSE_SHARE, _OUTLIER_SHARE, _OUTLIER_GAIN = 0.02, 0.001, 50


class _Range(NamedTuple):
    """How far values may spread and still fit a type, with their sums."""

    log_spread: float
    scale_bits: int
    largest: float


_FULL = _Range(log_spread=4, scale_bits=20, largest=2.0**40)
_NARROW: dict[DType, _Range] = {
    "fp16": _Range(1, 4, 128),
    "fp16-fp32": _Range(2, 10, 2.0**15),
    "fp8": _Range(1.5, 4, 448),
    "int8": _Range(1, 2, 127),
}


def operands(
    problem: Problem, device: str, kind: Inputs = "normal", seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Make A and B in the problem's type and layout. The same arguments give the same values."""
    dtype = getattr(torch, STORAGE[problem.dtype].operand)
    stack = (problem.batch,) if problem.batch > 1 else ()

    def empty(rows: int, columns: int, order: str) -> Tensor:
        if order == "r":
            return torch.empty((*stack, rows, columns), dtype=dtype, device=device)
        return torch.empty((*stack, columns, rows), dtype=dtype, device=device).mT

    a = empty(problem.m, problem.k, problem.layout[0])
    b = empty(problem.k, problem.n, problem.layout[1])
    fill(problem, a, b, kind, seed)
    return a, b


def fill(problem: Problem, a: Tensor, b: Tensor, kind: Inputs = "normal", seed: int = 0) -> None:
    """Overwrite operands in place, a chunk at a time, with what `operands` would give."""
    generator = torch.Generator(a.device).manual_seed(seed)
    span = _NARROW.get(problem.dtype, _FULL)
    wide_type = torch.float64 if problem.real_dtype == "fp64" else torch.float32
    parts = 2 if a.is_complex() else 1
    if kind == "scaled":
        exponents = torch.empty(problem.k, dtype=torch.int8, device=a.device)
        exponents.random_(-span.scale_bits, span.scale_bits + 1, generator=generator)

    # In memory, successive values of k lie this many real numbers apart.
    a_step = parts * (1 if problem.layout[0] == "r" else problem.m)
    b_step = parts * (problem.n if problem.layout[1] == "r" else 1)
    for operand, k_step, sign in ((a, a_step, 1), (b, b_step, -1)):
        own_kind: Inputs = "normal" if kind in ("relu", "sparse") and operand is b else kind
        for index, chunk in enumerate(real_view(flat(operand)).flatten().split(_CHUNK_ENTRIES)):
            values = torch.empty_like(chunk, dtype=wide_type)
            _draw(values, own_kind, span, generator)
            if kind == "scaled":
                start = index * _CHUNK_ENTRIES
                places = torch.arange(start, start + len(chunk), device=a.device)
                values *= torch.exp2(sign * exponents[places // k_step % problem.k].to(wide_type))
            values.mul_(_amplitude(problem, kind)).clamp_(-span.largest, span.largest)
            chunk.copy_(values.round_() if problem.dtype == "int8" else values)


def _draw(values: Tensor, kind: Inputs, span: _Range, generator: torch.Generator) -> None:
    match kind:
        case "normal" | "scaled":
            values.normal_(generator=generator)
        case "uniform":
            values.uniform_(-1, 1, generator=generator)
        case "positive":
            values.uniform_(0, 1, generator=generator)
        case "relu":
            values.normal_(generator=generator).relu_()
        case "sparse":
            is_kept = torch.empty_like(values).bernoulli_(_SPARSE_SHARE, generator=generator)
            values.normal_(generator=generator).mul_(is_kept)
        case "outliers":
            is_outlier = torch.empty_like(values).bernoulli_(_OUTLIER_SHARE, generator=generator)
            values.normal_(generator=generator).mul_(is_outlier.mul_(_OUTLIER_GAIN).add_(1))
        case "wide":
            signs = torch.empty_like(values).uniform_(-1, 1, generator=generator)
            values.normal_(0, span.log_spread, generator=generator).exp_().copysign_(signs)
        case "integers":
            values.random_(-4, 5, generator=generator)
        case "ones":
            values.fill_(1)
        case "zeros":
            values.zero_()


def _amplitude(problem: Problem, kind: Inputs) -> float:
    """Return a factor that fills int8's range, and keeps long sums within the result's."""
    if problem.dtype == "int8":
        fits_int32 = math.isqrt((2**31 - 1) // problem.k)
        amplitudes = {
            "normal": 32,
            "relu": 32,
            "sparse": 32,
            "uniform": 127,
            "wide": 8,
            "scaled": 8,
        }
        return min(127, fits_int32) if kind == "positive" else amplitudes.get(kind, 1)
    if problem.dtype == "fp16" and kind in ("positive", "ones") and problem.k > 2**15:
        return 2.0 ** -math.ceil(math.log2(problem.k / 2**15) / 2)
    return 1


def result_shape(problem: Problem) -> tuple[int, ...]:
    return (problem.batch, problem.m, problem.n) if problem.batch > 1 else (problem.m, problem.n)


def result_type(problem: Problem) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, STORAGE[problem.dtype].result)
    return dtype


def poisoned_output(problem: Problem, device: str) -> Tensor:
    return poison(torch.empty(result_shape(problem), dtype=result_type(problem), device=device))


def poison(out: Tensor) -> Tensor:
    bits(out).fill_(_poison_bits(out))
    return out


def is_poison(out: Tensor) -> Tensor:
    """Mark the entries that still hold the poison, in either part if they are complex."""
    found = bits(out) == _poison_bits(out)
    return found.any(-1) if out.is_complex() else found


def _poison_bits(out: Tensor) -> int:
    return sum(POISON << shift for shift in range(0, 8 * bits(out).element_size(), 16))


def negate(operand: Tensor) -> None:
    """Flip every sign in place, exactly. PyTorch has no arithmetic on FP8, so work on the bits."""
    if operand.is_floating_point():
        bits(operand).bitwise_xor_(torch.iinfo(bits(operand).dtype).min)
    else:
        operand.neg_()


def bits(tensor: Tensor) -> Tensor:
    """View each real number as an integer of the same width."""
    reals = real_view(tensor)
    return reals.view(getattr(torch, f"int{8 * reals.element_size()}"))


def real_view(tensor: Tensor) -> Tensor:
    """Give a complex tensor's two parts as one more dimension, and any other tensor as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def flat(tensor: Tensor) -> Tensor:
    """Return the entries in memory order, as a view if the tensor is row- or column-major."""
    return (tensor if tensor.is_contiguous() else tensor.mT).reshape(-1)
