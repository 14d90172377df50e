"""A fake NVML, patched over pynvml's read calls, with GPUs that live in virtual time."""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml
from fakes.virtual_time import VirtualClock

from gemmeter.devices import nvml
from gemmeter.records.environment import Device

STEP_S = 0.1


@dataclass
class FakeGpu(VirtualClock):
    """Its counter and power reading change only every 100 ms, as an H100's do."""

    uuid: str = "GPU-aaaa"
    idle_w: float = 100.0
    load_w: float = 600.0
    counter_gain: float = 1.0
    limit_w: float = 700.0
    bmc_limit_w: float = math.inf
    limit_range_w: tuple = (200, 700)
    temperature_c: int = 61
    throttle_bits: int = 0
    busy_percent: int = 0
    pids: list = field(default_factory=lambda: [4242])
    mig_slice: str | None = None
    has_instant_power: bool = True
    errors: dict = field(default_factory=dict)
    """NVML's error code, by the name of the call that fails with it."""
    limit_file: object = None

    def __post_init__(self):
        super().__init__()
        self.true_w = self.shown_w = self.idle_w
        self.true_j = self.shown_j = 5e6
        self._next_step_s = 0.037

    @property
    def device(self):
        return Device(id="cuda:0", name="Fake GPU", uuid=self.uuid, capability=(9, 0))

    def move_to(self, time_s):
        while self._next_step_s <= time_s:
            self._draw_until(self._next_step_s)
            self.shown_w, self.shown_j = self.true_w, self.true_j
            self._next_step_s += STEP_S
        self._draw_until(time_s)

    def _draw_until(self, time_s):
        self.true_j += self.true_w * (time_s - self.time_s)
        self.time_s = time_s

    def load(self, product_s):
        def run(count):
            self.true_w = self.load_w
            self.sleep(count * product_s)
            self.true_w = self.idle_w
            return count

        return run

    def swinging_load(self, product_s, phase_s=0.0):
        """As at a power cap: 780 W, but 513 W for 0.3 s of each second. The mean is 700 W."""

        def run(count):
            for _ in range(count):
                self.true_w = 700 - 560 / 3 if (self.time_s + phase_s) % 1 < 0.3 else 780
                self.sleep(product_s)
            self.true_w = self.idle_w
            return count

        return run

    def limit_mw(self):
        is_set = self.limit_file and self.limit_file.exists()
        return round(1e3 * float(self.limit_file.read_text() if is_set else self.limit_w))


def install(monkeypatch, *gpus):
    def by_uuid(uuid):
        for gpu in gpus:
            if uuid in (gpu.uuid, gpu.mig_slice):
                return gpu
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def instant(gpu, _):
        supported = gpu.has_instant_power and "PowerUsage" not in gpu.errors
        code = pynvml.NVML_SUCCESS if supported else pynvml.NVML_ERROR_NOT_SUPPORTED
        milliwatts = round(gpu.shown_w * 1e3) if supported else 0
        return [SimpleNamespace(nvmlReturn=code, value=SimpleNamespace(uiVal=milliwatts))]

    def patch(name, answer):
        def call(gpu, *arguments):
            if code := gpu.errors.get(name, gpu.errors.get("*")):
                raise pynvml.NVMLError(code)
            return answer(gpu, *arguments)

        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", call)

    monkeypatch.setattr(nvml, "start", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", by_uuid)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", gpus.__getitem__)
    for name, answer in {
        "DeviceHandleFromMigDeviceHandle": lambda gpu: gpu,
        "MigMode": lambda gpu: [int(gpu.mig_slice is not None)] * 2,
        "FieldValues": instant,
        "PowerUsage": lambda gpu: round(gpu.shown_w * 1e3),
        "TotalEnergyConsumption": lambda gpu: round(gpu.shown_j * gpu.counter_gain * 1e3),
        "ClockInfo": lambda gpu, _: 1440 if gpu.true_w > gpu.idle_w else 1980,
        "Temperature": lambda gpu, _: gpu.temperature_c,
        "CurrentClocksEventReasons": lambda gpu: gpu.throttle_bits,
        "ComputeRunningProcesses": lambda gpu: [SimpleNamespace(pid=pid) for pid in gpu.pids],
        "UtilizationRates": lambda gpu: SimpleNamespace(gpu=gpu.busy_percent),
        "CurrentClocksThrottleReasons": lambda gpu: gpu.throttle_bits,
        "PowerManagementLimit": FakeGpu.limit_mw,
        "PowerManagementDefaultLimit": lambda gpu: 700_000,
        "EnforcedPowerLimit": lambda gpu: min(gpu.limit_mw(), 1e3 * gpu.bmc_limit_w),
        "PowerManagementLimitConstraints": lambda gpu: [1e3 * watts for watts in gpu.limit_range_w],
    }.items():
        patch(name, answer)
    return gpus[0]
