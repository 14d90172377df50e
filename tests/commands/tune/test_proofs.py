"""Proving and timing, with PyTorch on the CPU standing in for our kernels."""

import pytest
import torch
from fakes.triton_hosts import A100

from gemmeter.commands.tune.outcome import Drawn
from gemmeter.devices.cpu import describe_cpu
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.records.problem import Problem

pytest.importorskip("triton")
proofs = pytest.importorskip("gemmeter.commands.tune.proofs")
timing = pytest.importorskip("gemmeter.commands.tune.timing")


@pytest.fixture
def kernel(monkeypatch):
    monkeypatch.setattr(proofs, "_SIZE", (9, 75, 259))
    monkeypatch.setattr(proofs, "_WIDE_SIZE", (4, 8, 76))

    def install(operand=lambda x: x, adds_bias=True):
        def run(_, a, b, c, fusion=None):
            exact = torch.complex128 if a.is_complex() else torch.float64
            product = operand(a.to(exact)) @ operand(b.to(exact))
            if fusion:
                product = fusion.alpha * product + adds_bias * fusion.beta * fusion.addend.to(exact)
            c.copy_(product)

        monkeypatch.setattr(LaunchPlan, "__call__", run)

    return install


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16", "int8", "fp8", "fp64", "complex64"])
def test_a_right_kernel_is_proved_and_one_that_drops_the_bias_is_not(kernel, dtype):
    kernel()
    proofs.prove(dtype, A100, "cpu")
    kernel(adds_bias=False)
    with pytest.raises(proofs.WrongResult, match="bias"):
        proofs.prove(dtype, A100, "cpu")


def test_a_kernel_that_fails_only_on_hard_inputs_is_not_proved(kernel):
    kernel(lambda x: x.where(x.abs() > 2**-100, 0))
    with pytest.raises(proofs.WrongResult, match=r"roundings on .*tiny"):
        proofs.prove("fp32", A100, "cpu")


@pytest.mark.slow
def test_each_tiling_is_checked_before_it_is_timed(kernel):
    problem, cpu = Drawn(Problem(m=40, n=48, k=512, dtype="fp32")), describe_cpu()
    kernel()
    times = timing.time_tilings(problem, A100, cpu)
    assert len(times.ours_us) == 2
    assert min(times.cublas_us, *times.ours_us.values(), timing.gain_in_a_loop(problem, cpu)) > 0
    assert min(timing.host_times_us(problem, cpu)) > 0
    symmetric = Drawn(Problem(m=48, n=48, k=512, layout="rc", dtype="fp32"), is_symmetric=True)
    assert timing.time_tilings(symmetric, A100, cpu).ours_us
    kernel(lambda x: x.bfloat16().double())
    with pytest.raises(proofs.WrongResult, match="wrong at 40x48x512"):
        timing.time_tilings(problem, A100, cpu)
