"""The worker's side of the runner: it measures the kernels of one problem."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from gemmeter.devices.backend import backend_of
from gemmeter.devices.scheduling import Usage, watch_other_programs
from gemmeter.kernels import registry
from gemmeter.kernels.interface import Kernel, Product
from gemmeter.kernels.user.arrays import as_tensor
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.measure import tuning
from gemmeter.measure.changing import ChangingGemm
from gemmeter.measure.crowding import Crowded, ThreadChoice, waiting_shares
from gemmeter.measure.energy import CROWDED, Meter
from gemmeter.measure.fingerprint import fingerprint
from gemmeter.measure.inputs import poison
from gemmeter.measure.job import Job, Uncapturable
from gemmeter.measure.measurement import MeasuredCall, Measurement
from gemmeter.measure.operation import Gemm
from gemmeter.measure.partners import agree_on_rough_times
from gemmeter.measure.sampling import Policy, Timing, policy_for
from gemmeter.measure.skip_rules import admit, memory_groups
from gemmeter.measure.time_estimate import TimeEstimator
from gemmeter.measure.timers import CaptureFailed, Timer, WallTimer
from gemmeter.measure.user_formula import formula_for
from gemmeter.measure.verify import Accuracy
from gemmeter.measure.worker import mark
from gemmeter.records.environment import Device
from gemmeter.records.plan import BASELINES, NAIVE, VENDOR, Case, is_user_kernel
from gemmeter.records.result import CROWDED_OUT, PYTORCH_ALONE, Result
from gemmeter.stats.intervals import paired_speedup
from gemmeter.stats.peaks import rate_row

_SINGLE_LAUNCH_S, _SINGLE_LAUNCH_RATIO = 0.5, 4
"""A call this long, and this many times the fastest kernel's, is timed only once."""
_NAIVE_SINGLE_LAUNCH_S = 0.2
"""The naive kernel is there for scale, and would take most of a sweep."""
_CPU_BASELINE_CAP_S = 0.06
_WARMUP_CAPS = 5
"""A time that keeps falling may take this many time caps to settle."""
_REMEMBERED_GAIN = 3
_SHORT_CALL_S = 2e-3
"""Timed alone, a shorter call on a CPU may seem several times slower than it is in a batch."""
_SHORT_BATCH_RATIO = 4
"""A batch with this many times too few calls mostly times the cost of starting one."""


def measure(job: Job) -> Iterator[list[Result] | Uncapturable]:
    """Yield a row for each case. A baseline's may come more than once, and the first counts."""
    backend_of(job.device.id).claim(job.device)
    session = _session_of(job)
    kernels, refused = admit(job, session.estimator)
    yield refused
    unmetered = set(job.plan.energy_cases)
    for group in memory_groups(kernels, job):
        yield from _measure_uncrowded(job, session, group, unmetered)
        unmetered -= group.keys()


def _measure_uncrowded(
    job: Job, session: "Session", kernels: dict[Case, Kernel], energy_cases: set[Case]
) -> Iterator[list[Result] | Uncapturable]:
    """Measure until an attempt is undisturbed. On a GPU, the first one stands."""
    session.choice.begin_problem(job.threads)
    earlier = _Attempts()
    while True:
        with suppress(Crowded, _ShortBatch), session.choice.applied() as threads:
            if job.device.threads:
                job = replace(job, device=job.device.model_copy(update={"threads": threads}))
            yield from _ProductMeasurement(job, session, kernels, earlier).run(energy_cases)
            return
        earlier.count += 1
        job = replace(job, rendezvous=None)  # The others have gone on.


class _ShortBatch(Exception):
    """A stall made a call seem slow when its batch was sized, so it must be measured again."""


@dataclass
class _Attempts:
    """What the discarded attempts at a problem hand on to the next one."""

    count: int = 0
    errors: dict[Case, Accuracy] = field(default_factory=dict)
    """The errors on the inputs of the plan's seed, which are those that other runs report."""


class Session:
    """What the worker keeps for one device from problem to problem of a run."""

    def __init__(self, job: Job) -> None:
        self.meter = Meter(job.device, job.clock, partners=int(job.has_partner))
        self.estimator = TimeEstimator(job.device.id)
        self.choice = ThreadChoice(job.device.threads or 1)
        self.call_times_s: dict[tuple[Case, int], float] = {}
        """By case and threads, the time of a call whose batch proved too short."""
        self._warmed: set[str] = set()

    def policy(self, job: Job, kernels: set[str]) -> Policy:
        """Decide how to sample these kernels. Only the first use in a run has a full warm-up."""
        policy, cap_s = policy_for(job.device), job.plan.time_cap_s
        if not backend_of(job.device.id).has_governor():
            # Built-in kernels need only a discrete GPU's clock to rise, so they share one warm-up.
            kernels = {name if is_user_kernel(name) else VENDOR for name in kernels}
        if kernels <= self._warmed:
            policy = replace(policy, least_warmup_s=0)
        self._warmed |= kernels
        if job.is_cpu_baseline:
            cap_s = cap_s or _CPU_BASELINE_CAP_S
            return replace(policy, cap_s=cap_s, warmup_cap_s=cap_s)
        if cap_s:
            return replace(policy, cap_s=cap_s, warmup_cap_s=_WARMUP_CAPS * cap_s)
        return policy


_sessions: dict[tuple[str, str], Session] = {}


def _session_of(job: Job) -> Session:
    for ended in [key for key in _sessions if key[0] != job.session]:
        _sessions.pop(ended).meter.close()
    key = (job.session, job.device.id)
    if key not in _sessions:
        _sessions[key] = Session(job)
    return _sessions[key]


@dataclass(eq=False)
class _KernelCall(MeasuredCall):
    kernel: Kernel
    gemm: Gemm
    product: Product = field(init=False)
    usages: list[Usage] = field(init=False, default_factory=list)
    """On a CPU, how the time of its samples was spent."""

    def result_of(self, returned: Any) -> Any:
        return as_tensor(returned, self.case, self.case.device)

    def poison(self) -> None:
        self.gemm.reset(self.out)


class _ProductMeasurement(Measurement[_KernelCall]):
    operation: Gemm

    def __init__(
        self, job: Job, session: Session, kernels: dict[Case, Kernel], earlier: _Attempts
    ) -> None:
        self.job, self.session, self.earlier, plan = job, session, earlier, job.plan
        # Each attempt has its own inputs, since a kernel may remember those of the last.
        # The step is even, since an odd seed gives a KernelBench task inputs of another kind.
        seed = plan.seed + 2 * earlier.count
        # The device under test computes the reference, for CPU rows beside a GPU's too.
        settings = seed, plan.cache, job.clock, plan.device
        formula = formula_for(job.problem, job.device, kernels.values())
        # Our own kernels remember nothing, and a sweep has no time to change their operands.
        changes = formula.presets_output or any(isinstance(k, UserKernel) for k in kernels.values())
        gemm = (ChangingGemm if changes else Gemm)(
            job.problem, job.device, "normal", *settings, formula
        )
        entries = [_KernelCall(plan.cases.index(c), c, kernels[c], gemm) for c in kernels]
        shared = job.device if job.has_partner else None
        super().__init__(gemm, entries, job.clock, plan.call_limit_s, job.rendezvous, shared)

    def run(self, energy_cases: set[Case]) -> Iterator[list[Result] | Uncapturable]:
        self._prepare_and_check()
        yield [entry.row for entry in self.entries if not entry.ok]
        self.entries = self.passing
        if not self.job.device.is_gpu:
            self._recall_earlier_attempts()

        self.operation.backend.release_cached()
        fastest_s = min((entry.call_s or 0 for entry in self.entries), default=0)
        rough_s = {entry.case.kernel: entry.call_s or 0 for entry in self.entries}
        if self.job.has_partner and not self.job.device.is_gpu:
            rough_s = agree_on_rough_times(rough_s)
        for entry in self.entries:
            assert entry.call_s
            long_s = _NAIVE_SINGLE_LAUNCH_S if entry.case.kernel == NAIVE else _SINGLE_LAUNCH_S
            if entry.call_s > max(long_s, _SINGLE_LAUNCH_RATIO * fastest_s):
                _record_single_launch(entry.row, entry.call_s)
                continue
            entry.call_s = rough_s[entry.case.kernel]
            try:
                self._give_timer(entry)
            except CaptureFailed:
                yield Uncapturable(entry.case.kernel)
                return
        if self.entries:
            self._time_and_rate()

        finished: list[Result] = []
        meter = self.session.meter
        for entry in self.entries:
            if entry.ok and entry.case in energy_cases:
                yield finished
                finished = []
                is_crowded = self.session.choice.threads < self.session.choice.most
                if why := meter.why_no_watts or (CROWDED if is_crowded else None):
                    entry.row.drop_energy(why)
                else:
                    entry.timer = entry.timer or self._make_timer(entry, as_graph=False)
                    self.meter_energy(entry, meter)
                    _drop_remembered_energy(entry)
            finished.append(entry.row)
        yield finished

    def recheck(self, entries: Sequence[_KernelCall]) -> dict[_KernelCall, Accuracy]:
        """Where operands change, run each timer once more on new ones, and verify that."""
        gemm = self.operation
        if not isinstance(gemm, ChangingGemm):
            return super().recheck(entries)
        gemm.renew()
        owners = {entry.timer: entry for entry in entries if entry.timer}
        for timer, entry in owners.items():
            self.blame(entry)
            if fault := gemm.rerun(timer):
                # The results before it can no longer be verified on these operands.
                return {entry: fault} | self.recheck([e for e in entries if e is not entry])
        mark()
        verdicts = gemm.judge_batches(list(owners))
        return {owners[timer]: accuracy for timer, accuracy in verdicts if not accuracy.ok}

    def _prepare_and_check(self) -> None:
        gemm = self.operation
        for entry in self.entries:
            with self.turn_of(entry):
                entry.row.call, entry.product = tuning.prepare(entry.kernel, gemm)
                entry.out = gemm.output()
                entry.call = gemm.bind(entry.product, entry.out)
        # Zeros or ones would let a wrong kernel through, so every kernel faces normal inputs too.
        self.check()
        if self.job.plan.inputs != gemm.kind:
            gemm.kind = self.job.plan.inputs
            gemm.fill()
            self.check()
        for entry in self.passing:
            with self.turn_of(entry):
                if not entry.call_s:
                    once = WallTimer([entry.call], 1, 0.0, gemm.device.id, clock=self.clock)
                    entry.call_s, entry.usages = once.sample(), once.usages
                if not gemm.device.is_gpu and entry.call_s < _SHORT_CALL_S:
                    self._try_batch(entry)

    def _try_batch(self, entry: _KernelCall) -> None:
        """Correct the rough time of a short call, by which its batches are sized."""
        gemm = self.operation
        pristine = fingerprint(*gemm.operands)
        timer = self._make_timer(entry, as_graph=False)
        entry.call_s = min(timer.call_s, timer.sample())
        gemm.forget_copies()
        if fingerprint(*gemm.operands) != pristine:
            entry.reject("wrong", "it changed its inputs during timing")
            gemm.fill()

    def _recall_earlier_attempts(self) -> None:
        session = self.session
        for entry in self.entries:
            row = entry.row
            accuracy = Accuracy(None, row.error, row.worst_error)
            entry.record_accuracy(self.earlier.errors.setdefault(entry.case, accuracy))
            if known_s := session.call_times_s.get((entry.case, session.choice.threads)):
                entry.call_s = min(entry.call_s or known_s, known_s)

    def _make_timer(self, entry: _KernelCall, as_graph: bool) -> Timer:
        assert entry.call_s
        return self.operation.timer(entry.product, entry.out, entry.call_s, as_graph)

    def _give_timer(self, entry: _KernelCall) -> None:
        self.blame(entry)
        name = entry.case.kernel
        # Other libraries allocate and launch in ways that a capture by PyTorch does not follow.
        is_foreign = isinstance(entry.kernel, UserKernel) and entry.kernel.arrays != "torch"
        as_graph = not is_foreign and self.job.uncapturable.isdisjoint((name, VENDOR))
        timer = entry.timer = self._make_timer(entry, as_graph)
        # Work launched on a stream of the user's own choosing silently stays out of the graph.
        if timer.kind == "graph" and name not in registry.ladder_of(entry.case.device):
            for c in timer.results:
                poison(c)
            timer.load(1)
            if self.recheck([entry]):
                raise CaptureFailed

    def _time_and_rate(self) -> None:
        job, problem = self.job, self.operation.problem
        # A kernel that cannot be captured is compared with baselines that are timed as it is.
        if any(entry.timer and entry.timer.kind == "stream" for entry in self.entries):
            for entry in self.entries:
                if entry.timer and entry.case.kernel in BASELINES:
                    entry.second_timer = self._make_timer(entry, as_graph=False)
        policy = self.session.policy(job, {entry.case.kernel for entry in self.entries})
        is_accounted = any(entry.usages for entry in self.entries)
        other_programs = watch_other_programs() if is_accounted else None
        timings = self.time(policy, self.session.meter)
        if other_programs:
            self._allow_for_crowding(other_programs())
        if not job.device.is_gpu:
            self._refuse_short_batches()
        transfer_s = self.operation.backend.transfer_s(problem.operand_bytes, problem.result_bytes)
        for entry in self.passing:
            assert entry.row.time_s
            self.session.estimator.note(entry.case.kernel, problem, entry.row.time_s)
            entry.row.transfer_s = transfer_s
            _explain(entry.row)
            fault = rate_row(entry.row, job.device, entry.kernel.arithmetic(problem, job.device))
            if fault and isinstance(entry.kernel, UserKernel):
                fault = _rate_on_other_units(entry.row, job.device)
            if fault:
                entry.reject("wrong", fault)
        self._record_ratios(timings)

    def _allow_for_crowding(self, others_cores: float) -> None:
        choice = self.session.choice
        usages = {
            entry: entry.timer.usages[-len(entry.row.samples_s) :] if entry.timer else entry.usages
            for entry in self.passing
        }
        for entry in choice.untimeable(usages, others_cores):
            entry.reject("skipped", CROWDED_OUT)
        for entry in self.passing:
            row = entry.row
            row.threads = choice.threads
            row.queued_share, row.excluded_share = waiting_shares(usages[entry], choice.threads)
            if choice.threads < choice.most:
                row.warnings.append(
                    f"the CPU was busy, so it had {choice.threads} of the {choice.most} threads"
                )

    def _refuse_short_batches(self) -> None:
        size, session = WallTimer.batch_size, self.session
        short = {
            (entry.case, session.choice.threads): time_s
            for entry in self.passing
            if entry.timer
            and (time_s := entry.row.time_s)
            and size(time_s) >= _SHORT_BATCH_RATIO * size(entry.timer.call_s)
        }
        session.call_times_s |= short
        if short:
            raise _ShortBatch

    def _record_ratios(self, timings: dict[Timer, Timing]) -> None:
        timed = {entry.case.kernel: entry for entry in self.passing}
        for name in BASELINES:
            for entry in timed.values():
                row, baseline = entry.row, timed.get(name)
                if baseline is None:
                    row.missing[f"vs_{name}"] = f"{name} was not timed on this problem"
                    continue
                own_s, baseline_s = row.samples_s, baseline.row.samples_s
                if row.timer == "stream" and baseline.second_timer:
                    baseline_s = timings[baseline.second_timer].samples_s
                if 1 in (len(own_s), len(baseline_s)):
                    # A single launch belongs to no round, and supports no interval.
                    own_s, baseline_s = [median(own_s)], [median(baseline_s)]
                setattr(row, f"vs_{name}", paired_speedup(own_s, baseline_s))


def _rate_on_other_units(row: Result, device: Device) -> str | None:
    """Rate a row that outran its type's peak, as emulation may. Return a fault if no unit could."""
    peaks = device.peak_tflops
    fastest = max(peaks, key=peaks.__getitem__)
    fault = rate_row(row, device, (fastest, 1))
    row.peak_share = None
    row.missing["peak_share"] = f"it is above the {row.dtype} peak, so its arithmetic is another"
    # A reference may have structure, such as a diagonal matrix, that spares most of the work.
    is_bounded = "int8" in peaks and not (row.fused and row.fused.reference)
    return fault if is_bounded else None


def _drop_remembered_energy(entry: _KernelCall) -> None:
    """Sustained load cannot pause to change the operands, so a kernel may skip its work there."""
    row = entry.row
    if not (isinstance(entry.kernel, UserKernel) and row.energy and row.tflops):
        return
    if row.energy.sustained_tflops.value > _REMEMBERED_GAIN * row.tflops:
        row.drop_energy(
            "it is far faster on operands that it has seen, so their joules would mislead"
        )


def _record_single_launch(row: Result, call_s: float) -> None:
    row.time_s, row.samples_s = call_s, [call_s]
    row.timer, row.stop = "single launch", "time cap"
    row.missing |= dict.fromkeys(
        ("time_low_s", "time_high_s", "settled", "drift"),
        "too slow beside the other kernels to launch again",
    )


def _explain(row: Result) -> None:
    """Give the reasons for a timed row's nulls, and warn if its time includes launch cost."""
    if row.transfer_s is None:
        row.missing["transfer_s"] = "the operands are in the CPU's memory already"
    if row.queued_share is None:
        why = "only Linux tells it, and only of a CPU row"
        row.missing |= dict.fromkeys(("threads", "queued_share", "excluded_share"), why)
    if row.error == 0:
        row.missing["precision_bits"] = "the result is exact"
    row.missing |= dict.fromkeys(("power_w", "energy_j"), "no energy window planned for this row")
    if row.call == PYTORCH_ALONE:
        row.warnings.append(f"this is {PYTORCH_ALONE}")
    if row.timer == "stream":
        row.warnings.append(
            "it cannot be captured in a CUDA graph, so its time includes launch cost,"
            " and its ratios are to kernels timed in the same way"
        )
