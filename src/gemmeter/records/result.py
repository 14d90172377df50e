"""One measured row."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, NonNegativeFloat

from gemmeter.records.base import Estimate
from gemmeter.records.energy import Energy, Telemetry
from gemmeter.records.plan import Case

Status = Literal["ok", "wrong", "skipped", "failed"]
TimerKind = Literal["graph", "stream", "wall", "single launch"]

CROWDED_SHARE = 0.1
"""A row whose `queued_share` is above this was disturbed."""
OUT_OF_MEMORY = "the device ran out of memory"
"""This is `missing["time_s"]` in a row that failed for that reason."""
CROWDED_OUT = (
    "other programs were on the CPU, and a kernel that starts its own threads or processes can be"
    " timed only on an idle one"
)
"""This is the `reason` of a row that was skipped through no fault of its kernel."""
SHARED_OUT = (
    "another program was at work on the GPU, so no time would be true: stop it, or set"
    " GEMMETER_ALLOW_SHARED_GPU=1 to time beside it"
)
"""This is the `reason` of a row that was right, but could not be timed."""
KILLED = "its process was killed"
"""This is `missing["time_s"]` in a row whose process a user, or a lack of memory, ended."""
PYTORCH_ALONE = "PyTorch's call, as nvmath-python could not be loaded to try cuBLASLt's"


class Result(Case):
    model_config = ConfigDict(frozen=False)

    status: Status
    call: str = ""
    """For `vendor`, this names the library call that was the fastest, and so was measured."""
    reason: str | None = None
    """Why the status is not ok."""

    error: NonNegativeFloat | None = None
    """The norm of C - R over the norm of R, against the FP64 reference R."""
    worst_error: NonNegativeFloat | None = None
    """The largest |C - R| / (|A||B|) of any one entry."""
    precision_bits: float | None = None
    """The width of significand whose rounding alone would leave `error`."""

    measured: datetime | None = None
    """When its timing ended."""
    time_s: NonNegativeFloat | None = None
    """The median time of one product."""
    time_low_s: NonNegativeFloat | None = None
    time_high_s: NonNegativeFloat | None = None
    samples_s: list[NonNegativeFloat] = []
    timer: TimerKind | None = None
    turns: str = ""
    """In the two runs of `gemmeter ab`, rows whose samples were taken in turns share this text."""
    stop: Literal["tight", "time cap"] | None = None
    """What ended the sampling."""
    settled: bool | None = None
    """Whether the warm-up reached a steady time, and the samples kept to it."""
    drift: float | None = None
    """The change in time from the first third of the samples to the last, as a share. It is zero
    unless it stands out of the noise."""

    tflops: NonNegativeFloat | None = None
    bandwidth_gb_s: NonNegativeFloat | None = None
    peak_share: float | None = None
    bound: Literal["memory", "compute", "launch"] | None = None
    vs_vendor: Estimate | None = None
    """How many times faster than `vendor`, from paired samples."""
    vs_naive: Estimate | None = None
    transfer_s: NonNegativeFloat | None = None
    """Copying the operands to the device and the result back. Not part of `time_s`."""

    power_w: NonNegativeFloat | None = None
    energy_j: NonNegativeFloat | None = None
    energy: Energy | None = None
    telemetry: Telemetry | None = None
    """Read during the timed samples."""
    threads: int | None = None
    """The threads that a CPU row was given: fewer than the device's if the CPU was busy."""
    queued_share: float | None = None
    """Of a CPU row's time, the share for which its threads waited for a core."""
    excluded_share: float | None = None
    """The share of the wall clock's time that was spent waiting for a core, and was left out."""

    warnings: list[str] = []
    missing: dict[str, str] = {}
    """For a null field, why it was not measured."""

    def drop_energy(self, why: str) -> None:
        self.energy = self.power_w = self.energy_j = None
        self.missing |= dict.fromkeys(("power_w", "energy_j"), why)

    @property
    def case(self) -> Case:
        """The row's identity: what matches it to its plan, and to its twin in another run."""
        return Case(**{name: getattr(self, name) for name in Case.model_fields})
