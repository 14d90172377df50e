"""Loads a user's code in the worker, to learn what the trials and the plan depend on."""

import os
from contextlib import suppress
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from gemmeter.commands.check.request import Inspection
from gemmeter.devices.backend import backend_of
from gemmeter.kernels.user import kernelbench
from gemmeter.kernels.user.arguments import TERMS
from gemmeter.kernels.user.arrays import is_cpu_only, uses
from gemmeter.kernels.user.loader import Reference, UserKernel
from gemmeter.measure.propagation import products_in
from gemmeter.measure.user_formula import ReferenceFormula, ReferenceRival, blaming_reference
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.problem import STORAGE, DType, Fused, Problem

_PROBE = {"m": 48, "n": 32, "k": 80}
"""The sizes differ, so that only the right order of each operand's sides can be multiplied."""


def inspect(kernel: UserKernel, source: UserKernel | None, device: Device) -> Inspection:
    """Describe a kernel, and the reference in `source` if it has one."""
    backend_of(device.id).claim(device)
    if source:
        with blaming_reference(source):
            source.load()
    kernel.load()
    takes = kernel.takes
    if kernel.is_model != bool(source and source.is_model):
        raise InputError(
            "a model is checked against KernelBench's Model and get_inputs, and a function against "
            "a function: give the file that has them with --reference"
        )
    found = Inspection(
        terms=takes & set(TERMS),
        adds_c={"c", "out"} <= takes and "beta" not in takes,
        is_cpu_only=is_cpu_only(kernel.arrays),
        is_interpreted=is_triton(kernel) and os.environ.get("TRITON_INTERPRET") == "1",
    )
    if not source:
        return found
    if source.is_model:
        return _with_model(found, source, device)
    return _with_function(found, kernel, source, device)


def is_triton(kernel: UserKernel) -> bool:
    return not kernel.is_cuda_file and "triton" in uses(kernel.code.function)


def _with_function(
    found: Inspection, kernel: UserKernel, source: UserKernel, device: Device
) -> Inspection:
    if "out" in source.takes:
        raise InputError(f"the reference {source.name} must return its result, and take no output")
    terms = found.terms & source.takes
    reference = Reference(source, unused=frozenset(TERMS) - terms, defaulted=found.terms - terms)
    needed = replace(source, reference=reference).takes & {*TERMS, "c"}
    if missing := needed - kernel.takes:
        raise InputError(f"the reference takes {min(missing)}, and {kernel.name} does not")
    adds_c = "c" in needed and "beta" not in terms
    fused = Fused(beta=int(adds_c), bias="bias" in terms, reference=source.function_name)
    problem = Problem(**_PROBE, dtype="fp32", fused=fused)
    errors = []
    for a_is_turned, b_is_turned in product((False, True), repeat=2):
        turned = replace(reference, transposed=(a_is_turned, b_is_turned))
        probe = problem.model_copy(update={"layout": turned.layout})
        try:
            formula = ReferenceFormula(probe, device, turned)
            formula.output()
        except InputError as error:
            errors.append(error)
        else:
            return replace(found, terms=terms, adds_c=adds_c, rival=ReferenceRival.running(turned))
    raise errors[0]


def _with_model(found: Inspection, source: UserKernel, device: Device) -> Inspection:
    with blaming_reference(source):
        tensors = [x for x in kernelbench.draw_inputs(source.task, 0) if isinstance(x, Tensor)]
        dtype = _dtype_of(tensors)
        unit = Problem(m=1, n=1, k=1, dtype=dtype)
        model = kernelbench.on_tensors(source.model(unit, device.id), source.task)
        shapes, result = products_in(
            model, [kernelbench.placed(x, dtype, device.id) for x in tensors]
        )
    if not shapes:
        raise InputError(f"{source.name} computes no matrix product")
    largest = max(shapes, key=lambda shape: shape.flops)
    problem = Problem(**dict(largest), dtype=dtype, fused=Fused(reference=source.function_name))
    notes = []
    if len(shapes) > 1:
        notes.append(f"The model has {len(shapes)} products. Its shape and rate are the largest's.")
    if isinstance(result, Tensor) and result.numel() > 1 and (result == result.flatten()[0]).all():
        notes.append(
            "Every entry of the model's result is the same, so a kernel can be right without "
            "computing any product."
        )
    rival = ReferenceRival.running(Reference(source, problem=problem))
    return replace(found, rival=rival, notes=tuple(notes))


def _dtype_of(tensors: list[Tensor]) -> DType:
    with suppress(StopIteration):
        first = next(x.dtype for x in tensors if x.is_floating_point())
        return next(d for d, each in STORAGE.items() if getattr(torch, each.operand) == first)
    return "fp32"
