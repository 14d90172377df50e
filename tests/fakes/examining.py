"""A check's first half, without the command around it."""

from fakes.worker import InlineWorker

from gemmeter.commands.check.options import CheckOptions
from gemmeter.commands.check.request import TrialRequest, run_trials
from gemmeter.commands.check.trials import later_trials, make_trials
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.records.environment import Device

CPU = Device(id="cpu", name="CPU")


def examine(
    kernel, dtype="fp32", device=CPU, seed=0, share=None, worker=None, timeout_s=600, regimes=16
):
    """Run the first trials, or a slice of them and without the search for races.

    Of the regimes' trials and the screened ones, the first `regimes` follow, or all if it is None.
    """
    kernel = kernel if isinstance(kernel, UserKernel) else UserKernel.of(kernel)
    every = make_trials(dtype, kernel.limits, device)
    later, screened = later_trials(dtype, kernel, device, seed) if regimes != 0 else ([], [])
    request = TrialRequest(
        kernel,
        device,
        dtype,
        every[share] if share else every,
        timeout_s,
        seed,
        thorough=not share,
        regime_trials=later[:regimes],
        screened_trials=screened[:regimes],
        regime_limit_s=CheckOptions(kernel=None).trial_time_s,
    )
    results = run_trials(worker or InlineWorker(), request, lambda _: None)
    assert not results.error
    return results
