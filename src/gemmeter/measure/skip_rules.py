"""Which kernels can run a problem, by their own rules, the free memory and their predicted time."""

from collections.abc import Iterable
from functools import partial

from gemmeter import formatting
from gemmeter.devices.backend import backend_of
from gemmeter.kernels import registry
from gemmeter.kernels.interface import Kernel
from gemmeter.measure.compiling import obstacle_to
from gemmeter.measure.job import Job, row_after, untimed
from gemmeter.measure.operation import Gemm, cooling_bytes
from gemmeter.measure.time_estimate import TimeEstimator
from gemmeter.measure.user_formula import formula_for
from gemmeter.measure.verify import LEAST_MEMORY_BYTES
from gemmeter.measure.worker import mark
from gemmeter.records.errors import InputError
from gemmeter.records.plan import NAIVE, VENDOR, Case
from gemmeter.records.problem import Problem
from gemmeter.records.result import Result

_VENDOR_PATIENCE = 10
"""A row of the vendor's on the device under test is the one that a user least wants skipped."""
_CPU_BASELINE_PATIENCE, _NAIVE_CPU_BASELINE_PATIENCE = 0.2, 0.1
"""Once its operands leave the cache, the naive loop takes several times its predicted time."""


def admit(job: Job, estimator: TimeEstimator) -> tuple[dict[Case, Kernel], list[Result]]:
    """Return the kernel of each case that can run, and a row for each of the others."""
    kernels, refused = {}, []
    have_bytes = backend_of(job.device.id).free_bytes()
    for index, case in enumerate(job.plan.cases):
        mark(index, allow_s=10 * job.plan.call_limit_s)
        try:
            reason = (
                None if case.kernel in job.kernels else registry.absence(case) or obstacle_to(case)
            )
            if not reason:
                kernel = job.kernels.get(case.kernel) or registry.find(case.kernel, case.device)
                reason = _skip_reason(case.kernel, kernel, job, estimator, have_bytes)
        except InputError:
            raise
        except Exception as error:  # noqa: BLE001 - a kernel may raise anything.
            backend_of(case.device).synchronize()
            refused.append(row_after(case, error))
            continue
        if reason:
            refused.append(untimed(case, "skipped", reason))
        else:
            kernels[case] = kernel
    mark()
    return kernels, refused


def memory_groups(kernels: dict[Case, Kernel], job: Job) -> list[dict[Case, Kernel]]:
    """Group all kernels together if memory allows, else each with the vendor, else each alone."""

    def fit(group: dict[Case, Kernel]) -> bool:
        return _needed_bytes(group.values(), job) <= backend_of(job.device.id).free_bytes()

    if len(kernels) < 2 or fit(kernels):
        return [kernels] if kernels else []
    vendor = {case: kernel for case, kernel in kernels.items() if case.kernel == VENDOR}
    others = [{case: kernel} for case, kernel in kernels.items() if case not in vendor]
    groups = [vendor | other if fit(vendor | other) else other for other in others]
    return groups if any(vendor.keys() <= group.keys() for group in groups) else [*groups, vendor]


def memory_shortage(need_bytes: int, have_bytes: int) -> str | None:
    need, have = formatting.memory(need_bytes), formatting.memory(have_bytes)
    return f"needs {need} of memory, and {have} is free" if need_bytes > have_bytes else None


def _skip_reason(
    name: str, kernel: Kernel, job: Job, estimator: TimeEstimator, have_bytes: int
) -> str | None:
    if refusal := kernel.refusal(job.problem, job.device):
        return refusal
    if shortage := memory_shortage(_needed_bytes([kernel], job), have_bytes):
        return shortage
    limit_s = job.plan.call_limit_s
    if job.is_cpu_baseline:
        limit_s *= _NAIVE_CPU_BASELINE_PATIENCE if name == NAIVE else _CPU_BASELINE_PATIENCE
    elif name == VENDOR:
        limit_s *= _VENDOR_PATIENCE
    if overrun_s := estimator.overrun_s(name, job.problem, limit_s, partial(_probe, kernel, job)):
        return (
            f"predicted to take {formatting.duration(overrun_s)} a call, "
            f"over the limit of {formatting.duration(limit_s)}"
        )
    return None


def _needed_bytes(kernels: Iterable[Kernel], job: Job) -> int:
    problem = job.problem
    own_bytes = sum(problem.result_bytes + kernel.scratch_bytes(problem) for kernel in kernels)
    shared_bytes = LEAST_MEMORY_BYTES + (
        cooling_bytes(job.device) if job.plan.cache == "cold" else 0
    )
    return problem.operand_bytes + own_bytes + shared_bytes


def _probe(kernel: Kernel, job: Job, problem: Problem) -> float | None:
    if kernel.refusal(problem, job.device):
        return None
    gemm = Gemm(
        problem, job.device, clock=job.clock, formula=formula_for(problem, job.device, [kernel])
    )
    product, out = kernel.prepare(problem, job.device), gemm.output()
    return min(gemm.time_once(product, out) for _ in range(2))  # The first may compile.
