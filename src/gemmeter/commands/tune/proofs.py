"""Proving a kernel on this GPU, whose tensor cores may round in a way that we have never seen."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import torch

from gemmeter.commands.tune.contenders import CONTENDERS, candidates_for, is_wide
from gemmeter.commands.tune.outcome import Drawn
from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.views import Fusion
from gemmeter.measure import inputs
from gemmeter.measure.hard_inputs import (
    HARD_INPUTS,
    WIDE_INPUTS,
    allowed_roundings,
    hard_operands,
    large_product,
    worst_roundings,
)
from gemmeter.measure.verify import verify
from gemmeter.records.problem import DType, Problem

_SIZE = 261, 387, 2051
"""No tile divides these, and K is deep enough to be split."""
_WIDE_SIZE = 20, 72, 516
"""The exact product of these types is taken in long double, which is slow."""


class WrongResult(Exception):
    pass


class Proofs(NamedTuple):
    plain: list[LaunchPlan]
    """There is one for each sort of tiling."""
    biased: LaunchPlan
    symmetric: LaunchPlan


def plans_to_prove(dtype: DType, gpu: Gpu) -> Proofs:
    problem = _problem(dtype)
    ways, bias = candidates_for(Drawn(problem), gpu), ((0, 1), inputs.result_type(problem))
    return Proofs(
        list(map(ways.plan, ways.one_of_each_sort())),
        candidates_for(Drawn(problem), gpu, bias).plan(0),
        candidates_for(Drawn(_square(dtype), is_symmetric=True), gpu).plan(0),
    )


def prove(dtype: DType, gpu: Gpu, device: str) -> None:
    """Raise WrongResult unless every sort of tiling is right, on ordinary and on hard inputs."""
    plans = plans_to_prove(dtype, gpu)
    faults = chain(
        _ordinary_faults(dtype, plans.plain, device),
        _bias_faults(dtype, plans.biased, device),
        _symmetric_faults(dtype, plans.symmetric, device),
        _hard_faults(dtype, plans.plain, device) if CONTENDERS[dtype].kernel == "split" else (),
    )
    if fault := next(faults, None):
        raise WrongResult(fault)


def _problem(dtype: DType) -> Problem:
    m, n, k = _WIDE_SIZE if is_wide(dtype) else _SIZE
    return Problem(m=m, n=n, k=k, layout="rc", dtype=dtype)


def _square(dtype: DType) -> Problem:
    problem = _problem(dtype)
    return problem.model_copy(update={"m": 5 * problem.n, "n": 5 * problem.n})


def _ordinary_faults(dtype: DType, plans: list[LaunchPlan], device: str) -> Iterator[str]:
    problem = _problem(dtype)
    for kind in ("normal", "positive", "wide"):
        a, b = inputs.operands(problem, device, kind)
        for plan in plans:
            plan(a, b, c := inputs.poisoned_output(problem, device))
            if fault := verify(problem, a, b, c).fault:
                yield f"wrong on {kind} inputs: {fault}"


def _bias_faults(dtype: DType, plan: LaunchPlan, device: str) -> Iterator[str]:
    """Small integers sum exactly, so the only rounding is the result's."""
    problem = _problem(dtype)
    a, b = inputs.operands(problem, device, "integers")
    c = inputs.poisoned_output(problem, device)
    bias = torch.arange(problem.n, device=device).to(c.dtype).expand_as(c)
    plan(a, b, c, Fusion(2, -1, bias))
    exact = torch.complex128 if c.is_complex() else torch.float64
    expected = (2 * a.to(exact) @ b.to(exact) - bias.to(exact)).to(c.dtype).to(exact)
    # Residues are turned back into floats with a rounding or two.
    allowed = 4 * torch.finfo(c.dtype).eps * expected.abs().max() if is_wide(dtype) else 0
    if not ((c.to(exact) - expected).abs() <= allowed).all():
        yield "wrong with alpha, beta and a bias"


def _symmetric_faults(dtype: DType, plan: LaunchPlan, device: str) -> Iterator[str]:
    problem = _square(dtype)
    a, _ = inputs.operands(problem, device)
    plan(a, a.mT, c := inputs.poisoned_output(problem, device))
    if fault := verify(problem, a, a.mT, c).fault:
        yield f"wrong on a matrix times its own transpose: {fault}"


def _hard_faults(dtype: DType, plans: list[LaunchPlan], device: str) -> Iterator[str]:
    problem = _problem(dtype)
    for name in WIDE_INPUTS if is_wide(dtype) else HARD_INPUTS:
        size, operand = (problem.m, problem.n, problem.k), inputs.result_type(problem)
        a, b = hard_operands(name, *size, device, operand)
        b = b.mT.contiguous().mT
        ordinary = large_product(a, b) if is_wide(dtype) else a @ b
        allowed = allowed_roundings(worst_roundings(a, b, ordinary))
        for plan in plans:
            plan(a, b, c := inputs.poisoned_output(problem, device))
            if (ours := worst_roundings(a, b, c)) > allowed:
                kind = name.replace("_", " ")
                yield f"off by {ours:.3g} roundings on {kind} inputs, where {allowed:.3g} may be"
