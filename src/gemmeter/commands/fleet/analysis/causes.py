"""Why a device is slow: what it reports, and what its sensors read that its peers' did not."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

from gemmeter import formatting
from gemmeter.commands.fleet.analysis.summary import Reading, Summary, Work, known_median
from gemmeter.stats.assessment import Cause

HOTTER_BY_C = 10
LOWER_BY = 0.03
# A device is doubted if it is this much hotter than the coolest tenth of its group.
SUSPECT_HEAT_C = 15


class Peers:
    """Some devices' median sensor readings and commonest software, to hold another against."""

    def __init__(self, devices: Sequence[Summary]) -> None:
        versions = Counter(device.versions for device in devices)
        self.versions = max(versions, key=versions.__getitem__, default=())
        self._limits_w = Counter(device.limit_w for device in devices if device.limit_w)
        works = {work for device in devices for work in device.readings}
        self._usual = {
            work: _usual([device.readings[work] for device in devices if work in device.readings])
            for work in works
        }

    def heaviest_first(self, device: Summary) -> list[Work]:
        """Order the device's kinds of work by the power that the peers draw in them."""
        return sorted(
            device.readings,
            key=lambda work: (self._usual.get(work, Reading()).power_w or 0, work.sustained, work),
            reverse=True,
        )

    def lower_limit(self, device: Summary) -> str | None:
        """Describe the device's power limit if it is below the commonest among the peers."""
        devices, usual_w = max(((n, w) for w, n in self._limits_w.items()), default=(0, 0))
        if not device.limit_w or device.limit_w >= usual_w:
            return None
        others = f"{devices:,} like it {'has' if devices == 1 else 'have'} {usual_w} W"
        return f"its power limit is {device.limit_w} W, where {others}"

    def lag(self, device: Summary, shortfalls: dict[Work, float]) -> str | None:
        """Describe a device's worst shortfall with its readings. Only sustained ones show heat."""
        if not shortfalls:
            return None
        work = max(shortfalls, key=lambda each: (each.sustained, shortfalls[each]))
        behind = f"it is {formatting.percent(shortfalls[work])} behind its peers in {work}"
        readings = self._side_by_side(device, work) if work in device.readings else []
        return ", at ".join(filter(None, (behind, ", ".join(readings))))

    def diagnose(self, device: Summary, worst_first: Iterable[Work]) -> tuple[Cause, str]:
        """Give the likely cause and its evidence, from the first kind of work that shows any."""
        sensed = [work for work in worst_first if work in device.readings]
        if device.symptoms:
            reported = "; ".join(symptom.evidence for symptom in device.symptoms)
            beside_peers = self._side_by_side(device, sensed[0]) if sensed else []
            return device.symptoms[0].cause, "; ".join(
                filter(None, [reported, ", ".join(beside_peers)])
            )
        if limit := self.lower_limit(device):
            return "power-capped", limit
        for work in sensed:
            if work in self._usual and (found := self._from_sensors(device, work)):
                return found
        if changes := version_changes(self.versions, device.versions):
            return "other software", f"unlike most of its peers: {', '.join(changes)}"
        if not device.readings:
            return "unknown", "its run has no telemetry"
        return "unknown", "its telemetry shows nothing unusual"

    def _from_sensors(self, device: Summary, work: Work) -> tuple[Cause, str] | None:
        own, usual = device.readings[work], self._usual[work]
        if own.other_processes > usual.other_processes:
            others = formatting.count(own.other_processes, "other program")
            return "shared", f"{others} used the GPU"

        reasons = set(own.throttle_reasons) - set(usual.throttle_reasons)
        low_clock = _lower(own.clock_mhz, usual.clock_mhz)
        hotter = (own.temperature_c or 0) >= (usual.temperature_c or float("inf")) + HOTTER_BY_C
        capped_early = "power cap" in own.throttle_reasons and _lower(own.power_w, usual.power_w)
        cause: Cause
        # A hot chip leaks more, and so reaches the power cap at a lower clock.
        if hotter and (low_clock or own.clock_mhz is None):
            cause = "hot"
        elif "power cap" in reasons or capped_early:
            cause = "power-capped"
        elif low_clock or reasons:
            cause = "low clock"
        else:
            return None
        evidence = self._side_by_side(device, work)
        if own.throttle_reasons:
            evidence.append(f"throttled by {formatting.listing(own.throttle_reasons)}")
        return cause, ", ".join(evidence)

    def _side_by_side(self, device: Summary, work: Work) -> list[str]:
        own, usual = device.readings[work], self._usual.get(work, Reading())
        pairs = (
            (own.temperature_c, usual.temperature_c, "°C"),
            (own.clock_mhz, usual.clock_mhz, "MHz"),
            (own.power_w, usual.power_w, "W"),
        )
        return [f"{a:.0f} {unit} (peers {b:.0f})" for a, b, unit in pairs if a and b]


def find_suspects(devices: Sequence[Summary]) -> list[bool]:
    """Mark the devices that something other than their speed gives a reason to doubt.

    Heat is no verdict by itself: two healthy H100s at one speed have been 20 °C apart.
    """
    coolest: dict[Work, float] = {}
    for work in {work for device in devices for work in device.readings}:
        readings = (device.readings.get(work, Reading()) for device in devices)
        if known := sorted(filter(None, (reading.temperature_c for reading in readings))):
            coolest[work] = known[len(known) // 10]
    highest_w = max(device.limit_w or 0 for device in devices)
    return [
        bool(device.symptoms)
        or device.is_shared
        or (device.limit_w or 0) < highest_w
        or any(
            reading.temperature_c and reading.temperature_c >= coolest[work] + SUSPECT_HEAT_C
            for work, reading in device.readings.items()
        )
        for device in devices
    ]


def version_changes(
    before: Iterable[tuple[str, str | None]], after: Iterable[tuple[str, str | None]]
) -> list[str]:
    old = dict(before)
    return [
        f"{name} {version}, not {old[name]}"
        for name, version in after
        if version and old.get(name) not in (None, version)
    ]


def _lower(own: float | None, usual: float | None) -> bool:
    return own is not None and usual is not None and own < usual * (1 - LOWER_BY)


def _usual(readings: list[Reading]) -> Reading:
    counts = Counter(reason for reading in readings for reason in reading.throttle_reasons)
    return Reading(
        clock_mhz=known_median(reading.clock_mhz for reading in readings),
        temperature_c=known_median(reading.temperature_c for reading in readings),
        power_w=known_median(reading.power_w for reading in readings),
        throttle_reasons=tuple(reason for reason, n in counts.items() if 2 * n > len(readings)),
        other_processes=int(median(reading.other_processes for reading in readings)),
    )
