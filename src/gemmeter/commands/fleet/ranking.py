"""The verdict on a fleet: what `gemmeter fleet rank --json` prints."""

from typing import Literal

from pydantic import computed_field

from gemmeter.commands.fleet.folder import State
from gemmeter.records.base import Estimate, Record
from gemmeter.records.errors import Exit
from gemmeter.records.shown import Shown
from gemmeter.stats.assessment import Cause

MIN_EFFECT = 0.05

DeviceVerdict = Literal[
    "ok", "borderline", "slow", "unhealthy", "wrong", "failed", "unfinished", "unranked"
]
OUTLIER_VERDICTS: tuple[DeviceVerdict, ...] = ("wrong", "slow", "unhealthy", "failed", "unfinished")


class RankedDevice(Record):
    host: str
    cluster: str | None = None
    gpu_index: int | None = None
    uuid: str | None = None
    pci_id: str | None = None
    file: str | None = None
    group: str
    verdict: DeviceVerdict
    """An `unhealthy` device reports a fault, though it was not found slow. A `borderline` one is
    behind by enough to matter, but by no more than chance explains."""
    relative_speed: float | None = None
    """Its speed over the whole plan, divided by that of its group's typical device."""
    slower_by: float | None = None
    """For a slow device, the share that it lacks in `slow_in`: of its group's typical speed or, if
    it is no slower than that, of a healthy card's."""
    slow_in: str | None = None
    cause: Cause | None = None
    evidence: str | None = None
    clock_mhz: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    lacks_sustained: bool = False
    """Whether its plan has sustained rows, and none could be measured."""
    shared: bool = False
    """Whether another program was on the GPU while it was measured."""

    @property
    def name(self) -> str:
        return self.host if self.gpu_index is None else f"{self.host} GPU {self.gpu_index}"


class Group(Record):
    """Devices that should be equally fast."""

    name: str
    device_name: str
    power_limit_w: float | None = None
    setup: str | None = None
    on_gpu: bool = True
    devices: int
    typical_tflops: dict[str, float] = {}
    """For each kind of work, the typical healthy device's speed in its fastest row."""
    typical_kernels: dict[str, str] = {}
    """The kernel of each of those rows."""
    not_measured: list[str] = []
    """The planned kinds of work for which no device has a speed."""
    spread: float | None = None
    """The healthy devices' standard deviation, as a share of their speed."""
    threshold: float | None = None
    """A device that is slower than the typical one by more than this share is named."""
    only_against_peers: bool = False
    """Whether most of its devices could not be held to any standard but each other's speed."""
    far_ahead: int = 0
    """Where the median device is too slow to be healthy, how many faster ones set the standard."""


class SetupComparison(Record):
    """One set-up against another, paired device by device."""

    device_name: str
    base: str
    setup: str
    work: str
    devices: int
    speed_ratio: float
    interval: Estimate
    verdict: Literal["faster", "slower", "tie", "unclear"]
    changes: list[str]
    """The versions that differ between the two."""


class MissingNode(Record):
    """A node whose job did not bring a whole result."""

    host: str
    cluster: str | None = None
    setup: str | None = None
    state: State
    detail: str | None = None


class Ranking(Shown, Record):
    groups: list[Group]
    devices: list[RankedDevice]
    """Outliers come first, then the others from slowest to fastest."""
    setups: list[SetupComparison] = []
    missing: list[MissingNode] = []
    unreadable: list[str] = []
    """For each file that would not open, a message that names it."""
    superseded: int = 0
    """How many runs were replaced by a later one of the same device."""
    min_effect: float

    @property
    def outliers(self) -> list[RankedDevice]:
        return [device for device in self.devices if device.verdict in OUTLIER_VERDICTS]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def retest(self) -> list[str]:
        """List the nodes that have an outlier or no complete result."""
        nodes = self.retest_by_cluster.values()
        return list(dict.fromkeys(name for names in nodes for name in names))

    @property
    def retest_by_cluster(self) -> dict[str | None, list[str]]:
        hosts: dict[str | None, dict[str, None]] = {}
        suspects: list[RankedDevice | MissingNode] = [*self.outliers, *self.missing]
        for suspect in suspects:
            hosts.setdefault(suspect.cluster, {})[suspect.host] = None
        return {cluster: list(names) for cluster, names in hosts.items()}

    @property
    def exit_status(self) -> Exit:
        if self.outliers or self.missing or self.unreadable:
            return Exit.BAD_VERDICT
        unranked = any(device.verdict == "unranked" for device in self.devices)
        return Exit.CANNOT_TELL if unranked or not self.devices else Exit.FINE
