"""A soak's bursts and sensor readings, folded into a bounded number of points."""

from collections import Counter
from dataclasses import dataclass, field
from math import floor
from typing import TypeVar

from gemmeter.measure.energy import CROWDED, SHARED, Meter
from gemmeter.measure.sensing import STATE, SensorPoller, SensorReadings
from gemmeter.records.energy import SHARED_FROM
from gemmeter.records.soak import Soak, SoakPoint, Throttling

Number = TypeVar("Number", bound=float)

MOST_POINTS = 360
SHORTEST_STRETCH_S = 1.0
"""A GPU at its power limit swings once a second, which shorter points would show as unrest."""
LONGEST_UNFOLDED_S = 2.0
"""Raw readings are folded into sums at least this often."""


@dataclass
class _Stretch:
    flops: float = 0
    busy_s: float = 0
    energy_j: float = 0
    metered_s: float = 0
    clock_sum_mhz: float = 0
    clock_readings: int = 0
    temperature_c: float | None = None
    reasons: set[str] = field(default_factory=set)

    def point(self, time_s: float) -> SoakPoint:
        return SoakPoint(
            time_s=time_s,
            tflops=self.flops / self.busy_s / 1e12,
            power_w=self.energy_j / self.metered_s if self.metered_s else None,
            clock_mhz=self.clock_sum_mhz / self.clock_readings if self.clock_readings else None,
            temperature_c=self.temperature_c,
            throttle_reasons=sorted(self.reasons),
        )


class SoakLog:
    def __init__(self, soak: Soak, meter: Meter) -> None:
        self._soak, self._meter = soak, meter
        self.poller = SensorPoller(meter.sensor, meter.clock)
        self._never_read = {"power_w", "other_processes", *STATE}
        self._throttled: Counter[str] = Counter()
        self._throttle_readings = 0
        if meter.why_no_watts is None:
            idle_w = meter.idle.power_w
            soak.idle_power_w = idle_w.value if idle_w else None
            soak.scope, soak.source = meter.sensor.scope, meter.sensor.source
        points = min(max(floor(soak.planned_s / SHORTEST_STRETCH_S), 2), MOST_POINTS)
        self._stretch_s = soak.planned_s / points
        self._stretch, self._stretches_done = _Stretch(), 0
        self._is_crowded = meter.watch_neighbours()
        self._start_s = meter.clock.now_s()
        self.elapsed_s = self._folded_s = 0.0
        self._metered: tuple[SensorReadings, float] | None = None
        """The last fold's readings, and how far their energy has been counted."""

    def add_burst(self, products: int, busy_s: float, flops_each: int) -> bool:
        """Count a burst, and return whether it completed a point."""
        soak = self._soak
        soak.products += products
        self._stretch.flops += products * flops_each
        self._stretch.busy_s += busy_s
        self.elapsed_s = self._meter.clock.now_s() - self._start_s
        is_over = bool(soak.fault) or self.elapsed_s >= soak.planned_s
        stretches = floor(self.elapsed_s / self._stretch_s)
        is_point = is_over or stretches > self._stretches_done
        if is_point or self.elapsed_s - self._folded_s >= LONGEST_UNFOLDED_S:
            self.poller.read("other_processes")
            self._fold(self.poller.take())
        if is_point:
            soak.points.append(self._stretch.point(self.elapsed_s))
            self._stretch, self._stretches_done = _Stretch(), stretches
        return is_point

    def _fold(self, readings: SensorReadings) -> None:
        soak, stretch, self._folded_s = self._soak, self._stretch, self.elapsed_s
        if self._metered:
            readings.carry_on(*self._metered)
        spans = readings.best_spans(since_s=self._start_s + self._meter.sensor.lag_s)
        self._metered = (readings, float(spans.end_s[-1])) if spans else None
        is_shared = (soak.taken_share or 0) > SHARED_FROM
        is_crowded = self._is_crowded() or is_shared
        if spans and not is_crowded:
            stretch.energy_j += spans.total_j
            stretch.metered_s += spans.duration_s
            self._never_read.discard("power_w")
        clocks_mhz = readings.values("clock_mhz")
        stretch.clock_sum_mhz += sum(clocks_mhz)
        stretch.clock_readings += len(clocks_mhz)
        stretch.temperature_c = _highest(stretch.temperature_c, readings.values("temperature_c"))
        soak.other_processes = _highest(soak.other_processes, readings.values("other_processes"))
        # Work on a Jetson's CPU adds to the watts, but takes no time from its GPU.
        soak.crowded = is_shared if self._meter.on_gpu else is_crowded or is_shared

        for time_s, reasons in readings.series["throttle_reasons"]:
            self._throttle_readings += 1
            self._throttled.update(reasons)
            stretch.reasons.update(reasons)
            for reason in set(reasons) - soak.throttling.keys():
                soak.throttling[reason] = Throttling(began_s=time_s - self._start_s, share=0)
        for reason, throttling in soak.throttling.items():
            throttling.share = self._throttled[reason] / self._throttle_readings

        self._never_read -= {name for name in (*STATE, "other_processes") if readings.series[name]}
        soak.missing = {name: readings.why_none(name) for name in sorted(self._never_read)}
        if "power_w" in soak.missing:
            soak.missing["power_w"] = self._meter.why_no_watts or (
                SHARED if is_shared else CROWDED if is_crowded else readings.why_no_energy()
            )


def _highest(so_far: Number | None, values: list[Number]) -> Number | None:
    return max((value for value in (so_far, *values) if value is not None), default=None)
