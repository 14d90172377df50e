"""From a model's products to the rows that answer each question about them."""

import math
from collections import Counter

from gemmeter.kernels.registry import ladder_of
from gemmeter.measure.passes import model_passes
from gemmeter.measure.request import Request, require_few
from gemmeter.parsing.coverage import is_mostly_other_work
from gemmeter.records.environment import Device
from gemmeter.records.model import ModelProfile, Padding, retype
from gemmeter.records.plan import CALL_LIMIT_S, VENDOR, Case, Plan, Weight
from gemmeter.records.problem import STORAGE, DType, Problem

# Whole tiles if that is cheap, or else the 16 bytes that tensor cores load at once.
_ROUND_SIZES = (64, 16, 8)
_MOST_GROWTH = 1.125
_MOST_PADDINGS = 4
_LEAST_PADDED_SHARE = 0.01


def with_alternatives(profile: ModelProfile, request: Request, device: Device) -> ModelProfile:
    """Add to the profile the other types and the paddings that are worth measuring here."""
    dtypes = request.dtypes or _usual_dtypes(profile.dtype, device)
    if not device.is_gpu and not request.dtypes and profile.dtype not in dtypes:
        note = (
            f"This CPU has no instructions for {profile.dtype}, so the model is measured in fp32. "
            f"--dtypes {profile.dtype} measures it as it is."
        )
        profile = profile.retyped(profile.dtype, "fp32")
        profile.assumptions = [*profile.assumptions, note]
    if is_mostly_other_work(profile):
        named = [dtype for dtype in request.dtypes if dtype != profile.dtype]
        return profile.model_copy(update={"other_dtypes": named, "paddings": []})
    others = [dtype for dtype in dtypes if dtype != profile.dtype]
    return profile.model_copy(update={"other_dtypes": others, "paddings": _paddings(profile)})


def _usual_dtypes(own: DType, device: Device) -> list[DType]:
    """List the types that someone who runs a model on this device would choose among."""
    if not device.is_gpu:
        native = _native_cpu_dtypes()
        return ["fp32", *native] if native and own != "fp64" else ["fp32", *native, "fp64"]
    capability = device.capability or (0, 0)
    if capability < STORAGE["bf16"].least_capability:
        return ["fp32", "fp16"]
    half: DType = "fp16" if own == "fp16" else "bf16"
    has_fp8 = capability >= STORAGE["fp8"].least_capability
    return ["fp32", "tf32", half, "fp8" if has_fp8 else "int8"]


def _native_cpu_dtypes() -> list[DType]:
    """List the 16-bit types that this CPU has instructions for. Others are far slower than FP32."""
    from gemmeter import compat

    halves: tuple[DType, ...] = ("bf16", "fp16")
    return [half for half in halves if compat.cpu_has_native(half)]


def _paddings(profile: ModelProfile) -> list[Padding]:
    """List the odd sizes that take part in the most arithmetic, each with its next round size."""
    flops: Counter[int] = Counter()
    for product in profile.products:
        for size in {product.m, product.n, product.k}:
            flops[size] += product.flops * product.count
    least_flops = _LEAST_PADDED_SHARE * profile.flops
    found = []
    for size, involved_flops in flops.most_common():
        # The padded size must be one that a whole value of its setting gives.
        times = setting.times if (setting := profile.setting_for(size)) else 1
        steps = (math.lcm(step, times) for step in _ROUND_SIZES)
        rounded = (-(-size // step) * step for step in steps)
        padded_size = next((each for each in rounded if each <= size * _MOST_GROWTH), size)
        if padded_size > size and involved_flops >= least_flops:
            found.append(Padding(size=size, padded_size=padded_size))
    return found[:_MOST_PADDINGS]


def make_plan(profile: ModelProfile, request: Request, device: Device) -> Plan:
    """Plan every product as it is, through `gemmeter.matmul`, padded, and in each other type."""
    # On a CPU, `gemmeter.matmul` is PyTorch's own call.
    auto_dtypes = ladder_of(device.id)["auto"].dtypes if device.is_gpu else ()

    def case(problem: Problem, kernel: str = VENDOR) -> Case:
        return Case(**dict(problem), kernel=kernel, device=device.id)

    # Small shapes go first: their times predict which large ones would take too long.
    problems = sorted((product.problem for product in profile.products), key=lambda p: p.flops)
    cases = []
    for problem in problems:
        cases += [case(problem), *([case(problem, "auto")] if problem.dtype in auto_dtypes else [])]
        # A padded twin comes straight after, so that both meet the same heat and clocks.
        cases += [case(padding.applied_to(problem)) for padding in profile.paddings]
    retyped = [
        case(retype(problem, profile.dtype, dtype))
        for dtype in profile.other_dtypes
        for problem in problems
    ]
    cases = list(dict.fromkeys(cases + retyped))
    require_few(len(cases))
    # A window takes seconds, so other types get theirs only if they were asked for by name.
    energy_cases = [*map(case, problems), *(retyped if request.dtypes else ())]
    return Plan(
        device=device.id,
        cases=cases,
        energy_cases=[] if request.energy is False else list(dict.fromkeys(energy_cases)),
        weights=[Weight(**dict(each.problem), count=each.count) for each in profile.products],
        passes=model_passes(profile),
        cache=request.cache,
        call_limit_s=request.call_limit_s or CALL_LIMIT_S,
        time_cap_s=request.time_cap_s,
    )
