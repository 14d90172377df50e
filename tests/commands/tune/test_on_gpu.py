"""The steps of `gemmeter tune` that need a real GPU."""

import pytest

from gemmeter.commands.tune.outcome import Drawn
from gemmeter.devices.identity import describe
from gemmeter.kernels.gpu.arch import gpu_at
from gemmeter.records.problem import STORAGE, Problem

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("dtype", "arch"),
    [("fp32", ""), ("bf16", ""), ("fp8", ""), ("fp32", "sm80"), ("complex64", "sm80")],
)
def test_our_kernels_are_proved_and_timed(arch, dtype):
    from gemmeter.commands.tune import proofs, timing

    gpu, device = gpu_at(0, arch), describe("cuda:0").devices["cuda:0"]
    if gpu.capability < STORAGE[dtype].least_capability:
        pytest.skip(f"no {dtype} on this GPU")
    proofs.prove(dtype, gpu, device.id)
    if dtype == "fp8":  # It is never timed.
        return
    problem = Drawn(Problem(m=1024, n=1024, k=1024, layout="rc", dtype=dtype))
    assert min(timing.time_tilings(problem, gpu, device).ours_us.values()) > 1
    assert timing.gain_in_a_loop(problem, device) > 0
    assert min(timing.host_times_us(problem, device)) > 1
