"""A CUDA GPU's identity and peaks, or the reason that PyTorch cannot use it."""

import os
import warnings
from typing import Any

import torch

from gemmeter.devices import jetson, nvml
from gemmeter.devices.readings import host_path, or_none, text_or_none
from gemmeter.records.environment import Device
from gemmeter.records.errors import InputError
from gemmeter.stats import peaks

_NVIDIA_VENDOR_ID = "0x10de"
_DISPLAY_CLASS = "0x03"
_ORIN_NANO_BUS_BITS = 128


def why_unavailable() -> str | None:
    """Say why PyTorch offers no GPU, or return None if it offers one."""
    if torch.version.hip:
        return f"PyTorch {torch.__version__} is a ROCm build, and gemmeter needs an NVIDIA GPU"
    # PyTorch tells of an old driver only in a warning.
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return None
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA: install a CUDA build"
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if complaints:
        cause = str(complaints[0].message).partition(" (Triggered internally")[0].rstrip(".")
    elif mask is not None:
        cause = f"CUDA_VISIBLE_DEVICES={mask!r} leaves no GPU"
    else:
        cause = "CUDA finds no device"
    driver = or_none(nvml.driver_version) or "not found"
    return f"{cause} (PyTorch {torch.__version__} for CUDA {torch.version.cuda}, driver {driver})"


def driven_gpus() -> list[str]:
    """Name the GPUs that a driver offers to this process, whether or not PyTorch can use them."""
    if jetson.is_jetson():
        return [or_none(jetson.model) or "Jetson"]
    return or_none(nvml.gpu_names) or []


def has_nvidia_card() -> bool:
    """Tell whether an NVIDIA card is on the PCI bus, even with no driver or outside our reach."""
    return any(
        text_or_none(slot / "vendor") == _NVIDIA_VENDOR_ID
        and (text_or_none(slot / "class") or "").startswith(_DISPLAY_CLASS)
        for slot in host_path("sys/bus/pci/devices").glob("*")
    )


def describe_gpu(index: int) -> Device:
    """Describe one of PyTorch's GPUs, after proving that this build can run code on it."""
    count = torch.cuda.device_count()
    if index >= count:
        last = f"cuda:0 to cuda:{count - 1}" if count > 1 else "only cuda:0"
        raise InputError(f"there is no cuda:{index}: PyTorch sees {last}")
    properties = _usable_properties(index)
    device = Device(
        id=f"cuda:{index}",
        name=properties.name,
        uuid=f"GPU-{properties.uuid}",
        pci_id=_pci_id(properties),
        capability=(properties.major, properties.minor),
        sm_count=properties.multi_processor_count,
        memory_bytes=properties.total_memory,
        cache_bytes=properties.L2_cache_size,
    )
    if properties.is_integrated and jetson.is_jetson():
        _add_jetson_limits(device)
    elif gpu := or_none(lambda: nvml.NvmlGpu(device.uuid)):
        _add_nvml_limits(device, gpu)
    # CUDA's own figure for the clock is no stand-in: cards boost past it, so true rates would
    # be flagged as faults.
    if device.max_clock_mhz:
        device.peak_tflops = peaks.peak_tflops(
            device.name,
            (properties.major, properties.minor),
            properties.multi_processor_count,
            device.max_clock_mhz,
        )
    return device


def _usable_properties(index: int) -> Any:
    try:
        properties = torch.cuda.get_device_properties(index)
        torch.ones(1, device=f"cuda:{index}").item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "no kernel image" in cause:
            major, minor = properties.major, properties.minor
            built_for = ", ".join(torch.cuda.get_arch_list())
            cause = f"it is an sm_{major}{minor}, and this build has code only for {built_for}"
        raise InputError(f"PyTorch {torch.__version__} cannot use cuda:{index}: {cause}") from error
    return properties


def _pci_id(properties: Any) -> str | None:
    if properties.is_integrated:
        return None
    domain, bus = properties.pci_domain_id, properties.pci_bus_id
    return f"{domain:04x}:{bus:02x}:{properties.pci_device_id:02x}.0"


def _add_nvml_limits(device: Device, gpu: nvml.NvmlGpu) -> None:
    device.max_clock_mhz = or_none(gpu.max_clock_mhz) or None
    if gpu.is_mig:  # The board's power and memory bus are not a slice's own.
        return
    device.pcie = or_none(gpu.pcie_link)
    device.power_limit_w = or_none(gpu.effective_power_limit_w)
    device.default_power_limit_w = or_none(gpu.default_power_limit_w)
    clock_mhz, bus_bits = or_none(gpu.max_memory_clock_mhz), or_none(gpu.memory_bus_bits)
    if clock_mhz and bus_bits:
        device.peak_bandwidth_gb_s = peaks.peak_bandwidth_gb_s(clock_mhz, bus_bits)


def _add_jetson_limits(device: Device) -> None:
    model = or_none(jetson.model)
    # CUDA calls every Orin just that, and an Orin Nano must not be compared with an AGX.
    device.name = model or device.name
    # The board's top clock and not the mode's, so that one ceiling holds for every mode.
    steps = or_none(lambda: text_or_none(jetson.gpu_devfreq() / "available_frequencies")) or ""
    device.max_clock_mhz = max(
        (int(hz) / 1e6 for hz in steps.split() if hz.isdigit()), default=None
    )
    device.mode_clock_mhz = or_none(lambda: jetson.gpu_clock_mhz("max"))
    memory_clock_mhz = or_none(lambda: jetson.memory_clock_mhz("max"))
    if memory_clock_mhz and "Orin Nano" in device.name and (device.memory_bytes or 0) > 2**32:
        device.peak_bandwidth_gb_s = peaks.peak_bandwidth_gb_s(
            memory_clock_mhz, _ORIN_NANO_BUS_BITS
        )
