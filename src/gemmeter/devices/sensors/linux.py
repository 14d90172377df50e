"""Linux's thermal zones, CPU clocks and throttle counters, which several sensors share."""

import os
import time
from functools import partial
from pathlib import Path

import psutil

from gemmeter.devices.cpu import allowed_cpus
from gemmeter.devices.readings import Unreadable, host_path, or_none, read_number, text_or_none
from gemmeter.devices.scheduling import program_running_s

# Other programs count once they take this share of all the CPU time that is used, and of one core.
NEIGHBOURS_SHARE = 0.15


def by_label(pattern: str, label_file: str) -> list[tuple[str, Path]]:
    """List the folders under /sys/class that match, each with its lower-case label.

    Their numbers differ between boards and boots, so only the label identifies one.
    """
    folders = sorted(host_path("sys/class").glob(pattern))
    return [((text_or_none(folder / label_file) or "").lower(), folder) for folder in folders]


class ThermalZones:
    """Reads the first named zone that answers. The zone of a block that is off does not."""

    def __init__(self, *names: str) -> None:
        zones = by_label("thermal/thermal_zone*", "type")
        self._names = names
        self._files = [zone / "temp" for name in names for label, zone in zones if label == name]

    def temperature_c(self) -> float:
        reason = f"no thermal zone is named {' or '.join(self._names)}"
        for path in self._files:
            try:
                degrees = read_number(path) / 1e3
            except Unreadable as error:
                reason = str(error)
                continue
            if degrees > -256:  # What a zone reads while it is off.
                return degrees
            reason = f"{path.parent} is off"
        raise Unreadable(reason)


def cpu_clock_mhz() -> float:
    """Read the clock of the first core that this process may use."""
    path = host_path(f"sys/devices/system/cpu/cpu{min(allowed_cpus())}/cpufreq/scaling_cur_freq")
    return read_number(path) / 1e3


class EventCounters:
    """Counters that the kernel raises each time it cuts the clocks, by reason."""

    def __init__(self, files: dict[str, Path]) -> None:
        self.files = files
        self._counts = self._read()

    def risen(self) -> list[str]:
        before, self._counts = self._counts, self._read()
        return [why for why, count in self._counts.items() if count > before.get(why, count)]

    def _read(self) -> dict[str, int]:
        counts = {why: or_none(partial(read_number, path)) for why, path in self.files.items()}
        return {why: count for why, count in counts.items() if count is not None}


class Neighbours:
    """Watches for other programs on any of the host's cores, which all count towards its watts."""

    def __init__(self, telling_share: float = NEIGHBOURS_SHARE) -> None:
        self._telling_share = telling_share
        self._children = psutil.Process().children(recursive=True)
        self._start_s = time.perf_counter()
        self._host_s, self._own_s = _host_running_s(), program_running_s(self._children)

    def have_worked(self) -> bool:
        """Say whether they have done a telling share of the work since the watch began."""
        all_s = _host_running_s() - self._host_s
        others_s = all_s - (program_running_s(self._children) - self._own_s)
        return others_s > self._telling_share * max(all_s, time.perf_counter() - self._start_s)


def _host_running_s() -> float:
    """Add up the user, nice and system time of every core. It is 0 if that is hidden."""
    ticks = (text_or_none(host_path("proc/stat")) or "").split()[1:4]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
