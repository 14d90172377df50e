"""The verdict on each device of one group."""

from collections.abc import Callable, Collection, Sequence

from gemmeter import formatting
from gemmeter.commands.fleet.analysis.causes import Peers
from gemmeter.commands.fleet.analysis.outliers import is_long_enough, score
from gemmeter.commands.fleet.analysis.speeds import SpeedTests
from gemmeter.commands.fleet.analysis.summary import Reading, RowKey, Summary, Work
from gemmeter.commands.fleet.ranking import Group, RankedDevice


def judge(
    name: str, devices: Sequence[Summary], fleet_size: int, min_effect: float, trust_peers: bool
) -> tuple[Group, list[RankedDevice]]:
    scores = score(devices)
    tests = SpeedTests(devices, scores, fleet_size, min_effect)
    own_verdicts = _OwnVerdicts(devices, min_effect, trust_peers)
    group = _group(name, devices)
    group.only_against_peers = own_verdicts.lack_standard and len(devices) > 1
    tests.describe(group)

    everyone = Peers(devices)
    heaviest = [everyone.heaviest_first(device) for device in devices]
    ranked = [
        _described(device, name, device.readings[works[0]] if works else Reading())
        for device, works in zip(devices, heaviest, strict=True)
    ]
    for position, entry in enumerate(ranked):
        tests.judge(entry, position)

    cleared = [
        device
        for device, entry in zip(devices, ranked, strict=True)
        if entry.verdict != "slow" and not device.symptoms
    ]
    peers = Peers(cleared)
    measurable = _measurable(devices, scores.by_work)
    all_shared = all(device.is_shared for device in cleared)
    for position, (entry, device) in enumerate(zip(ranked, devices, strict=True)):
        parts = tests.deviations(position)
        # A run that does not record its card's default limit is held to its peers' limit.
        is_capped = peers.lower_limit(device) is not None
        if entry.verdict == "slow" or device.symptoms or is_capped:
            # Sustained readings go first: a burst is too short for the sensors to follow.
            telling = sorted(
                heaviest[position],
                key=lambda w: (parts.get(w, 0) > -tests.least / 2, not w.sustained),
            )
            entry.cause, entry.evidence = peers.diagnose(device, telling)
            entry.verdict = "slow" if entry.verdict == "slow" else "unhealthy"
        elif doubt := _why_not_judged(device, parts, measurable, scores.standard_rows):
            entry.verdict, entry.evidence = "unranked", doubt
        elif all_shared:
            entry.verdict, entry.evidence = "unranked", "other programs were on it and its peers"
        if entry.verdict != "slow" and not (all_shared and device.is_shared):
            trails = tests.trails(position, device.alone.lowest)
            own_verdicts.judge(entry, device, bool(parts), trails)
        # The allowance for chance grows with the fleet. It stops an alarm, but proves no health.
        if entry.verdict == "ok" and (
            lag := peers.lag(device, tests.shortfalls(position)) or own_verdicts.lag(device)
        ):
            entry.verdict, entry.evidence = "borderline", lag
        _judge_results(entry, device)
    return group, ranked


def _group(name: str, devices: Sequence[Summary]) -> Group:
    key = devices[0].key
    planned = {row_key.work for keys in {d.planned for d in devices} for row_key in keys}
    measured = {row_key.work for keys in {d.row_keys for d in devices} for row_key in keys}
    return Group(
        name=name,
        device_name=key.device_name,
        power_limit_w=key.power_limit_w,
        setup=key.setup,
        on_gpu=key.on_gpu,
        devices=len(devices),
        not_measured=[str(work) for work in sorted(planned - measured)],
    )


def _measurable(devices: Sequence[Summary], compared: Collection[Work]) -> set[Work]:
    """Find the kinds of work that a device of this group can be judged in, as some device shows."""
    one_of_each_plan = {device.row_keys: device for device in devices}.values()
    return set(compared) | {
        row_key.work
        for device in one_of_each_plan
        for row_key, tflops in device.speeds.items()
        if is_long_enough(row_key, tflops)
    }


def _why_not_judged(
    device: Summary, compared: Collection[Work], measurable: set[Work], standard: frozenset[RowKey]
) -> str | None:
    if not device.row_keys:
        return "other programs kept it busy" if device.is_shared else "it has no speeds"
    if not compared:
        return "no like device has the same rows"
    left_out = sorted(({key.work for key in device.planned} & measurable).difference(compared))
    if device.lacks_sustained and (device.has_power_sensor or any(w.sustained for w in left_out)):
        return "its sustained rows were not measured"
    if left_out:
        measured = {row_key.work for row_key in device.row_keys}
        if skipped := [str(work) for work in left_out if work not in measured]:
            return f"it has no speed for {formatting.listing(skipped)}"
        return f"no like device has its rows of {formatting.listing(map(str, left_out))}"
    if lacking := (device.planned & standard).difference(device.row_keys):
        return f"it has no speed in {formatting.count(len(lacking), 'row')} that its peers have"
    return None


class _OwnVerdicts:
    """Adds the verdict that each device gets by itself to what its peers show.

    Healthy peers are the closer standard, and their test allows for the fleet's size. Any others
    clear nobody.
    """

    def __init__(self, devices: Sequence[Summary], min_effect: float, trust_peers: bool) -> None:
        # A device with a symptom or a wrong result is named in any case, and sets no standard.
        others = [device for device in devices if not (device.symptoms or device.wrong)]

        def mostly(holds: Callable[[Summary], bool]) -> bool:
            return 2 * sum(map(holds, others)) >= len(others)

        self._min_effect = min_effect
        self._mostly_low = mostly(self._is_low)
        self._mostly_slow = mostly(lambda device: device.alone.verdict == "slow")
        # No standard exists for any CPU, so its peers are all that it can be asked to match.
        self._trusts_peers = trust_peers or not devices[0].key.on_gpu
        self.lack_standard = not (self._mostly_low or mostly(self._is_sound))

    def judge(self, entry: RankedDevice, device: Summary, has_peer: bool, trails: bool) -> None:
        alone, lowest = device.alone, device.alone.lowest
        # In a group that is only a little low, chance puts some devices past the line.
        may_be_slow = entry.verdict != "ok" or (self._mostly_low and self._mostly_slow)
        if may_be_slow and lowest and lowest.grade == "slow" and self._is_low(device):
            if entry.verdict != "unhealthy":
                entry.cause, entry.evidence = alone.cause, alone.evidence
            entry.verdict, entry.slower_by = "slow", 1 - lowest.share
            standard = "its peak" if lowest.basis == "peak" else "a healthy card"
            entry.slow_in = f"{lowest.work}, against {standard}"
        elif entry.verdict == "ok":
            if doubt := self._doubt(device, trails):
                entry.verdict, entry.evidence = "unranked", doubt
        elif entry.verdict == "unranked" and device.row_keys and not has_peer:
            if alone.verdict != "normal":
                entry.evidence = "; ".join(filter(None, (entry.evidence, alone.evidence)))
            elif device.lacks_sustained and device.has_power_sensor:
                entry.evidence = "its sustained rows were not measured"
            else:
                entry.verdict, entry.evidence = "ok", None

    def lag(self, device: Summary) -> str | None:
        """Describe a device's shortfall from its own standard, if it is enough to matter."""
        lowest = device.alone.lowest
        return f"it {lowest.shortfall}" if lowest and self._is_low(device) else None

    def _doubt(self, device: Summary, trails: bool) -> str | None:
        """Say why keeping up with its peers does not clear a device."""
        alone = device.alone
        if alone.lowest and self._is_low(device):
            if self._mostly_low:
                return f"it {alone.lowest.shortfall}, like its peers"
            if trails or alone.lowest.grade == "slow":
                return f"it {alone.lowest.shortfall}, though not clearly behind its peers"
        if self._mostly_low and (alone.least_share or 0) < 1 - self._min_effect / 2:
            return "its peers are slow for their model, and it is not clearly faster"
        if trails and device.key.on_gpu and not self._is_sound(device):
            return "it trails its peers, though not clearly by more than chance"
        if self.lack_standard and not (self._trusts_peers or self._is_sound(device)):
            why = alone.evidence or "gemmeter knows no healthy speed for its model at this limit"
            return f"it keeps up with its peers, but {why}"
        return alone.near_throttling

    def _is_low(self, device: Summary) -> bool:
        lowest = device.alone.lowest
        is_telling = lowest and (lowest.basis != "peak" or lowest.grade == "slow")
        return bool(lowest and is_telling and 1 - lowest.share >= self._min_effect)

    def _is_sound(self, device: Summary) -> bool:
        """Tell whether a device reaches a healthy one's speed, or misses it by very little.

        Its peak is no such standard: a card can lose a tenth, and still be near enough to that.
        """
        alone = device.alone
        if alone.lowest:
            return alone.lowest.basis != "peak" and not self._is_low(device)
        return alone.verdict == "normal" and alone.least_share is not None


def _judge_results(entry: RankedDevice, device: Summary) -> None:
    if device.wrong:
        entry.verdict, entry.cause, entry.evidence = "wrong", "wrong results", device.wrong
    elif entry.verdict in ("slow", "unhealthy"):
        return
    elif device.failed:
        entry.verdict, entry.evidence = "failed", device.failed
    elif not device.complete:
        entry.verdict, entry.evidence = "unfinished", "its run stopped before the plan's end"


def _described(device: Summary, group: str, shown: Reading) -> RankedDevice:
    return RankedDevice(
        host=device.host,
        cluster=device.cluster,
        gpu_index=device.gpu_index,
        uuid=device.uuid,
        pci_id=device.pci_id,
        file=device.file,
        group=group,
        verdict="unranked",
        clock_mhz=shown.clock_mhz,
        temperature_c=shown.temperature_c,
        power_w=shown.power_w,
        lacks_sustained=device.lacks_sustained,
        shared=device.is_shared,
    )
