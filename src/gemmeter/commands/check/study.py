"""The course of one check: try each type, time the right ones, and try them again."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gemmeter import formatting
from gemmeter.commands.check import findings as words
from gemmeter.commands.check import planning
from gemmeter.commands.check.options import CheckOptions
from gemmeter.commands.check.ranking import KernelRatio, kernel_ratios
from gemmeter.commands.check.request import (
    Inspection,
    TrialRequest,
    TrialResults,
    inspect_kernel,
    run_trials,
)
from gemmeter.commands.check.verdict import (
    after_timing,
    combined,
    make_verdict,
    require_tried,
    stopped,
)
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.measure.job import untimed
from gemmeter.measure.runner import Runner
from gemmeter.measure.study import Study
from gemmeter.parsing.options import takes
from gemmeter.records.check import Trial, Verdict
from gemmeter.records.environment import Device
from gemmeter.records.plan import Plan
from gemmeter.records.run import Run
from gemmeter.render.console import say
from gemmeter.render.progress import progress_bar

_RECHECKED_FLOPS, _RECHECKED_TRIALS = 2**23, 8
_INTERPRETED = "Triton's interpreter shows whether a kernel is right, and nothing of its speed."

Tried = dict[str, list[tuple[TrialRequest, TrialResults]]]
"""For each kernel's name, what was asked and found in each type."""


@dataclass(frozen=True, repr=False)
class Checked:
    """A check's outcome is true only if the kernel is right. It prints as the verdict in words."""

    verdict: Verdict
    run: Run
    """The timed rows are its `results`."""
    path: Path

    def __bool__(self) -> bool:
        return self.verdict.outcome == "right"

    def __repr__(self) -> str:
        return words.as_text(self.run)

    def _repr_html_(self) -> str:
        return self.run._repr_html_()

    @property
    def ratios(self) -> list[KernelRatio]:
        """The kernel's paired speed ratios to the rivals that were given, at each problem."""
        return kernel_ratios(self.run)

    def assert_right(self) -> None:
        """Fail a test with the whole verdict, unless the kernel is right."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(repr(self))


@takes(CheckOptions)
def check(options: CheckOptions) -> Checked:
    """Check a function, "FILE.py:FUNCTION", "FILE.cu" or a KernelBench file, and time it if right.

    The kernel runs in another process with your rights: this is no sandbox. `reference` says what
    it should compute, if not the product, and `param` maps names to the values to try. The limits
    `multiple_of`, `square`, `max_size` and `layouts` replace those in its `gemmeter:` comments. The
    other options are those of `run`, and `kernels` adds rivals. Bad usage raises InputError; a
    wrong kernel raises nothing.
    """
    name, kernels = planning.variants(options)
    source = planning.reference_of(options, kernels[0])
    if not source:
        planning.completed(options, kernels, Inspection())  # Bad usage is refused at once.
    runner = Runner(patience_s=max(60, options.timeout_s))
    with runner, Study("check", options, runner) as study:
        device = study.probe(options.device)
        planning.require_device(kernels[0], device)
        found = inspect_kernel(runner.worker, kernels[0], source, device, options.timeout_s)
        if found.is_cpu_only and device.is_gpu and not options.device:
            device = study.probe("cpu")
        _check(study, options, name, planning.adapted(kernels, found), found, device)
    assert study.run.check and study.run.path
    return Checked(study.run.check, study.run, study.run.path)


def _check(
    study: Study,
    options: CheckOptions,
    name: str,
    kernels: list[UserKernel],
    found: Inspection,
    device: Device,
) -> None:
    request = planning.completed(options, kernels, found)
    plan = planning.timing_plan(request, kernels[0], found, device)
    rivals = planning.rivals(request, kernels, found)
    study.runner.kernels = {kernel.name: kernel for kernel in kernels} | rivals
    is_timed = options.speed and not found.is_interpreted
    run = study.new_run(plan if is_timed else Plan(device=device.id, cases=[], seed=plan.seed))

    tried: Tried = {}
    for kernel in kernels:
        asked = [
            planning.trial_request(kernel, found, device, d, plan, request) for d in request.dtypes
        ]
        results = _try_types(study.runner, asked, options.progress)
        for each in results:
            each.error = each.error or (None if each.faults else found.failure)
        tried[kernel.name] = list(zip(asked, results, strict=False))
    notes = [*found.notes, *[_INTERPRETED] * (options.speed and found.is_interpreted)]
    verdicts = [make_verdict(k, [each for _, each in tried[k.name]], notes) for k in kernels]

    # The file must not say "right" before the end, since the run may be killed at any moment.
    run.check = combined(name, map(stopped, verdicts))
    if _leave_untimed(run, tried, verdicts):
        if options.progress:
            right = {request.dtype for each in tried.values() for request, _ in _right(each)}
            say(
                f"No fault so far in {formatting.listing(sorted(right), most=8)}. Timing it.", "dim"
            )
        study.measure()
        run.complete = False
        verdicts = [_after_timing(study, verdict, tried[verdict.kernel]) for verdict in verdicts]
    if request.shapes or found.problem:
        verdicts = [
            require_tried(v, plan.cases, run, [r for _, r in tried[v.kernel]]) for v in verdicts
        ]
    run.check, run.complete = combined(name, verdicts), True
    study.save()


def _try_types(runner: Runner, requests: list[TrialRequest], progress: bool) -> list[TrialResults]:
    results = []
    with progress_bar(None, progress) as bar:

        def on_trial(trial: Trial) -> None:
            bar.describe(f"Checking {words.trial_name(trial)}")

        for request in requests:
            results.append(run_trials(runner.worker, request, on_trial))
            if any(fault.seen_at is None for fault in results[-1].faults):
                break  # It did not load, so no other type would fare better.
    return results


def _right(
    tried: Iterable[tuple[TrialRequest, TrialResults]],
) -> list[tuple[TrialRequest, TrialResults]]:
    return [(request, each) for request, each in tried if not (each.faults or each.error)]


def _leave_untimed(run: Run, tried: Tried, verdicts: list[Verdict]) -> bool:
    """Give the rows that did not pass their reason, and tell whether any is left to time."""
    right = {(name, request.dtype): each for name in tried for request, each in _right(tried[name])}
    own = {verdict.kernel: verdict for verdict in verdicts}
    for case in run.plan.cases:
        names = [case.kernel] if case.kernel in own else own
        passed = [right[name, case.dtype] for name in names if (name, case.dtype) in right]
        if not passed:
            verdict = own.get(case.kernel, verdicts[0])
            run.results.append(untimed(case, *words.why_untimed(case, verdict)))
        # Timing needs less memory than a trial, and makes its own estimate.
        elif all(Trial.of(case) in each.too_slow for each in passed):
            run.results.append(untimed(case, "skipped", passed[0].left_out[Trial.of(case)]))
    return len(run.results) < len(run.plan.cases)


def _after_timing(
    study: Study, verdict: Verdict, tried: list[tuple[TrialRequest, TrialResults]]
) -> Verdict:
    again = [_recheck(request, each.left_out) for request, each in _right(tried)]
    return after_timing(verdict, study.run, _try_types(study.runner, again, False))


def _recheck(request: TrialRequest, left_out: Container[Trial]) -> TrialRequest:
    """Choose a few small trials that passed before, to show state that timing has left behind."""
    normal = [t for t in request.trials if t.inputs == "normal" and t not in left_out]
    small = [trial for trial in normal if trial.flops <= _RECHECKED_FLOPS] or normal[:1]
    few = small[:: 1 + len(small) // _RECHECKED_TRIALS]
    return replace(
        request,
        trials=few,
        regime_trials=[],
        screened_trials=[],
        seed=request.seed + 1,
        thorough=False,
        longest_call_s=math.inf,
    )
