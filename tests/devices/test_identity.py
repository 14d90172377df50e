import warnings
from types import SimpleNamespace

import pytest
import torch

from gemmeter.devices import cuda, nvml
from gemmeter.devices.identity import describe
from gemmeter.devices.readings import Unreadable
from gemmeter.records.environment import PcieLink
from gemmeter.records.errors import InputError

H100 = {
    "name": "NVIDIA H100 80GB HBM3",
    "uuid": "1234",
    "major": 9,
    "minor": 0,
    "multi_processor_count": 132,
    "total_memory": 80 << 30,
    "L2_cache_size": 50 << 20,
    "is_integrated": 0,
    "pci_domain_id": 0,
    "pci_bus_id": 0x3B,
    "pci_device_id": 0,
}


def unreadable(*_):
    raise Unreadable("no NVML")


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A machine with no GPU, no driver and a CPU build of PyTorch."""
    monkeypatch.setenv("GEMMETER_SYSROOT", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    for name in ("gpu_names", "driver_version", "NvmlGpu"):
        monkeypatch.setattr(nvml, name, unreadable)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def plug_in(monkeypatch, **changes):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    properties = SimpleNamespace(**H100 | changes)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.zeros(1))


def test_with_no_gpu_the_cpu_is_tested_unless_one_was_asked_for(host):
    environment = describe()
    assert (list(environment.devices), environment.notes) == (["cpu"], [])
    with pytest.raises(InputError, match=r"cannot use cuda:0: .* without CUDA"):
        describe("cuda:0")


def test_a_gpu_beside_a_cpu_build_is_explained(host, monkeypatch):
    monkeypatch.setattr(nvml, "gpu_names", lambda: ["NVIDIA L4"] * 2)
    with pytest.raises(InputError, match=r"machine's NVIDIA L4: .* without CUDA.*--device cpu"):
        describe()
    assert describe("cpu").device_uuid is None


def test_an_old_driver_is_explained(host, monkeypatch):
    def too_old():
        warnings.warn("The NVIDIA driver is too old. (Triggered internally at x)", stacklevel=1)
        return False

    monkeypatch.setattr(nvml, "gpu_names", lambda: ["NVIDIA L4"])
    monkeypatch.setattr(nvml, "driver_version", lambda: "470.82")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", too_old)
    with pytest.raises(InputError, match=r"too old \(PyTorch .* for CUDA 13.0, driver 470.82\)"):
        describe()


def test_an_unsupported_architecture_is_explained(host, monkeypatch):
    def no_image(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nadvice")

    plug_in(monkeypatch, major=6, minor=1)
    monkeypatch.setattr(torch, "ones", no_image)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    with pytest.raises(InputError, match=r"sm_61, .* only for sm_75, sm_90"):
        describe()


def test_a_hidden_or_driverless_gpu_leaves_a_note(host, monkeypatch):
    host("sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
    host("sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n")
    assert "no driver" in describe().notes[0]
    monkeypatch.setattr(nvml, "gpu_names", lambda: ["NVIDIA L4"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES hides it" in describe().notes[0]


def test_without_a_trusted_clock_the_peak_is_unknown(host, monkeypatch):
    plug_in(monkeypatch)
    gpu = describe().devices["cuda:0"]
    assert (gpu.uuid, gpu.pci_id, gpu.peak_tflops) == ("GPU-1234", "0000:3b:00.0", {})
    with pytest.raises(InputError, match="there is no cuda:1"):
        describe("cuda:1")


@pytest.mark.parametrize(("is_mig", "limit_w", "bandwidth"), [(False, 700, 3352), (True, None, 0)])
def test_only_a_whole_gpu_gets_the_boards_limits(host, monkeypatch, is_mig, limit_w, bandwidth):
    plug_in(monkeypatch)
    board = SimpleNamespace(
        is_mig=is_mig,
        max_clock_mhz=lambda: 1980,
        effective_power_limit_w=lambda: 700,
        default_power_limit_w=lambda: 700,
        max_memory_clock_mhz=lambda: 2619,
        memory_bus_bits=lambda: 5120,
        pcie_link=lambda: PcieLink(generation=5, lanes=8, most_lanes=16),
    )
    monkeypatch.setattr(nvml, "NvmlGpu", lambda _: board)
    gpu = cuda.describe_gpu(0)
    assert (gpu.power_limit_w, round(gpu.peak_bandwidth_gb_s or 0)) == (limit_w, bandwidth)
    assert gpu.default_power_limit_w == limit_w
    assert gpu.pcie == (None if is_mig else board.pcie_link())
    assert round(gpu.peak_tflops["fp32"]) == 67


def test_a_jetsons_peak_holds_in_every_mode(host, monkeypatch):
    host("proc/device-tree/model", "NVIDIA Jetson Orin Nano Developer Kit\0")
    host("sys/class/devfreq/17000000.gpu/max_freq", "612000000\n")
    host("sys/class/devfreq/17000000.gpu/available_frequencies", "306000000 1020000000 \n")
    plug_in(monkeypatch, name="Orin", major=8, minor=7, multi_processor_count=8, is_integrated=1)
    gpu = cuda.describe_gpu(0)
    assert (gpu.name, gpu.mode_clock_mhz) == ("NVIDIA Jetson Orin Nano Developer Kit", 612)
    assert gpu.peak_tflops["fp32"] == pytest.approx(2.089, rel=1e-3)


@pytest.mark.gpu
def test_a_real_gpu_is_described():
    environment = describe("cuda:0")
    assert environment.device_uuid.startswith("GPU-")
    assert environment.versions["cublas"][0].isdigit()
    assert environment.devices["cuda:0"].sm_count > 0
