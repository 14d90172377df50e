"""What the sensors read while a kernel ran."""

from typing import Literal

from gemmeter.records.base import Estimate, Record

Scope = Literal["gpu", "module", "package"]

COVERS: dict[Scope, str] = {
    "gpu": "the GPU's board, memory included",
    "module": "the whole module: GPU, CPU and memory",
    "package": "the CPU packages, without their memory",
}

SHARED_FROM = 0.03
"""A GPU is shared if other programs take more than this share of its time."""


class Telemetry(Record):
    clock_mhz: float | None = None
    """The median of the readings."""
    temperature_c: float | None = None
    """The highest of the readings."""
    throttle_reasons: list[str] | None = None
    """Each reason that was seen at least once."""
    other_processes: int | None = None
    """How many other programs were on the GPU."""
    taken_share: float | None = None
    """The share of the GPU's time that other programs took, where that was measured."""
    missing: dict[str, str] = {}
    """For a null reading of the sensor, why it was not read."""

    @property
    def is_shared(self) -> bool:
        """Tell whether another program was at work on the GPU or, if that is unknown, on it."""
        if self.taken_share is None:
            return bool(self.other_processes)
        return self.taken_share > SHARED_FROM


class Energy(Record):
    """A sustained window under load. Intervals leave out the sensor's own calibration error."""

    energy_j: Estimate
    """The energy of one product, idle power included."""
    power_w: Estimate
    gflop_per_j: Estimate
    sustained_tflops: Estimate
    idle_power_w: float | None = None
    idle_power_low_w: float | None = None
    idle_power_high_w: float | None = None
    scope: Scope
    source: str
    method: Literal["counter", "integrated power"] = "counter"
    integrated_power_w: float | None = None
    """The mean of the power readings, where they serve to check an energy counter."""
    window_s: float | None = None
    telemetry: Telemetry = Telemetry()
