"""Compile every registered GPU kernel, in every type, for every architecture. This needs no GPU.

It fails if a kernel does not compile, takes more shared memory than a block may have, or spills
more than a little. Arguments such as `sm87` choose some of the architectures.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import triton

from gemmeter.devices.architecture import SHARED_KIB, Capability, sm_name
from gemmeter.devices.cpu import allowed_threads
from gemmeter.devices.toolchain import CompileError, without_compiler_dumps
from gemmeter.kernels import registry
from gemmeter.kernels.gpu.arch import Gpu, arch_name_of
from gemmeter.kernels.gpu.compiling import CompileKey
from gemmeter.kernels.gpu.launch import LaunchPlan
from gemmeter.kernels.gpu.plan import PlannedKernel, meta_tensors
from gemmeter.kernels.gpu.views import geometry_of, signature_of
from gemmeter.records.environment import Device
from gemmeter.records.problem import DType, Layout, Problem


class Variant(NamedTuple):
    size: tuple[int, int, int] = 4096, 4096, 4096
    layout: Layout = "rc"
    has_bias: bool = False
    is_symmetric: bool = False


ARCHITECTURES = [each for each in SHARED_KIB if each >= (7, 5)]
# These reach the other tiles, the copies, split-K, the bias, the mirror and Strassen's scheme.
VARIANTS = {
    ("tensor", "bf16"): [
        Variant((2048, 8192, 4096), "rr"),
        Variant((129, 255, 100_001), "rr"),
        Variant(has_bias=True),
        Variant(is_symmetric=True),
    ],
    ("split", "fp64"): [Variant((16_384,) * 3)],
}
MOST_STACK_BYTES = 160
"""A few values may spill outside a main loop. Once its sums or operands do, far more do."""


def plans(gpu: Gpu, device: Device) -> Iterator[tuple[DType, LaunchPlan]]:
    for name, registration in registry.LADDER["cuda"].items():
        kernel = registry.find(name, device.id)
        for dtype in registration.dtypes if isinstance(kernel, PlannedKernel) else ():
            for variant in [Variant(), *VARIANTS.get((name, dtype), ())]:
                m, n, k = variant.size
                problem = Problem(m=m, n=n, k=k, layout=variant.layout, dtype=dtype)
                if not kernel.refusal(problem, device):
                    a, b, c = map(signature_of, meta_tensors(problem))
                    bias = ((0, 1), c[2]) if variant.has_bias else None
                    geometry = geometry_of(a, b, c, bias, (variant.is_symmetric, False, False))
                    yield dtype, kernel.planner(geometry, gpu)


def faults_on(capability: Capability) -> list[str]:
    started_s = time.perf_counter()
    name = arch_name_of(capability)
    gpu = Gpu(0, capability, 128, name, fast_fp64=name == "sm90")
    device = Device(id="cuda:0", name=sm_name(capability), capability=capability)
    keys = {launch.key: dtype for dtype, plan in plans(gpu, device) for launch in plan.launches}
    faults = [
        f"{device.name}, {key.kernel.__name__} in {dtype}: {fault}"
        for key, dtype in keys.items()
        if (fault := fault_of(key))
    ]
    took_s = time.perf_counter() - started_s
    print(f"Triton {triton.__version__}, {device.name}: {len(keys)} kernels, {took_s:.0f} s")
    print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
    return faults


def fault_of(key: CompileKey) -> str | None:
    try:
        with without_compiler_dumps():
            binary = key()
    except CompileError as error:
        return str(error)
    if binary.shared_bytes > key.gpu.shared_bytes:
        return f"takes {binary.shared_bytes} bytes of shared memory, of {key.gpu.shared_bytes}"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.cubin)
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        )
    stack_bytes = int(re.search(rb"STACK:(\d+)", usage)[1])
    return f"spills {stack_bytes} bytes a thread" if stack_bytes > MOST_STACK_BYTES else None


if __name__ == "__main__":
    known = {sm_name(each): each for each in ARCHITECTURES}
    chosen = [known[name] for name in sys.argv[1:] or known]
    with ProcessPoolExecutor(allowed_threads()) as pool:
        sys.exit(any(list(pool.map(faults_on, chosen))))
