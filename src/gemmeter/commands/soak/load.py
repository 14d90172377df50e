"""In the worker: hold one product for a long time, in constant memory, and recheck its result."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from torch import Tensor

from gemmeter.commands.soak.log import SoakLog
from gemmeter.devices.clock import Clock
from gemmeter.kernels import registry
from gemmeter.kernels.interface import Kernel
from gemmeter.kernels.user.arrays import as_tensor
from gemmeter.measure import tuning
from gemmeter.measure.energy import BURST_S, LoadLoop, Meter
from gemmeter.measure.fingerprint import VerdictCache
from gemmeter.measure.operation import Gemm
from gemmeter.measure.sharing import Sharing
from gemmeter.measure.user_formula import formula_for
from gemmeter.measure.worker import mark
from gemmeter.records.environment import Device
from gemmeter.records.plan import Plan
from gemmeter.records.result import Result
from gemmeter.records.soak import Soak

VERIFYING_SHARE = 0.05
# The load stops for a few milliseconds at each look for other programs.
LOOK_PAUSE_S = 2.0


def hold(
    row: Result, plan: Plan, device: Device, soak: Soak, kernel: Kernel | None, clock: Clock
) -> Iterator[Soak]:
    """Yield the record each time that it gains a point, until its time is up or it has a fault."""
    assert row.time_s
    kernel = kernel or registry.find(row.kernel, device.id)
    formula = formula_for(row.case, device, [kernel])
    gemm = Gemm(row.case, device, plan.inputs, plan.seed, "warm", clock, formula=formula)
    _, product = tuning.prepare(kernel, gemm)
    out = gemm.output()
    product(gemm.a, gemm.b, out)
    timer = gemm.timer(product, out, row.time_s, as_graph=row.timer == "graph")
    checker = _Checker(gemm, soak, clock)
    timer.load(1)
    checker.check(timer.results[0])
    with closing(Meter(device, clock)) as meter:
        log, sharing = SoakLog(soak, meter), Sharing(device.id, clock, LOOK_PAUSE_S)
        loop = LoadLoop(timer.load, row.time_s, clock)
        with log.poller.running(with_energy=meter.why_no_watts is None):
            while not soak.fault and log.elapsed_s < soak.planned_s:
                mark(allow_s=10 * row.time_s)
                # A kernel that has stopped writing must not pass on its last result.
                if isinstance(timer.results[0], Tensor):
                    gemm.reset(timer.results[0])
                gemm.backend.synchronize()
                (start_s, _), *_, (end_s, products) = loop.run_for(BURST_S)
                checker.check(timer.results[0])
                sharing.look_if_due()
                soak.taken_share = sharing.taken_share
                if log.add_burst(round(products), end_s - start_s, row.flops):
                    yield soak
    yield soak


@dataclass
class _Checker:
    """Checks the result of every burst, and spends a bounded share of the time on references."""

    gemm: Gemm
    soak: Soak
    clock: Clock

    def __post_init__(self) -> None:
        # A checksum after every burst would be a noticeable part of the load.
        self._known = VerdictCache(keep_copy=True)
        self._next_reference_s = 0.0

    def check(self, returned: object) -> None:
        c = as_tensor(returned, self.gemm.problem, self.gemm.device.id)
        soak, start_s = self.soak, self.clock.now_s()
        if self._known.find(c):
            soak.checks += 1
        elif start_s >= self._next_reference_s:
            mark()
            soak.checks += 1
            [accuracy] = self.gemm.judge([c])
            if accuracy.fault:
                soak.fault = f"wrong result: {accuracy.fault}"
                return
            if soak.checks > 1:
                # A kernel that sums in a new order each time would be all checks and no load.
                soak.changed_checks += 1
                self._next_reference_s = start_s + (self.clock.now_s() - start_s) / VERIFYING_SHARE
            self._known.add(c, accuracy)
