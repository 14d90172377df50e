"""The one energy meter: telemetry beside timed samples, and joules under a sustained load."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import hypot, log
from typing import NamedTuple

from gemmeter.devices.clock import Clock
from gemmeter.devices.readings import Unreadable, or_none
from gemmeter.devices.sensors.linux import Neighbours
from gemmeter.devices.sensors.registry import find_sensor
from gemmeter.measure.sensing import PAUSE_S, SensorPoller, SensorReadings
from gemmeter.records.base import Estimate
from gemmeter.records.energy import Energy, Telemetry
from gemmeter.records.environment import Device
from gemmeter.records.result import Result
from gemmeter.stats.joules import REPEAT_UNCERTAINTY, Spans, inverse, mean_power_w, rates, scaled

Load = Callable[[int], int]
"""Runs about that many products back to back, waits for them, and returns how many it ran."""

# Long enough that the pause between two bursts is lost in them, short enough to end on time.
BURST_S = 0.1
FEWEST_PRODUCTS = 3
# NVML's power readings are rated to 5%, so a smaller gap from the counter means nothing.
AGREEMENT = 0.10
BUSY_SHARE = 0.10
# A Jetson's GPU draws far more than one of its cores, so other programs may use half of one.
MODULE_NEIGHBOURS_SHARE = 0.5
# NVML's load reading describes up to a second, and so may still show our own last kernel.
BUSY_MEMORY_S = 1.0
# Over a shorter time, a peak would be mostly the sensor's noise and the timing of its steps.
PEAK_OVER_S = 0.5
# Watts that were not read for longer than this cannot be filled in under a load that changes.
LONGEST_SILENCE_S = 2.0
SHARED = "another process was at work on the GPU, and its watts cannot be told from the load's"
CROWDED = "other programs were at work on the CPU, and their watts would be counted too"


@dataclass
class Watch:
    telemetry: Telemetry = field(default_factory=Telemetry)
    """This is filled in when the watched block ends."""


class Idle(NamedTuple):
    power_w: Estimate | None
    disturbance: str | None = None
    """This is set if another program was seen at work, whose watts the sensor would count."""


class Consumption(NamedTuple):
    """What one piece of work used from its start to its end."""

    energy_j: float
    peak_power_w: float
    doubt: float
    """The share by which either may be off, however well it repeats."""
    warnings: list[str]


class LoadLoop:
    """Keeps a load going in bursts, and notes how many products were done by when."""

    def __init__(self, load: Load, time_s: float, clock: Clock) -> None:
        self._load = load
        self._clock = clock
        self.time_s = time_s
        """The time that one product took in the latest burst."""

    def run_for(self, duration_s: float) -> list[tuple[float, float]]:
        """Run one burst or more. Return (seconds, products done) at the start and after each."""
        done = [(self._clock.now_s(), 0.0)]
        end_s = done[0][0] + duration_s
        while True:
            start_s, before = done[-1]
            count = self._load(max(1, round(min(BURST_S, end_s - start_s) / self.time_s)))
            now_s = self._clock.now_s()
            done.append((now_s, before + count))
            self.time_s = (now_s - start_s) / count
            if now_s + self.time_s / 2 >= end_s:
                return done


class Meter:
    """Measures the power and energy of one device, in the process that runs its kernels."""

    def __init__(self, device: Device, clock: Clock | None = None, partners: int = 0) -> None:
        """`partners` counts gemmeter's other processes on the GPU, which wait their turn."""
        self.clock = clock or Clock()
        self.sensor, self.why_no_watts = find_sensor(device)
        self.sensor.own_processes += partners
        self.on_gpu = device.is_gpu

    def close(self) -> None:
        self.sensor.close()

    @contextmanager
    def watch(self) -> Iterator[Watch]:
        """Read clock, temperature and throttle reasons while the block runs."""
        watch, poller = Watch(), SensorPoller(self.sensor, self.clock)
        with poller.running(with_energy=False):
            yield watch
        watch.telemetry = poller.take().telemetry()

    def watch_neighbours(self) -> Callable[[], bool]:
        """Return a function that says whether other programs have since shared a metered CPU."""
        if not self.on_gpu:
            return Neighbours().have_worked
        if self.sensor.scope == "module":
            return Neighbours(MODULE_NEIGHBOURS_SHARE).have_worked
        return lambda: False

    @cached_property
    def idle(self) -> Idle:
        """The idle power is read once, on first use, when nothing of ours may be running."""
        self.clock.sleep(self.sensor.lag_s)
        poller, is_crowded = SensorPoller(self.sensor, self.clock), self.watch_neighbours()
        with poller.running(with_energy=True):
            self.clock.sleep(self.sensor.window_s / 2)
        readings = poller.take()
        spans = readings.best_spans()
        self.sensor.unmoved_w = readings.only_w()
        if is_crowded():
            return Idle(None, CROWDED)
        if self._is_busy_at_rest():
            return Idle(None, SHARED)
        return Idle(mean_power_w(spans, self._uncertainty(spans)) if spans else None)

    def measure(self, result: Result, load: Load) -> None:
        """Fill a timed row's energy, or say why it has none. With no sensor it costs nothing."""
        try:
            energy = self._sustain(result, load)
        except Unreadable as error:
            result.drop_energy(str(error))
            return
        result.energy = energy
        result.power_w, result.energy_j = energy.power_w.value, energy.energy_j.value
        for name in ("power_w", "energy_j"):
            result.missing.pop(name, None)
        if energy.idle_power_w is None:
            result.missing["idle_power_w"] = (
                self.idle.disturbance or f"{energy.source} gave no watts while idle"
            )
        result.warnings += _warnings(energy.power_w.value, energy.integrated_power_w)

    def record(self, work: Callable[[], None]) -> tuple[SensorReadings, float, float]:
        """Read the sensor from rest, through the work, to rest. Return its start and end too."""
        margin_s = 3 * max(self.sensor.step_s, PAUSE_S)
        poller = SensorPoller(self.sensor, self.clock)
        with poller.running(with_energy=True, finds_steps=False):
            self.clock.sleep(margin_s)
            start_s = self.clock.now_s()
            work()
            end_s = self.clock.now_s()
            if self.why_no_watts is None:
                self.clock.sleep(self.sensor.lag_s + margin_s)
        return poller.take(), start_s, end_s

    def consumption(self, readings: SensorReadings, start_s: float, end_s: float) -> Consumption:
        """Total what `record` read. `idle` must have been read before the work."""
        if self.why_no_watts is not None:
            raise Unreadable(self.why_no_watts)
        if self.idle.disturbance:
            raise Unreadable(self.idle.disturbance)
        self._require_own_work()
        # A sensor that lags shows all of the energy, but late. So the total runs on until it has
        # caught up, less what idling costs meanwhile.
        lag_s, idle_w = self.sensor.lag_s, self.idle.power_w
        integrated = readings.integrated()
        integrated = integrated.where(integrated.end_s - integrated.start_s <= LONGEST_SILENCE_S)
        sources = [s for s in (readings.counted(), integrated) if s.covers(start_s, end_s + lag_s)]
        if not sources or idle_w is None:
            raise Unreadable(readings.why_no_energy())
        totals_j = []
        for spans in sources:
            before_j, after_j = spans.used_by_j([start_s, end_s + lag_s]).tolist()
            totals_j.append(after_j - before_j - idle_w.value * lag_s)
        if min(totals_j) <= 0:
            raise Unreadable(f"{self.sensor.source} fell far below its own reading at idle")
        energy_j, check_j = totals_j[0], totals_j[-1]
        doubt = hypot(
            self._uncertainty(sources[0]), (idle_w.high - idle_w.value) * lag_s / energy_j
        )
        if _disagree(energy_j, check_j):
            doubt = max(doubt, abs(log(check_j / energy_j)))
        mean_w, check_w = (total_j / (end_s - start_s) for total_j in (energy_j, check_j))
        self.sensor.require_possible(mean_w)
        # The power readings need no timing of steps, so they show a peak better than the counter.
        peak_w = max(sources[0 if _disagree(energy_j, check_j) else -1].peak_w(PEAK_OVER_S), mean_w)
        return Consumption(energy_j, peak_w, doubt, _warnings(mean_w, check_w))

    def _sustain(self, result: Result, load: Load) -> Energy:
        if self.why_no_watts is not None:
            raise Unreadable(self.why_no_watts)
        if not result.time_s:
            raise Unreadable("the row has no time")
        if self.idle.disturbance and self._is_busy_at_rest():
            raise Unreadable(SHARED)
        idle_w = self.idle.power_w
        window_s = max(self.sensor.window_s, FEWEST_PRODUCTS * result.time_s)
        poller, is_crowded = SensorPoller(self.sensor, self.clock), self.watch_neighbours()
        with poller.running(with_energy=True):
            done = LoadLoop(load, result.time_s, self.clock).run_for(self.sensor.lag_s + window_s)
        if is_crowded():
            raise Unreadable(CROWDED)
        self._require_own_work()
        energy = self._energy(poller.take(), done, result.flops)
        if idle_w is not None:
            energy.idle_power_w = idle_w.value
            energy.idle_power_low_w, energy.idle_power_high_w = idle_w.low, idle_w.high
        return energy

    def _energy(
        self, readings: SensorReadings, done: list[tuple[float, float]], flops: int
    ) -> Energy:
        start_s, end_s = done[0][0] + self.sensor.lag_s, done[-1][0]
        counted = readings.counted().between(start_s, end_s)
        integrated = readings.integrated().between(start_s, end_s)
        # A source that fell silent for most of the window does not describe it.
        is_counted, is_integrated = (
            spans.are_usable and spans.duration_s >= (end_s - start_s) / 2
            for spans in (counted, integrated)
        )
        if not is_counted and not is_integrated:
            raise Unreadable(readings.why_no_energy())
        spans = counted if is_counted else integrated
        check_w = integrated.mean_w if is_counted and is_integrated else None
        uncertainty = self._uncertainty(spans)
        if check_w is not None and _disagree(spans.mean_w, check_w):
            uncertainty = abs(log(check_w / spans.mean_w))  # Either may be right: cover both.
        found = rates(spans, done, uncertainty, self.sensor.cycle_s)
        return Energy(
            energy_j=found.energy_j,
            power_w=found.power_w,
            gflop_per_j=scaled(inverse(found.energy_j), flops / 1e9),
            sustained_tflops=scaled(found.products_per_s, flops / 1e12),
            scope=self.sensor.scope,
            source=self.sensor.source,
            method="counter" if is_counted else "integrated power",
            integrated_power_w=check_w,
            window_s=spans.duration_s,
            telemetry=readings.telemetry(since_s=start_s),
        )

    def _is_busy_at_rest(self) -> bool:
        """Tell whether the GPU is at work while nothing of ours is."""
        # A reading can be as old as it is long.
        for wait_s in (0, BUSY_MEMORY_S, BUSY_MEMORY_S):
            self.clock.sleep(wait_s)
            if (or_none(partial(self.sensor.read, "busy_share")) or 0) <= BUSY_SHARE:
                return False
        return True

    def _require_own_work(self) -> None:
        """Once a load has ended, look for a process that has begun to work since `idle`."""
        if self.sees_other_work():
            raise Unreadable(SHARED)

    def sees_other_work(self) -> bool:
        """Tell whether another process is at work on the GPU. Ours must be at rest."""
        return bool(or_none(self.sensor.other_processes)) and self._is_busy_at_rest()

    def _uncertainty(self, spans: Spans) -> float:
        return hypot(REPEAT_UNCERTAINTY, self.sensor.resolution_w / 2 / spans.mean_w)


def _warnings(power_w: float, check_w: float | None) -> list[str]:
    if check_w is None or not _disagree(power_w, check_w):
        return []
    return [
        f"the energy counter gives {power_w:.1f} W and the power readings {check_w:.1f} W,"
        " so the intervals cover both"
    ]


def _disagree(counted_w: float, integrated_w: float) -> bool:
    return abs(integrated_w / counted_w - 1) > AGREEMENT
