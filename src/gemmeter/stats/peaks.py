"""What the hardware could do at best, and where a measured row stands against that.

A peak is a ceiling: dense operations a clock on each SM, times the SMs, times the highest clock.
Only rates with a source are listed, and any other stays unknown. They were worked out from rated
figures, mostly read second-hand. The letters beside them stand for these sources:

a. The table in openxla/xprof's `cuda_type_utils.cc`, which follows NVIDIA's whitepapers.
b. The specifications at hmc-tech.com, and for the A10 those in winston-zhang-orz/gpu-specs.
c. The measurements in xuyanwen2012/igpu-roofline, of 9.7 TFLOP/s on 8 SMs at 612 MHz.
d. Users' measurements in zzc0721/torch-performance-test-data (110, 124, 151 and 162). They show
   bf16 level with fp16, and tf32 at half of it.
e. NVIDIA's data sheet, as the reseller mullet.se reprints it: 181 TFLOP/s in bf16.
f. The reported 74, 148 and 296 TFLOP/s on 78 SMs, at zangshuxian.com and willitrunai.com.
g. NVIDIA's HGX figures, at glennklockwood.com and zdszero.github.io.
h. NVIDIA's 517 dense fp8 TFLOP/s, as quoted in huggingface/huggingface.js#1710.
i. The table in NVIDIA/cudnn-frontend's benchmarks, which follows NVIDIA's whitepaper. The GB10's
   rates also fit NVIDIA's 1 sparse fp4 PFLOP/s, which is the RTX PRO 6000's rate on 48 SMs.
j. NVIDIA's 209.5 TFLOP/s for the RTX 5090 with FP32 sums, as many projects quote it.
"""

import re
from typing import Literal

from gemmeter.records.environment import Device, family_of
from gemmeter.records.problem import STORAGE, DType
from gemmeter.records.result import Result

Bound = Literal["memory", "compute", "launch"]
Rates = tuple[int, ...]

_TYPES: tuple[DType, ...] = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8")

# Operations a clock on one SM (an FMA is two) by compute capability. The narrow types
# accumulate in 32 bits; FP64 is on tensor cores where those do it.
# 0 is a rate that the GPU lacks, or that is not known for sure.
# fmt: off
_RATES: dict[tuple[int, int], Rates] = {
    #         fp64  fp32  tf32  fp16  bf16    fp8   int8
    (7, 0):  (  64,  128,    0, 1024,    0,     0,     0),  # V100: a
    (7, 2):  (   0,  128,    0,    0,    0,     0,     0),  # Xavier: as the V100's cores
    (7, 5):  (   4,  128,    0, 1024,    0,     0,  2048),  # T4: a
    (8, 0):  ( 128,  128, 1024, 2048, 2048,     0,  4096),  # A100: a
    (8, 6):  (   4,  256,  512, 1024, 1024,     0,  2048),  # A10, A40: a, b
    (8, 7):  (   0,  256, 1024, 2048, 2048,     0,  4096),  # Orin: c, d
    (8, 9):  (   4,  256,  512, 1024, 1024,  2048,  2048),  # L4, L40S: a, b
    (9, 0):  ( 256,  256, 2048, 4096, 4096,  8192,  8192),  # H100, H200: a
    (10, 0): ( 128,  256, 4096, 8192, 8192, 16384, 16384),  # B200: a, g
    (10, 3): (   4,  256, 4096, 8192, 8192, 16384,   512),  # B300: a, g
    (11, 0): (   0,  256, 4096, 8192, 8192, 16384, 16384),  # Thor: d, h
    (12, 0): (   4,  256,  512, 1024, 1024,  2048,  2048),  # RTX PRO 6000: b, d, i
    (12, 1): (   0,  256,  512, 1024, 1024,  2048,  2048),  # GB10: i
}
# A GeForce's tensor cores run at half rate when they accumulate in FP32.
_GEFORCE_RATES: dict[tuple[int, int], Rates] = {
    (7, 5):  (   4,  128,    0,    0,    0,     0,  2048),  # RTX 20: as the T4's
    (8, 6):  (   4,  256,  256,  512,  512,     0,  2048),  # RTX 30: a
    (8, 9):  (   4,  256,  256,  512,  512,  1024,  2048),  # RTX 40: a, b
    # In fp8, cuBLASLt is faster than these cards' rating.
    (12, 0): (   4,  256,  256,  512,  512,     0,  2048),  # RTX 50: d, j
}
# Parts that have rates of their own.
_RATES_BY_NAME: dict[str, Rates] = {
    r"\bH20\b": (0, 256, 512, 1024, 1024, 2048, 2048),  # f
    r"\bL40\b": (4, 256, 256,  512,  512, 1024, 1024),  # e
}
# fmt: on

# Parts that fall short of their architecture, each with the types that it keeps at full rate.
_CUT_DOWN: dict[str, tuple[DType, ...]] = {
    r"GTX 16\d\d|MX[45]50|\bT(400|500|550|600|1000|1200|2000)\b": ("fp64", "fp32"),
    r"\b(L2|L20|A10G|[45]090 ?D)\b": ("fp32",),
    r"\bH800\b": ("fp32", "tf32", "fp16", "bf16", "fp8", "int8"),
    r"\bCMP\b": (),
}

# Clocks move in steps and timers have their own error, so a rate this near the peak is no fault.
PEAK_TOLERANCE = 1.05
# About what it takes to start the smallest kernel, or to wake a CPU's threads.
LAUNCH_S = 2e-6
# Where the peaks are unknown, only a product far from any machine's balance is classed.
# These are operations for each operand-sized entry moved.
SURELY_MEMORY_BOUND = 4
SURELY_COMPUTE_BOUND = {"cpu": 128, "cuda": 2048}


def peak_tflops(
    name: str, capability: tuple[int, int], sm_count: int, clock_mhz: float
) -> dict[DType, float]:
    """Give a GPU's dense peak in each type whose rate is known."""
    table = _GEFORCE_RATES if "GeForce" in name else _RATES
    own = (rates for pattern, rates in _RATES_BY_NAME.items() if re.search(pattern, name))
    listed = next(own, table.get(capability, ()))
    rates = {dtype: rate for dtype, rate in zip(_TYPES, listed, strict=False) if rate}
    for pattern, whole in _CUT_DOWN.items():
        if re.search(pattern, name):
            rates = {dtype: rate for dtype, rate in rates.items() if dtype in whole}
    if "fp16" in rates:
        rates = rates | {"fp16-fp32": rates["fp16"]}
    return {d: rates[d] * sm_count * clock_mhz / 1e6 for d in STORAGE if d in rates}


def peak_bandwidth_gb_s(memory_clock_mhz: float, bus_width_bits: int) -> float:
    """The memory bus makes two transfers for each tick of the clock that the driver gives."""
    return 2 * memory_clock_mhz * bus_width_bits / 8 / 1e3


def rate_row(row: Result, device: Device, arithmetic: tuple[DType, float]) -> str | None:
    """Fill in the row's rates, share of peak and bound from its time.

    `arithmetic` is the type whose peak limits the kernel, and how many products of it make one
    call. Returns a reason if the rate is above the peak, which means that the timing is at fault.
    """
    assert row.time_s
    unit, products = arithmetic
    peak = device.peak_tflops[unit] / products if unit in device.peak_tflops else None
    row.tflops = row.flops / row.time_s / 1e12
    row.bandwidth_gb_s = _moved_bytes(row) / row.time_s / 1e9
    row.bound = _bound(row, row.time_s, device, peak)
    if row.bound is None:
        row.missing["bound"] = f"the peaks of {device.name} that would decide it are not known"
    if peak is None:
        row.missing["peak_share"] = f"the {unit} peak of {device.name} is not known"
        return None
    row.peak_share = row.tflops / peak
    if row.peak_share > PEAK_TOLERANCE:
        return f"{row.tflops:.4g} TFLOP/s is above the hardware's peak of {peak:.4g}"
    return None


def _bound(row: Result, time_s: float, device: Device, peak: float | None) -> Bound | None:
    """Say which takes longest at best: the arithmetic, the memory traffic or starting at all."""
    if peak and device.peak_bandwidth_gb_s:
        compute_s = row.flops / peak / 1e12
        memory_s = _moved_bytes(row) / device.peak_bandwidth_gb_s / 1e9
        # Launching cannot explain a long time, however little work there is.
        if max(compute_s, memory_s) < LAUNCH_S and time_s < 10 * LAUNCH_S:
            return "launch"
        return "compute" if compute_s >= memory_s else "memory"
    intensity = row.flops / _moved_bytes(row) * STORAGE[row.dtype].operand_bytes
    if time_s < 2 * LAUNCH_S:
        return "launch"
    if intensity >= SURELY_COMPUTE_BOUND[family_of(device.id)]:
        return "compute"
    if peak and row.flops / time_s / 1e12 > peak / 2:
        return "compute"
    return "memory" if intensity <= SURELY_MEMORY_BOUND and _moved_bytes(row) > 2**20 else None


def _moved_bytes(row: Result) -> int:
    """At the least, each operand and the result must cross the memory bus once."""
    return row.operand_bytes + row.result_bytes
