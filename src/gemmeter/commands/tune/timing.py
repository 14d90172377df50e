"""Timing our kernels beside PyTorch's: on the device, by the wall clock, and on the host alone."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import torch
from torch import Tensor

from gemmeter.commands.tune.contenders import CONTENDERS, candidates_for
from gemmeter.commands.tune.outcome import Drawn, ShapeTimes
from gemmeter.commands.tune.proofs import WrongResult
from gemmeter.devices.backend import backend_of
from gemmeter.dropin.call import matmul
from gemmeter.dropin.eight_bit import RESULT_TYPES, eight_bit_product
from gemmeter.formatting import shape
from gemmeter.kernels.gpu.arch import Gpu
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.interface import Product
from gemmeter.measure import inputs
from gemmeter.measure.operation import Gemm
from gemmeter.measure.timers import Timer
from gemmeter.records.environment import Device

_ROUNDS = 3
"""The model's own error is several times that of so few samples."""
_CLOSE_ROUNDS = 15
_HOST_CALLS, _HOST_ROUNDS = 40, 11
"""So few calls fit the driver's queue, and so never wait for the GPU."""


def places_to_time(drawn: Drawn, gpu: Gpu) -> list[int]:
    return candidates_for(drawn, gpu).likeliest() if CONTENDERS[drawn.problem.dtype].costs else []


def time_tilings(drawn: Drawn, gpu: Gpu, device: Device) -> ShapeTimes:
    places = places_to_time(drawn, gpu)
    ours = [_as_product(candidates_for(drawn, gpu).plan(place)) for place in places]
    cublas_us, *ours_us = times_us(drawn, device, ours, in_a_loop=False)
    return ShapeTimes(drawn, cublas_us, dict(zip(places, ours_us, strict=True)))


def gain_in_a_loop(drawn: Drawn, device: Device) -> float:
    """Return PyTorch's time over `gemmeter.matmul`'s, as a Python program sees them."""
    ours: list[Product] = [lambda a, b, _: matmul(a, b)]
    theirs_us, ours_us = times_us(drawn, device, ours, in_a_loop=True)
    if ours_us > theirs_us:  # A loss costs a whole family its small gains, so it must be real.
        theirs_us, ours_us = times_us(drawn, device, ours, in_a_loop=True, rounds=_CLOSE_ROUNDS)
    return theirs_us / ours_us


def times_us(
    drawn: Drawn, device: Device, ours: Sequence[Product], in_a_loop: bool, rounds: int = _ROUNDS
) -> list[float]:
    """Check our products, and return the time of PyTorch's call and then of each."""
    backend_of(device.id).release_cached()
    gemm = Gemm(drawn.problem, device, cache="warm" if in_a_loop else "cold")
    products = [_pytorchs_product, *ours]
    if drawn.is_symmetric:
        gemm.b.copy_(gemm.a.mT)
        products = list(map(_with_own_transpose, products))
    results = [product(gemm.a, gemm.b, gemm.output()) for product in products]
    for accuracy in gemm.judge(results[1:]):
        if accuracy.fault:
            raise WrongResult(f"wrong at {shape(drawn.problem)}: {accuracy.fault}")
    timers = [
        gemm.timer(product, out, gemm.time_once(product, out), as_graph=not in_a_loop)
        for product, out in zip(products, results, strict=True)
    ]
    # A rest keeps a burst under the power limit, but a governor would lower the clock.
    rests = not (in_a_loop or backend_of(device.id).has_governor())
    samples_s = [[_sample_s(timer, rests) for timer in timers] for _ in range(rounds)]
    return [1e6 * median(own) for own in zip(*samples_s, strict=True)]


def _sample_s(timer: Timer, rests: bool) -> float:
    call_s = timer.sample()
    time.sleep(rests * call_s * timer.count)
    return call_s


def host_times_us(drawn: Drawn, device: Device) -> tuple[float, float]:
    """Return how long Python spends in PyTorch's call, and in `gemmeter.matmul`."""
    a, b = inputs.operands(drawn.problem, device.id)
    # The calls take turns, since a host's speed changes from moment to moment.
    calls = partial(_pytorchs_product, a, b, a), partial(matmul, a, b)
    rounds = [[_host_us(call, device) for call in calls] for _ in range(_HOST_ROUNDS)]
    theirs_us, ours_us = map(median, zip(*rounds, strict=True))
    return theirs_us, ours_us


def _host_us(call: Callable[[], object], device: Device) -> float:
    call()
    backend_of(device.id).synchronize()
    started_s = time.perf_counter()
    for _ in range(_HOST_CALLS):
        call()
    return 1e6 * (time.perf_counter() - started_s) / _HOST_CALLS


def _pytorchs_product(a: Tensor, b: Tensor, _: Tensor) -> Tensor:
    """This is what `gemmeter.matmul` does with a product that it declines."""
    return eight_bit_product(a, b) if a.dtype in RESULT_TYPES else torch.matmul(a, b)


def _with_own_transpose(product: Product) -> Product:
    return lambda a, _, out: product(a, a.mT, out)


def _as_product(plan: LaunchPlan) -> Product:
    def product(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
        plan(a, b, out)
        return out

    return product
