import time

import pytest
import torch
from fakes.examining import CPU
from fakes.worker import InlineWorker
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmeter.commands.check.request import TrialRequest, run_trials
from gemmeter.commands.check.screening import Screen
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.measure.formula import Formula
from gemmeter.records.check import Trial
from gemmeter.records.problem import STORAGE, Fused

TRIAL = Trial(m=70, n=50, k=900, dtype="fp32")


def screened(function, *trials):
    request = TrialRequest(
        UserKernel.of(function), CPU, "fp32", [], 60, screened_trials=list(trials)
    )
    return run_trials(InlineWorker(), request, lambda _: None)


def one_entry_is_off(a, b):
    c = a @ b
    c[-1, -1] += 0.1
    return c


def writes_one_entry_too_many(a, b, out):
    torch.mm(a, b, out=out).as_strided((out.numel() + 1,), (1,))[-1] = 0


def clears_its_operand(a, b):
    c = a @ b
    a[0].zero_()
    return c


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (one_entry_is_off, "edge tile"),
        (writes_one_entry_too_many, "write outside"),
        (clears_its_operand, "changed input"),
        (lambda a, b: a.half().float() @ b, "low precision"),
        (lambda a, b, out: None, "never written"),
        (lambda a, b: (a @ b).double(), "wrong form"),
        (lambda a, b: a @ b.T, "exception"),
    ],
)
def test_a_screened_shape_that_fails_is_diagnosed_by_a_whole_trial(function, kind):
    results = screened(function, TRIAL)
    assert [fault.kind for fault in results.faults] == [kind] and not results.coverage.screened


def test_a_failure_that_the_whole_trial_does_not_repeat_still_counts():
    calls = []

    def wrong_once(a, b):
        calls.append(None)
        return a @ b + (len(calls) == 2)

    results = screened(wrong_once, TRIAL.model_copy(update={"m": 3}), TRIAL)
    [fault] = results.faults
    assert (fault.kind, fault.seen_at, results.coverage.screened) == ("varies", TRIAL, 1)
    assert results.coverage.failed == 1


def test_a_slow_kernel_is_screened_too_and_what_did_not_fit_is_listed():
    def slow(a, b):
        time.sleep(0.02)
        return a @ b

    whole, quick = ([Trial(m=m, n=n, k=3, dtype="fp32") for m in range(1, 50)] for n in (2, 3))
    lists = {"regime_trials": whole, "screened_trials": quick, "regime_limit_s": 0.6}
    request = TrialRequest(UserKernel.of(slow), CPU, "fp32", [], 60, **lists)
    results = run_trials(InlineWorker(), request, lambda _: None)
    tried = results.coverage.passed, results.coverage.screened
    assert min(tried) > 0 and 0 < len(results.left_out) == 98 - sum(tried)


@given(
    sizes=st.tuples(st.integers(4, 60), st.integers(4, 60), st.integers(1, 3000)),
    dtype=st.sampled_from(list(STORAGE)),
    layout=st.sampled_from(["rr", "rc", "cr", "cc"]),
)
@settings(max_examples=20, deadline=None)
def test_a_right_result_needs_no_verifier(sizes, dtype, layout):
    def gemm(a, b, c, alpha, beta, bias):
        wide = torch.complex128 if a.is_complex() else torch.float64
        c.copy_(alpha * (a.to(wide) @ b.to(wide)) + beta * c.to(wide) + bias.to(wide))

    fused = Fused(alpha=3, beta=-2, bias=True)
    trial = Trial(**dict(zip("mnk", sizes, strict=True)), dtype=dtype, layout=layout, fused=fused)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Formula, "verify")
        assert Screen(UserKernel.of(gemm), CPU, dtype, 0).fault_at(trial) is None
