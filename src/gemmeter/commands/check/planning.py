"""From a check's options to its kernels, its trials and the rows that it times."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

from gemmeter import formatting
from gemmeter.commands.check import trials
from gemmeter.commands.check.options import CheckOptions
from gemmeter.commands.check.regimes import fitted
from gemmeter.commands.check.request import Inspection, TrialRequest
from gemmeter.kernels.interface import Kernel
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.kernels.user.source import MODEL, NEW_MODEL, amended, locate, read_source
from gemmeter.measure.planning import default_sizes, make_plan
from gemmeter.parsing.shapes import ShapeRow
from gemmeter.records.check import Limits, Trial
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.plan import CALL_LIMIT_S, VENDOR, Plan, is_user_kernel
from gemmeter.records.problem import PLAIN, DType, Fused, Problem

_TIMED_SIZES, _GPU_TIMED_SIZES = (256, 1024), (256, 1024, 4096)
_INTERPRETED_CALL_S = 0.4
_OF_INPUTS = (
    *("sizes", "shapes", "shapes_file", "batch", "layouts", "inputs"),
    *("multiple_of", "square", "max_size"),
)


def variants(options: CheckOptions) -> tuple[str, list[UserKernel]]:
    """Return the kernel's name, and the kernel with each combination of --param."""
    declared = UserKernel.of(options.kernel)
    limits = amended(
        declared.limits,
        layouts=options.layouts or None,
        multiple_of=options.multiple_of,
        square=options.square,
        max_size=options.max_size,
    )
    name = declared.name
    if name.removesuffix(":").endswith(".py"):
        name = f"{name.removesuffix(':')}:{declared.function_name}"
    while name in options.sent:  # Two lambdas have one name.
        name += "'"
    suffixes = [[f"[{key}={value}]" for value in values] for key, values in options.param.items()]
    names = [name + "".join(each) for each in product(*suffixes)]
    return name, [replace(declared, name=each, limits=limits) for each in names]


def reference_of(options: CheckOptions, kernel: UserKernel) -> UserKernel | None:
    """Return the reference that was given, or the Model beside a KernelBench file's ModelNew."""
    given = options.reference
    if given is None:
        if isinstance(kernel.origin, bytes) or kernel.function_name != NEW_MODEL:
            return None
        if not re.search(rf"\b{MODEL}\b", read_source(Path(kernel.file))):
            raise InputError(
                f"{kernel.file} has no {MODEL} to check {NEW_MODEL} against: give the problem's "
                "file with --reference"
            )
        given = kernel.file
    if not callable(given) and str(given).endswith(".py") and locate(str(given))[1]:
        given = f"{given}:{MODEL}"
    source = UserKernel.of(given)
    if source.is_cuda_file:
        raise InputError("--reference must be a function of PyTorch tensors, and no CUDA file")
    return replace(source, limits=Limits(arrays="torch"))


def require_device(kernel: UserKernel, device: Device) -> None:
    if kernel.is_cuda_file and not device.is_gpu:
        raise InputError(f"{kernel.name} is a CUDA kernel, and needs an NVIDIA GPU")


def adapted(kernels: list[UserKernel], found: Inspection) -> list[UserKernel]:
    """Give the kernels the reference, and by default the layout in which it takes its operands."""
    if not found.reference:
        return kernels
    made = []
    for kernel in kernels:
        layouts = [found.reference.layout] if kernel.limits.layouts == ("rr",) else None
        limits = amended(kernel.limits, layouts=layouts)
        made.append(replace(kernel, limits=limits, reference=found.reference))
    return made


def rivals(options: CheckOptions, own: list[UserKernel], found: Inspection) -> dict[str, Kernel]:
    """Return the rivals that the worker could not load by name as they are needed."""
    if not found.rival:
        return options.sent
    names = [n for n in options.kernels if is_user_kernel(n) and n not in {k.name for k in own}]
    given = [options.sent.get(name) or UserKernel.of(name) for name in names]
    users = adapted([kernel for kernel in given if isinstance(kernel, UserKernel)], found)
    return {VENDOR: found.rival, **{kernel.name: kernel for kernel in users}}


def completed(options: CheckOptions, kernels: list[UserKernel], found: Inspection) -> CheckOptions:
    """Fill in the kernel's own defaults, and refuse a request that is outside its limits."""
    kernel, limits = kernels[0], kernels[0].limits
    names = tuple(dict.fromkeys((*(each.name for each in kernels), VENDOR, *options.kernels)))
    if own := found.problem:
        if given := [options.declared[name].flag for name in _OF_INPUTS if name in options.given]:
            raise InputError(f"a model is checked on its own inputs, so {given[0]} does not apply")
        shapes = (ShapeRow(own.m, own.n, own.k, batch=own.batch),)
        dtypes = options.dtypes or limits.dtypes or (own.dtype,)
        return options.replace(kernels=names, dtypes=dtypes, shapes=shapes, layouts=("rr",))
    if min(fitted((1, 1, 1), limits)) < 1:
        raise InputError(f"no size up to {limits.max_size} is a multiple of {max(limits.steps)}")
    if kernel.is_cuda_file and len(limits.layouts) > 1:
        raise InputError(f"{kernel.name} is not told the layout, so it can take one layout only")
    typed = [row.dtype for row in options.shapes if row.dtype]
    dtypes = options.dtypes or tuple(dict.fromkeys(typed)) or limits.dtypes or ("fp32",)
    for row in options.shapes or [ShapeRow(*limits.steps)]:
        for dtype in dtypes:
            layout, batch = row.layout or limits.layouts[0], row.batch or options.batch or 1
            problem = Problem(m=row.m, n=row.n, k=row.k, batch=batch, layout=layout, dtype=dtype)
            if reason := limits.refusal(problem):
                what = f"{formatting.shape(problem)} in {dtype}" if options.shapes else dtype
                raise InputError(f"{kernel.name} cannot be checked at {what}: {reason}")
    return options.replace(kernels=names, dtypes=dtypes, layouts=limits.layouts)


def timed_fusion(options: CheckOptions, found: Inspection) -> Fused | None:
    """Return the terms that were asked for, and those that the kernel cannot do without."""
    asked = options.fused or PLAIN
    used = {"alpha": asked.alpha != 1, "beta": asked.beta != 0, "bias": asked.bias}
    for term in (term for term in used if used[term] and term not in found.terms):
        if not found.failure:
            whose = "the kernel and its reference must both" if found.reference else "it must"
            raise InputError(f"for --{term}, {whose} have an argument named {term}")
    fused = Fused(
        alpha=asked.alpha,
        beta=asked.beta or int(found.adds_c),
        bias="bias" in found.terms,
        reference=found.reference.source.function_name if found.reference else None,
    )
    return None if fused == PLAIN else fused


def timing_plan(
    options: CheckOptions, kernel: UserKernel, found: Inspection, device: Device
) -> Plan:
    largest = max(default_sizes(device))
    sizes = [min(size, largest) for size in (_GPU_TIMED_SIZES if device.is_gpu else _TIMED_SIZES)]
    usual = dict.fromkeys(ShapeRow(*fitted((size,) * 3, kernel.limits)) for size in sizes)
    request = options.replace(
        shapes=options.shapes or tuple(usual),
        with_cpu=bool(options.with_cpu),
        timed_fusion=timed_fusion(options, found),
        sent=options.sent | dict.fromkeys(options.kernels[: options.kernels.index(VENDOR)], kernel),
    )
    return make_plan(request, device)


def trial_request(
    kernel: UserKernel,
    found: Inspection,
    device: Device,
    dtype: DType,
    plan: Plan,
    options: CheckOptions,
) -> TrialRequest:
    cases = [case for case in plan.cases if case.dtype == dtype and case.device == device.id]
    first = list(dict.fromkeys(map(Trial.of, cases)))
    regimes: list[Trial] = []
    screened: list[Trial] = []
    if found.failure:  # What it should compute is unknown, so it is only loaded once more.
        first = []
    elif not found.problem:
        fusions = trials.fusions_for(found.terms, timed_fusion(options, found), dtype)
        timed = [(case.m, case.n, case.k) for case in cases]
        made = trials.make_trials(dtype, kernel.limits, device, timed, fusions)
        first = list(dict.fromkeys([*made, *first]))
        regimes, screened = trials.later_trials(dtype, kernel, device, plan.seed, fusions)
    longest_s = max(CALL_LIMIT_S, plan.call_limit_s)
    if found.is_interpreted:
        longest_s = options.call_limit_s or _INTERPRETED_CALL_S
    return TrialRequest(
        kernel,
        device,
        dtype,
        first,
        options.timeout_s,
        plan.seed,
        longest_call_s=longest_s,
        regime_trials=regimes,
        screened_trials=screened,
        timed=frozenset(map(Trial.of, cases)),
        regime_limit_s=options.trial_time_s,
    )
