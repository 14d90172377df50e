"""What passes between the parent and the worker that runs the trials, even if that one dies."""

import faulthandler
import math
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gemmeter.kernels.user.errors import KernelError, authors_line
from gemmeter.kernels.user.loader import Reference, UserKernel
from gemmeter.measure.worker import Worker, WorkerError, mark
from gemmeter.records.check import Coverage, Fault, FaultKind, Trial
from gemmeter.records.environment import Device
from gemmeter.records.plan import CALL_LIMIT_S
from gemmeter.records.problem import DType, Problem

_FRAME = re.compile(r'File "(.*)", line (\d+) in ')
LOADING_PATIENCE = 10
"""Importing a file may build a C++ extension, so it gets this many time-outs."""
_WARNING_SHARE = 0.8
"""The stack is written shortly before the parent's time-out."""
_ALARM_SLACK = 0.02
_HINTS: dict[FaultKind, str] = {
    "illegal access": "An index is out of bounds, or a vector load is not aligned. On a GPU, "
    "`compute-sanitizer --target-processes all --report-api-errors no gemmeter check ...` "
    "names the line and the thread.",
    "hang": "Look for a loop that never ends, or a barrier that some threads skip. "
    "If it was only compiling or tuning, raise --timeout.",
}


class Watchdog:
    """Has the worker's stack written to a file on a fatal signal, or once a call is overdue."""

    def __init__(self, path: Path, timeout_s: float) -> None:
        self.path, self.timeout_s = path, timeout_s
        self._descriptor: int | None = None
        self._due_s = -math.inf

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Write the stack if the code in this block crashes or stalls. The worker calls this."""
        with self.path.open("ab") as file:
            self._descriptor = file.fileno()
            faulthandler.enable(file)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()
                faulthandler.disable()
                self._descriptor, self._due_s = None, -math.inf

    def restart(self, extra_s: float = 0.0) -> None:
        """Start the time-out anew for one more step."""
        mark(allow_s=extra_s)
        overdue_s = _WARNING_SHARE * (self.timeout_s + extra_s)
        due_s = time.monotonic() + overdue_s
        # Setting the alarm starts a thread, which takes longer than screening a small shape.
        if self._descriptor is not None and not math.isclose(
            due_s, self._due_s, abs_tol=_ALARM_SLACK * overdue_s
        ):
            self._due_s = due_s
            self.path.write_bytes(b"")
            faulthandler.dump_traceback_later(overdue_s, file=self._descriptor)

    def last_seen(self, file: str) -> tuple[str, int | None]:
        """Return the author's file and line from the stack written. The parent calls this."""
        stack = self.path.read_text(errors="replace") if self.path.exists() else ""
        # The file has the innermost frame first, and escapes what is not ASCII.
        frames = [
            (name.encode().decode("unicode_escape"), int(line))
            for name, line in _FRAME.findall(stack)
        ]
        return authors_line(reversed(frames), file)


@dataclass(frozen=True)
class Inspection:
    """What loading a kernel and its reference has shown."""

    terms: frozenset[str] = frozenset()
    """Of alpha, beta and bias, those that are tried."""
    adds_c: bool = False
    """Whether it adds a matrix C, and takes no beta."""
    is_cpu_only: bool = False
    is_interpreted: bool = False
    failure: str | None = None
    """What went wrong, if nothing could be learnt."""
    rival: UserKernel | None = None
    """The reference as a kernel, which takes the vendor's place."""
    notes: tuple[str, ...] = ()

    @property
    def reference(self) -> Reference | None:
        return self.rival.reference if self.rival else None

    @property
    def problem(self) -> Problem | None:
        """A model's own problem."""
        return self.reference.problem if self.reference else None


def inspect_kernel(
    worker: Worker, kernel: UserKernel, source: UserKernel | None, device: Device, timeout_s: float
) -> Inspection:
    """Load the kernel in the worker. If that fails, the trials tell whether it is to blame."""
    task, patience_s = "gemmeter.commands.check.inspection:inspect", LOADING_PATIENCE * timeout_s
    try:
        found: Inspection = worker.call(task, kernel, source, device, timeout_s=patience_s)
    except (WorkerError, KernelError) as error:
        return Inspection(failure=str(error))
    return found


@dataclass(frozen=True)
class TrialRequest:
    """Asks a worker to run a kernel's trials in one type."""

    kernel: UserKernel
    device: Device
    dtype: DType
    trials: list[Trial]
    timeout_s: float
    seed: int = 0
    thorough: bool = True
    """Whether to go on, if all trials pass, to faults that show in some calls only."""
    longest_call_s: float = CALL_LIMIT_S
    """A trial is left out if one call might take longer."""
    regime_trials: list[Trial] = field(default_factory=list)
    """These follow if all of `trials` pass, and then those to be screened."""
    screened_trials: list[Trial] = field(default_factory=list)
    regime_limit_s: float = math.inf
    """Those two lists are cut short once the kernel's calls have taken this long on them."""
    timed: frozenset[Trial] = frozenset()
    """These of the trials are the problems that the user named, or the usual ones to time."""

    @property
    def has_one_shape(self) -> bool:
        return len({(trial.m, trial.n, trial.k) for trial in self.trials}) == 1


@dataclass
class TrialResults:
    coverage: Coverage
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: dict[Trial, str] = field(default_factory=dict)
    """The trials that were not run, each with the reason in words."""
    too_slow: set[Trial] = field(default_factory=set)
    """The trials that were left out for their time. The others did not fit in memory."""
    fenced: bool = False
    device_lost: bool = False
    error: str | None = None
    """An error that cut the trials short, and that was not the kernel's."""

    def record_loss(
        self, kind: FaultKind, message: str, trial: Trial | None, file: str, line: int | None = None
    ) -> None:
        """Record that the kernel ended the process or destroyed the GPU's context."""
        place = {"seen_at": trial, "smallest": trial, "file": file, "line": line}
        self.faults.append(Fault(kind=kind, message=message, hint=_HINTS.get(kind), **place))
        self.coverage.failed += trial is not None
        self.device_lost = True


def run_trials(
    worker: Worker, request: TrialRequest, on_trial: Callable[[Trial], None]
) -> TrialResults:
    """Run the trials in a worker. If it crashes or hangs, that is among the faults."""
    results, trial = TrialResults(Coverage(dtype=request.dtype)), None
    task = "gemmeter.commands.check.trial_loop:run"
    with tempfile.TemporaryDirectory() as folder:
        watchdog = Watchdog(Path(folder, "stack"), request.timeout_s)
        try:
            for update in worker.stream(task, request, watchdog, timeout_s=request.timeout_s):
                if isinstance(update, Trial):
                    on_trial(trial := update)
                else:
                    results = update
        except WorkerError as error:
            # No kernel's mistake ends in SIGKILL: a user sends it, or a lack of memory.
            if error.kind == "raised" or error.signal == signal.SIGKILL:
                results.error = error.cause
            else:
                kind: FaultKind = "hang" if error.kind == "hung" else "crash"
                if error.signal in (signal.SIGSEGV, signal.SIGBUS):
                    kind = "illegal access"
                place = watchdog.last_seen(request.kernel.file)
                results.record_loss(kind, error.cause, trial, *place)
    if results.device_lost:
        worker.stop()
    return results
