"""One load held for a long time. The run's only row is its kernel, timed as a burst beforehand."""

from gemmeter.records.base import Estimate, Record
from gemmeter.records.energy import Scope, Telemetry


class SoakPoint(Record):
    """Means over the stretch since the point before."""

    time_s: float
    """From the start of the load to the end of the stretch."""
    tflops: float
    power_w: float | None = None
    clock_mhz: float | None = None
    temperature_c: float | None = None
    """The highest reading in the stretch."""
    throttle_reasons: list[str] = []


class Throttling(Record):
    began_s: float
    share: float
    """Of all the readings, how many showed this reason."""


class Soak(Record):
    planned_s: float
    points: list[SoakPoint] = []
    """There are at most 360 points, however long the soak."""
    products: int = 0
    checks: int = 0
    changed_checks: int = 0
    """Results that differed from the one before in some bit, and were still within the bound."""
    fault: str | None = None
    """The wrong result, crash or hang that ended the soak."""

    throttling: dict[str, Throttling] = {}
    """For each reason that the sensor gave, when and how often it was seen."""
    other_processes: int | None = None
    taken_share: float | None = None
    """The share of the GPU's time that other programs took, where that was measured."""
    crowded: bool = False
    """Whether other programs did over 15% of the work on the CPU, or shared the GPU."""
    idle_power_w: float | None = None
    scope: Scope | None = None
    source: str | None = None
    missing: dict[str, str] = {}
    """For each reading that the sensor never gave, why."""

    burst_tflops: float | None = None
    settled_tflops: Estimate | None = None
    """Over the last quarter of the soak, as are the next two."""
    settled_power_w: float | None = None
    settled_clock_mhz: float | None = None
    settled: bool | None = None
    """Whether speed and temperature had stopped changing. Null if the soak was too short to say."""
    slowed_from_s: float | None = None
    """When the rate fell 3% below the burst rate for good, whatever the sensors gave as reasons."""

    @property
    def telemetry(self) -> Telemetry:
        """The conditions of the settled rate."""
        degrees = filter(None, (point.temperature_c for point in self.points))
        return Telemetry(
            clock_mhz=self.settled_clock_mhz,
            temperature_c=max(degrees, default=None),
            throttle_reasons=None
            if "throttle_reasons" in self.missing
            else sorted(self.throttling),
            other_processes=self.other_processes,
            taken_share=self.taken_share,
        )

    @property
    def is_shared(self) -> bool:
        return self.crowded or self.telemetry.is_shared
