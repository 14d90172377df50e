"""The steps that every measurement takes in the worker: check, time in turns, recheck, meter."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from gemmeter import formatting
from gemmeter.compat import tree_leaves
from gemmeter.devices.clock import Clock
from gemmeter.measure.energy import SHARED, Meter
from gemmeter.measure.fingerprint import fingerprint
from gemmeter.measure.inputs import poison
from gemmeter.measure.job import row_after, untimed
from gemmeter.measure.operation import Operation
from gemmeter.measure.partners import offer_turns
from gemmeter.measure.sampling import Policy, Timing, take_turns
from gemmeter.measure.sharing import Sharing
from gemmeter.measure.timers import Call, Timer
from gemmeter.measure.verify import Accuracy
from gemmeter.measure.worker import mark
from gemmeter.records.energy import Telemetry
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.records.plan import CALL_LIMIT_S, Case
from gemmeter.records.result import SHARED_OUT, Result, Status
from gemmeter.stats.intervals import median_estimate

_BARRIER_S = 3600
_ERRORS = {"error", "worst_error", "precision_bits"}


@dataclass(eq=False)
class MeasuredCall:
    """One way of computing the operation, and the row that it ends as."""

    index: int
    """The worker names a culprit to the runner by this number."""
    case: Case
    call: Call = field(init=False)
    out: Any = field(init=False, default=())
    """The tensors that every call writes, if they are known beforehand."""
    call_s: float | None = field(init=False, default=None)
    timer: Timer | None = field(init=False, default=None)
    second_timer: Timer | None = field(init=False, default=None)
    """This times the call in another way. Its samples do not go into the row."""

    def __post_init__(self) -> None:
        self.row = Result(**self.case.model_dump(), status="ok")

    @property
    def ok(self) -> bool:
        return self.row.status == "ok"

    def result_of(self, returned: Any) -> Any:
        return returned

    def poison(self) -> None:
        for tensor in tree_leaves(self.out):
            poison(tensor)

    def reject(self, status: Status, reason: str) -> None:
        """Replace the row by one that has no speed, but keeps its error."""
        self.row = untimed(self.case, status, reason, **self.row.model_dump(include=_ERRORS))

    def record_accuracy(self, accuracy: Accuracy, when: str = "") -> None:
        row = self.row
        row.error, row.worst_error = accuracy.error, accuracy.worst_error
        row.precision_bits = accuracy.precision_bits
        if accuracy.fault:
            self.reject("wrong", when + accuracy.fault)

    def record_timing(self, timing: Timing) -> None:
        assert self.timer
        row, time_s = self.row, median_estimate(timing.samples_s)
        row.time_s, row.time_low_s, row.time_high_s = time_s.value, time_s.low, time_s.high
        row.samples_s, row.timer = timing.samples_s, self.timer.kind
        row.stop, row.settled, row.drift = timing.stop, timing.settled, timing.drift
        if not row.settled:
            change = f": it drifted by {formatting.percent(row.drift)}" if row.drift else ""
            row.warnings.append(f"the time had not settled{change}")

    def record_conditions(self, telemetry: Telemetry) -> None:
        row = self.row
        row.measured, row.telemetry = datetime.now().astimezone(), telemetry
        if telemetry.is_shared and self.ok:
            row.warnings.append("another process was on the GPU while this row was timed")


E = TypeVar("E", bound=MeasuredCall)


@dataclass
class Measurement(Generic[E]):
    """Several ways of computing one operation, which are checked and timed side by side."""

    operation: Operation
    entries: list[E]
    clock: Clock
    call_limit_s: float = CALL_LIMIT_S
    barrier: Callable[[], None] | None = None
    shared_device: Device | None = None
    """This is set if another worker of ours takes turns on the device."""

    @property
    def passing(self) -> list[E]:
        return [entry for entry in self.entries if entry.ok]

    def blame(self, entry: E) -> None:
        """Hold the entry responsible if the worker crashes or hangs from here on."""
        mark(entry.index, allow_s=10 * (entry.call_s or self.call_limit_s))

    @contextmanager
    def turn_of(self, entry: E) -> Iterator[None]:
        """Let an exception cost only the entry's row, provided that the device still works."""
        self.blame(entry)
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # noqa: BLE001 - a kernel may raise anything.
            self.operation.backend.synchronize()
            entry.row = row_after(entry.case, error, **entry.row.model_dump(include=_ERRORS))
        mark()

    def check(self, when: str = "") -> None:
        """Verify a call of each entry, on values that neither earlier nor timed calls get."""
        operation, results = self.operation, {}
        operation.change()
        pristine = fingerprint(*operation.operands)
        for entry in self.passing:
            with self.turn_of(entry):
                entry.poison()
                operation.backend.synchronize()
                started_s = self.clock.now_s()
                results[entry] = entry.result_of(entry.call())
                launch_s = self.clock.now_s() - started_s
                operation.backend.synchronize()
                total_s = self.clock.now_s() - started_s
                # A launch that returned at once compiled nothing, so the rest was the kernel.
                entry.call_s = total_s if launch_s < total_s / 50 else None
            if fingerprint(*operation.operands) != pristine:
                entry.reject("wrong", "it changed its inputs")
                operation.fill()
        verdicts = self._verify([(entry, results[entry]) for entry in self.passing])
        for entry, accuracy in verdicts:
            entry.record_accuracy(accuracy, when)
        operation.change([(results[entry], accuracy) for entry, accuracy in verdicts if entry.ok])

    def time(self, policy: Policy, meter: Meter, *others: Timer) -> dict[Timer, Timing]:
        """Sample the entries' timers and `others` in turns, recheck, and fill in the rows."""
        entries = self.passing
        owners: dict[Timer, int | None] = {e.timer: e.index for e in entries if e.timer}
        owners |= {e.second_timer: e.index for e in entries if e.second_timer}
        owners |= dict.fromkeys(others)
        timers, sharing = list(owners), Sharing(self.operation.backend.id, self.clock)

        def on_turn(turn: int) -> None:
            sharing.look_if_due()
            mark(owners[timers[turn]], allow_s=10 * timers[turn].count * timers[turn].call_s)

        pristine = fingerprint(*self.operation.operands)
        self._wait_at_barrier()
        with meter.watch() as watch:
            if self.shared_device:
                names = {entry.timer: entry.case.kernel for entry in entries}
                kernels = [names.get(timer) for timer in timers]
                timed = offer_turns(timers, kernels, policy, on_turn, self.shared_device)
            else:
                timed = take_turns(timers, policy, self.clock, on_turn)
        mark()
        sharing.look(closely=bool(watch.telemetry.other_processes))
        watch.telemetry.taken_share = sharing.taken_share
        timings = dict(zip(timers, timed, strict=True))
        if fingerprint(*self.operation.operands) != pristine:
            if len(entries) > 1:
                # With no culprit marked, the runner tries the kernels apart.
                raise RuntimeError("a kernel changed the inputs during timing")
            entries[0].reject("wrong", "it changed its inputs during timing")
        for entry, accuracy in self.recheck(self.passing).items():
            entry.record_accuracy(accuracy, when="right at first, but after timing ")
        for entry in self.passing:
            if sharing.is_shared:
                entry.reject("skipped", SHARED_OUT)
            elif entry.timer:
                entry.record_timing(timings[entry.timer])
            entry.record_conditions(watch.telemetry)
        return timings

    def recheck(self, entries: Sequence[E]) -> dict[E, Accuracy]:
        """Verify the first and last result of each entry's timer, and return the faults."""
        results = [
            (entry, entry.result_of(returned))
            for entry in entries
            if entry.timer
            for returned in entry.timer.results[:1] + entry.timer.results[1:][-1:]
        ]
        return {e: accuracy for e, accuracy in reversed(self._verify(results)) if not accuracy.ok}

    def meter_energy(self, entry: E, meter: Meter) -> None:
        assert entry.timer
        self._wait_at_barrier()
        self.blame(entry)
        row, sharing = entry.row, Sharing(self.operation.backend.id, self.clock)
        meter.measure(row, entry.timer.load)
        if row.energy:
            sharing.look(closely=bool(row.energy.telemetry.other_processes))
            row.energy.telemetry.taken_share = sharing.taken_share
        if sharing.is_shared:
            row.drop_energy(SHARED)
        for accuracy in self.recheck([entry]).values():
            entry.record_accuracy(accuracy, when="right at first, but under sustained load ")

    def _verify(self, results: list[tuple[E, Any]]) -> list[tuple[E, Accuracy]]:
        mark()
        verdicts = self.operation.verify([result for _, result in results])
        return [(entry, verdict) for (entry, _), verdict in zip(results, verdicts, strict=True)]

    def _wait_at_barrier(self) -> None:
        if self.barrier:
            mark(allow_s=_BARRIER_S)
            self.barrier()
