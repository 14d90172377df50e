"""What the runner and its worker say to each other. Nothing here needs PyTorch."""

import signal
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gemmeter import formatting
from gemmeter.devices.clock import Clock
from gemmeter.kernels.interface import Kernel
from gemmeter.measure.worker import WorkerError, class_names, describe
from gemmeter.records.environment import Device
from gemmeter.records.plan import Case, Plan
from gemmeter.records.problem import Problem
from gemmeter.records.result import KILLED, OUT_OF_MEMORY, Result, Status

if TYPE_CHECKING:  # It brings NumPy, which would delay the worker's start.
    from gemmeter.measure.sampling import Policy


@dataclass(frozen=True)
class Job:
    """Asks the worker to measure some kernels on one problem."""

    session: str
    """Jobs of one session share idle power and time estimates."""
    plan: Plan
    """The run's plan, cut down to this job's cases. The worker names a culprit by its index."""
    device: Device
    kernels: Mapping[str, Kernel]
    """These kernels are used beside those of the registry."""
    rendezvous: Callable[[], None] | None
    clock: Clock
    uncapturable: frozenset[str] = frozenset()
    has_partner: bool = False
    """Whether another worker of ours shares the device. The parent then deals out the turns."""
    threads: int | None = None
    """The threads to begin with on a CPU, where the row must match one that had only so many."""

    def narrowed(self, cases: list[Case], energy_cases: Container[Case]) -> "Job":
        metered = [case for case in cases if case in energy_cases]
        update = {"cases": cases, "energy_cases": metered, "weights": [], "passes": []}
        return replace(self, plan=self.plan.model_copy(update=update))

    @property
    def is_cpu_baseline(self) -> bool:
        """CPU rows beside a GPU's are there for scale, and must not take most of the run."""
        return self.device.id != self.plan.device

    @property
    def problem(self) -> Problem:
        return self.plan.cases[0].problem

    @property
    def title(self) -> str:
        return f"{self.device.id} {self.problem.dtype} {formatting.shape(self.problem)}"


class Uncapturable(NamedTuple):
    """Asks the runner to restart the worker, and to time this kernel without a graph."""

    kernel: str


class RoughTimes(NamedTuple):
    """A worker that has a partner asks which times of a call to size its batches by."""

    by_kernel: dict[str, float]


class Batch(NamedTuple):
    kernel: str | None
    calls: int
    call_s: float


class Offer(NamedTuple):
    """A worker that has a partner is ready to be timed, and waits to be told which timer to run."""

    batches: list[Batch]
    policy: "Policy"


class Waiting:
    """A worker that has a partner asks for the device."""


class Turn(NamedTuple):
    """The parent asks for a timer's next sample, or only for the untimed part of it."""

    timer: int
    is_timed: bool


class Sample(NamedTuple):
    time_s: float


Question = RoughTimes | Offer | Waiting | Sample


def untimed(case: Case, status: Status, reason: str, **fields: Any) -> Result:
    return Result(**case.model_dump(), status=status, reason=reason, **fields)


def row_after(case: Case, raised: Exception, **fields: Any) -> Result:
    """Return the row of a kernel that raised an exception, or whose worker failed."""
    # cuBLAS turns some problems down only when called, by rules that it does not publish.
    if "CUBLAS_STATUS_NOT_SUPPORTED" in str(raised):
        reason = "cuBLAS has no kernel for this shape and layout in this type"
        return untimed(case, "skipped", reason, **fields)
    missing = {"time_s": OUT_OF_MEMORY} if "OutOfMemoryError" in class_names(raised) else {}
    if isinstance(raised, WorkerError) and raised.signal == signal.SIGKILL:
        missing = {"time_s": KILLED}
    return untimed(case, "failed", describe(raised), missing=missing, **fields)
