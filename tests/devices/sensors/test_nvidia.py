import os
from types import SimpleNamespace

import pynvml
import pytest
from fakes.nvml import FakeGpu, install

from gemmeter.devices import nvml
from gemmeter.devices.nvml import NvmlGpu
from gemmeter.devices.readings import Unreadable
from gemmeter.devices.sensors.registry import find_sensor, spot_power
from gemmeter.records.environment import Device


def cuda_device(uuid):
    return Device(id="cuda:0", name="Fake GPU", uuid=uuid, capability=(9, 0))


@pytest.mark.parametrize("mask", ["1", "1,0", "GPU-bbbb"])
@pytest.mark.parametrize("uuid", ["GPU-bbbb", "bbbb"])
def test_the_gpu_is_found_by_uuid_and_not_by_its_cuda_index(monkeypatch, mask, uuid):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    install(monkeypatch, FakeGpu("GPU-aaaa", idle_w=50), FakeGpu("GPU-bbbb", idle_w=80))
    assert spot_power(cuda_device(uuid)).power_w == 80


def test_a_gpu_that_nvml_does_not_know_gets_no_other_s_watts(monkeypatch):
    install(monkeypatch, FakeGpu("GPU-aaaa"))
    found = spot_power(cuda_device("GPU-cccc"))
    assert found.power_w is None
    assert "Not Found" in found.reason


@pytest.mark.parametrize("uuid", ["slice", "MIG-slice", "GPU-aaaa"])
def test_a_mig_slice_is_not_given_the_board_s_energy(monkeypatch, uuid):
    install(monkeypatch, FakeGpu("GPU-aaaa", mig_slice="MIG-slice"))
    sensor, reason = find_sensor(cuda_device(uuid))
    assert "MIG slice" in reason
    assert sensor.temperature_c() == 61


def test_denied_queries_give_their_reason(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(errors={"*": pynvml.NVML_ERROR_NO_PERMISSION}))
    assert "Insufficient Permissions" in spot_power(gpu.device).reason


def test_an_averaged_power_reading_gets_a_second_more_to_catch_up(monkeypatch):
    instant, averaged = FakeGpu("GPU-a"), FakeGpu("GPU-b", has_instant_power=False)
    install(monkeypatch, instant, averaged)
    slow, _ = find_sensor(averaged.device)
    assert slow.lag_s == find_sensor(instant.device)[0].lag_s + 1
    assert slow.power_w() == 100


def test_idleness_is_no_throttle_reason(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(throttle_bits=0x1 | 0x4 | 0x40))
    assert find_sensor(gpu.device)[0].throttle_reasons() == ["power cap", "hardware thermal"]


@pytest.mark.parametrize(
    ("pids", "others"),
    [("us", 0), ("us parent", 0), ("us other", 1), ("other", 0), ("other other", 1)],
)
def test_other_processes_are_counted_even_under_a_container_s_pids(monkeypatch, pids, others):
    known = {"us": os.getpid(), "parent": os.getppid(), "other": 2**23}
    gpu = install(monkeypatch, FakeGpu(pids=[known[name] for name in pids.split()]))
    assert find_sensor(gpu.device)[0].other_processes() == others


def test_a_list_that_lacks_even_this_process_does_not_show_that_it_is_alone(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(pids=[]))
    with pytest.raises(Unreadable, match="not even this one"):
        find_sensor(gpu.device)[0].other_processes()


def test_a_driver_before_535_gives_its_throttle_reasons(monkeypatch):
    absent = {"CurrentClocksEventReasons": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}
    gpu = install(monkeypatch, FakeGpu(throttle_bits=0x40, errors=absent))
    assert find_sensor(gpu.device)[0].throttle_reasons() == ["hardware thermal"]


def test_a_name_that_is_not_text_costs_only_the_name(monkeypatch):
    install(monkeypatch, FakeGpu())
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 1)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda _: b"\xf8\x95".decode())
    assert nvml.gpu_names() == ["NVIDIA GPU"]


@pytest.mark.parametrize(
    "unsupported", ["", "PowerManagementLimit PowerManagementLimitConstraints"]
)
def test_watts_far_above_any_limit_of_the_board_are_not_shown(monkeypatch, unsupported):
    errors = dict.fromkeys(unsupported.split(), pynvml.NVML_ERROR_NOT_SUPPORTED)
    laptop = FakeGpu(idle_w=593.5, limit_w=160, limit_range_w=(5, 160), errors=errors)
    found = spot_power(install(monkeypatch, laptop).device)
    assert found.power_w is None
    assert "impossible 594 W, on a device that can draw 160 W" in found.reason


@pytest.mark.parametrize("limit_w", [0, (2**32 - 1) / 1e3])
def test_a_figure_that_stands_for_no_answer_is_no_limit(monkeypatch, limit_w):
    gpu = install(monkeypatch, FakeGpu(limit_w=limit_w))
    with pytest.raises(Unreadable, match="no answer"):
        nvml.NvmlGpu(gpu.uuid).power_limit_w()


def test_an_instant_reading_of_no_watts_gives_way_to_the_averaged_one(monkeypatch):
    gpu = install(monkeypatch, FakeGpu())
    blank = SimpleNamespace(nvmlReturn=pynvml.NVML_SUCCESS, value=SimpleNamespace(uiVal=0))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetFieldValues", lambda *_: [blank])
    assert spot_power(gpu.device).power_w == 100


def test_a_limit_that_the_host_enforces_is_the_one_that_holds(monkeypatch):
    gpu = install(monkeypatch, FakeGpu(bmc_limit_w=600))
    assert NvmlGpu(gpu.uuid).effective_power_limit_w() == 600
    gpu.errors["EnforcedPowerLimit"] = pynvml.NVML_ERROR_NOT_SUPPORTED
    assert NvmlGpu(gpu.uuid).effective_power_limit_w() == 700
