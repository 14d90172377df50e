"""The steps of `gemmeter tune`, as the worker runs them. Each yields as it goes."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import torch

from gemmeter.commands.tune import fit, proofs, timing
from gemmeter.commands.tune.contenders import CONTENDERS, candidates_for, is_wide
from gemmeter.commands.tune.outcome import Agenda, Drawn, Gain, ShapeTimes
from gemmeter.commands.tune.shapes import ShapeLimits, cube, large_cubes, random_shapes
from gemmeter.devices.backend import backend_of
from gemmeter.devices.clock import Clock
from gemmeter.devices.toolchain import without_compiler_dumps
from gemmeter.dropin import dispatch
from gemmeter.kernels import registry
from gemmeter.kernels.gpu import profiles
from gemmeter.kernels.gpu.arch import Gpu, gpu_at, profile_kind
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.plan import meta_tensors
from gemmeter.kernels.gpu.speed_model import cublas_family
from gemmeter.kernels.gpu.views import signature_of
from gemmeter.kernels.interface import Build
from gemmeter.measure.compiling import compile_each
from gemmeter.measure.sharing import Sharing
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.files import require_writable
from gemmeter.records.problem import DType
from gemmeter.records.profile import Profile

_LONGEST_US, _MOST_BYTES, _LEAST_BYTES = 3000, 6e8, 1.2e8
_WIDE_FACTOR = 4
"""Residues repay their conversions only in products that are this much longer and larger."""
_FRESH_SHARE = 0.3
_SMALL_SIDE = 1024
"""This cube is about the smallest product that `matmul` takes."""


def plan(device: Device, shapes: int) -> Agenda:
    gpu, refusals = _gpu(device), {}
    for dtype, contender in CONTENDERS.items():
        kernel = registry.find(contender.kernel, device.id)
        if refusal := kernel.refusal(cube(dtype, _SMALL_SIDE).problem, device):
            refusals[dtype] = refusal
    if len(refusals) == len(CONTENDERS):
        raise InputError(f"there is nothing to tune on the {device.name}: {refusals['fp32']}")
    require_writable(_kind(device).path)

    training: dict[DType, list[Drawn]] = {}
    fresh: list[Drawn] = []
    for dtype in [each for each in CONTENDERS if each not in refusals]:
        training[dtype] = []
        if count := round(shapes * CONTENDERS[dtype].share):
            limits = _limits(dtype, device)
            training[dtype] += islice(random_shapes(dtype, limits, seed=0), count)
            training[dtype] += large_cubes(dtype, limits)
            large = limits._replace(least_work=max(limits.least_work, dispatch.LEAST_WORK))
            fresh += islice(random_shapes(dtype, large, seed=1), round(count * _FRESH_SHARE))
    return Agenda(device, training, fresh, refusals, len(_builds(training, gpu)))


def _while_unshared(device: Device, shapes: Iterable[Drawn]) -> Iterator[Drawn]:
    """Yield the shapes to be timed, and then refuse if other programs took the GPU's time."""
    backend_of(device.id).claim(device)
    sharing = Sharing(device.id, Clock())
    for drawn in shapes:
        sharing.look_if_due()
        yield drawn
    if sharing.is_shared:
        raise InputError(
            f"another program is at work on the {device.name}, and would spoil the timings. "
            "Run tune again when that has ended"
        )


def _limits(dtype: DType, device: Device) -> ShapeLimits:
    """Size the shapes by cuBLAS's speed in this type, so that a slow card takes little longer."""
    factor = _WIDE_FACTOR if is_wide(dtype) else 1
    most_bytes = min(factor * _MOST_BYTES, backend_of(device.id).free_bytes() / 12)
    if most_bytes < _LEAST_BYTES:
        raise InputError(f"too little of the {device.name}'s memory is free to time large products")
    [[small_us]] = (
        timing.times_us(small, device, [], in_a_loop=False)
        for small in _while_unshared(device, [cube(dtype, _SMALL_SIDE)])
    )
    most = dispatch.LEAST_WORK * max(factor * _LONGEST_US / small_us, 4)
    # A cube with a quarter of the memory can always be drawn.
    least = min(most / 50, (most_bytes / 200) ** 1.5) if is_wide(dtype) else 0
    return ShapeLimits(max(least, dispatch.LEAST_WORK / 2), most, most_bytes)


def compile_kernels(agenda: Agenda) -> Iterator[None]:
    yield from compile_each(_builds(agenda.training, _gpu(agenda.device)))


def _builds(training: dict[DType, list[Drawn]], gpu: Gpu) -> dict[Build, None]:
    plans: list[LaunchPlan] = []
    for dtype, shapes in training.items():
        plain, biased, symmetric = proofs.plans_to_prove(dtype, gpu)
        plans += [*plain, biased, symmetric]
        for drawn in shapes:
            plans += map(candidates_for(drawn, gpu).plan, timing.places_to_time(drawn, gpu))
    return dict.fromkeys(launch.key for plan in plans for launch in plan.launches)


def prove_and_time(agenda: Agenda, dtype: DType) -> Iterator[ShapeTimes]:
    gpu = _gpu(agenda.device)
    backend_of(agenda.device.id).claim(agenda.device)
    with without_compiler_dumps():
        proofs.prove(dtype, gpu, agenda.device.id)
    for drawn in _while_unshared(agenda.device, agenda.training[dtype]):
        yield timing.time_tilings(drawn, gpu, agenda.device)


def fit_profile(device: Device, proved: list[DType], timed: Sequence[ShapeTimes]) -> Profile:
    gpu, cublas = _gpu(device), fit.fit_cublas(timed, _gpu(device))
    profile = Profile(
        made_with=_kind(device).made_with(),
        proved=proved,
        kernels=fit.fit_kernels(timed, gpu),
        residues=fit.fit_residues(timed, gpu),
        cublas=cublas,
        margins=dict.fromkeys(cublas, 1e-9),
        host_us=0,
        pytorch_host_us=1,
    )
    if dtype := next((each for each in proved if CONTENDERS[each].costs), None):
        # With no margins and a host that costs nothing, `matmul` takes this product.
        odd = cube(dtype, _SMALL_SIDE + 1)
        with _on_trial(profile, device):
            profile.pytorch_host_us, profile.host_us = timing.host_times_us(odd, device)
    profile.margins = fit.first_margins(timed, gpu, profile)
    profile.full_rate_margins = fit.full_rate_margins(timed, gpu, profile)
    return profile


def try_fresh_shapes(agenda: Agenda, profile: Profile, dtype: DType) -> Iterator[Gain]:
    with _on_trial(profile, agenda.device) as gpu:
        shapes = (each for each in agenda.fresh if each.problem.dtype == dtype)
        for drawn in _while_unshared(agenda.device, shapes):
            ways, (a, b, _) = candidates_for(drawn, gpu), meta_tensors(drawn.problem)
            relation = drawn.is_symmetric, False, False
            family = cublas_family(ways.geometry, gpu.ordinal)
            route = dispatch.choose_for(signature_of(a), signature_of(b), gpu, relation)
            is_short = dispatch.is_surely_declined(a.shape, b.shape, a.dtype)
            if isinstance(route, dispatch.Route) and not is_short:
                own_plan = route.planner(ways.geometry, gpu)
                predicted = dispatch.predicted_gain(ways.geometry, own_plan, profile)
                measured = timing.gain_in_a_loop(drawn, agenda.device)
                yield Gain(drawn, family, predicted, measured)
            else:
                yield Gain(drawn, family, 0, None)


def conclude(
    device: Device, profile: Profile, gains: Sequence[Gain]
) -> tuple[Profile, list[Gain], Path]:
    """Raise the margins above any loss on a fresh shape, and store the profile."""
    for family, margin in profile.margins.items():
        own = [gain for gain in gains if gain.family == family]
        profile.margins[family] = fit.above_losses(margin, own)
    kept = [
        gain
        if gain.predicted > profile.margins.get(gain.family, 0)
        else gain._replace(measured=None)
        for gain in gains
    ]
    return profile, kept, profiles.store(_kind(device), profile)


@contextmanager
def _on_trial(profile: Profile, device: Device) -> Iterator[Gpu]:
    """Let `matmul` find a profile in this process alone, by the way that it will find it later."""
    before = os.environ.get("GEMMETER_HOME", "")
    with tempfile.TemporaryDirectory() as os.environ["GEMMETER_HOME"]:
        try:
            profiles.store(_kind(device), profile)
            gpu_at.cache_clear()
            yield gpu_at(torch.device(device.id).index)
        finally:
            os.environ["GEMMETER_HOME"] = before
            gpu_at.cache_clear()


def _gpu(device: Device) -> Gpu:
    """An earlier profile must have no say in the new one."""
    return gpu_at(torch.device(device.id).index)._replace(profile=None)


def _kind(device: Device) -> profiles.ProfileKind:
    gpu = _gpu(device)
    return profile_kind(gpu.ordinal, gpu.capability)
