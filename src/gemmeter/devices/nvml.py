"""Read-only access to NVIDIA's management library. Every failure is an `Unreadable`."""

import math
from functools import cache, partial
from typing import Any

import pynvml

from gemmeter.devices.readings import Unreadable, or_none
from gemmeter.records.environment import PcieLink

# Some drivers report success, and answer with 0 or with this in place of a figure that they lack.
_NOT_AVAILABLE = 2**32 - 1


def _call(function: str, *arguments: Any) -> Any:
    try:
        return getattr(pynvml, f"nvml{function}")(*arguments)
    except pynvml.NVMLError as error:
        raise Unreadable(f"NVML's {function} says: {error}") from error
    except UnicodeDecodeError as error:  # Driver 555 under WSL2 does this with a GPU's name.
        raise Unreadable(f"NVML's {function} gives bytes that are not text") from error


@cache
def start() -> None:
    _call("Init")


def driver_version() -> str:
    start()
    return str(_call("SystemGetDriverVersion"))


def gpu_names() -> list[str]:
    """Name every GPU that the driver sees, whatever CUDA_VISIBLE_DEVICES says."""
    start()
    handles = (_call("DeviceGetHandleByIndex", index) for index in range(_call("DeviceGetCount")))
    names = (or_none(partial(_call, "DeviceGetName", handle)) for handle in handles)
    return [name or "NVIDIA GPU" for name in names]


def mig_slices() -> dict[str, list[str]]:
    """Map each GPU's index to the UUIDs of its MIG slices. It is empty if no GPU has any."""
    start()
    slices = {}
    for index in range(_call("DeviceGetCount")):
        gpu = _call("DeviceGetHandleByIndex", index)
        places = range(or_none(partial(_call, "DeviceGetMaxMigDeviceCount", gpu)) or 0)
        handles = (
            or_none(partial(_call, "DeviceGetMigDeviceHandleByIndex", gpu, p)) for p in places
        )
        slices[str(index)] = [str(_call("DeviceGetUUID", each)) for each in handles if each]
    return slices if any(slices.values()) else {}


class NvmlGpu:
    """A CUDA device's GPU, found by UUID since NVML's indices need not be CUDA's."""

    def __init__(self, uuid: str | None) -> None:
        start()
        if uuid is None:
            raise Unreadable("CUDA gives no UUID to find this GPU by")
        bare = uuid.removeprefix("GPU-").removeprefix("MIG-")
        try:
            self._handle = _call("DeviceGetHandleByUUID", f"GPU-{bare}")
            mig_mode = or_none(lambda: self.get("MigMode")[0])
            self.is_mig = bool(mig_mode == pynvml.NVML_DEVICE_MIG_ENABLE)
        except Unreadable as not_a_whole_gpu:
            mig_slice = or_none(lambda: _call("DeviceGetHandleByUUID", f"MIG-{bare}"))
            if mig_slice is None:
                raise not_a_whole_gpu
            self._handle = _call("DeviceGetDeviceHandleFromMigDeviceHandle", mig_slice)
            self.is_mig = True
        self.uuid = f"GPU-{bare}"

    def get(self, what: str, *arguments: Any) -> Any:
        """Call nvmlDeviceGet`what` on this GPU."""
        return _call(f"DeviceGet{what}", self._handle, *arguments)

    def max_clock_mhz(self) -> float:
        return self._amount("MaxClockInfo", pynvml.NVML_CLOCK_SM)

    def max_memory_clock_mhz(self) -> float:
        return self._amount("MaxClockInfo", pynvml.NVML_CLOCK_MEM)

    def memory_bus_bits(self) -> int:
        return int(self._amount("MemoryBusWidth"))

    def pcie_link(self) -> PcieLink:
        return PcieLink(
            generation=int(self._amount("MaxPcieLinkGeneration")),
            lanes=int(self._amount("CurrPcieLinkWidth")),
            most_lanes=int(self._amount("MaxPcieLinkWidth")),
        )

    def power_limit_w(self) -> float:
        return self._amount("PowerManagementLimit") / 1e3

    def effective_power_limit_w(self) -> float:
        """Give the limit that holds the card, which its host's BMC may have set below its own."""
        enforced_w = or_none(lambda: self._amount("EnforcedPowerLimit") / 1e3)
        return min(self.power_limit_w(), enforced_w or math.inf)

    def default_power_limit_w(self) -> float:
        return self._amount("PowerManagementDefaultLimit") / 1e3

    def power_limit_range_w(self) -> tuple[float, float]:
        low_mw, high_mw = self.get("PowerManagementLimitConstraints")
        if not low_mw <= high_mw < _NOT_AVAILABLE or not high_mw:
            raise Unreadable("NVML gives no range of power limits")
        return low_mw / 1e3, high_mw / 1e3

    def highest_power_limit_w(self) -> float | None:
        """Give the highest of the limits that can be read. Laptops answer for only some."""
        limits_w = (
            or_none(self.power_limit_w),
            or_none(lambda: self._amount("EnforcedPowerLimit") / 1e3),
            or_none(lambda: self.power_limit_range_w()[1]),
        )
        return max(filter(None, limits_w), default=None)

    def _amount(self, what: str, *arguments: Any) -> float:
        amount = self.get(what, *arguments)
        if not 0 < amount < _NOT_AVAILABLE:
            raise Unreadable(f"NVML's DeviceGet{what} gives {amount}, which stands for no answer")
        return float(amount)
