"""The CPU, and how much of it and of memory this process is really allowed."""

import ctypes
import os
import platform
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psutil

from gemmeter.devices.readings import host_path, or_none, read_number, text_or_none
from gemmeter.devices.variables import BINDING
from gemmeter.records.environment import Device

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
_ARM = "0x41"
_ARM_CORES = {
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse N1",
    "0xd40": "Neoverse V1",
    "0xd42": "Cortex-A78AE",
    "0xd49": "Neoverse N2",
    "0xd4f": "Neoverse V2",
}


def describe_cpu() -> Device:
    """Describe the CPU, with no peak: that depends on turbo clocks and unreported FMA units."""
    cpuinfo = _text(host_path("proc/cpuinfo"))
    clock_khz = _number(host_path("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq"))
    return Device(
        id="cpu",
        name=_name(cpuinfo),
        cpu_model=_model(cpuinfo),
        threads=allowed_threads(),
        memory_bytes=min([psutil.virtual_memory().total, *(cap for cap, _ in _memory_caps())]),
        cache_bytes=_last_cache_bytes(),
        max_clock_mhz=clock_khz / 1e3 if clock_khz else None,
    )


def allowed_threads() -> int:
    """Return the threads that the affinity mask, cgroup quotas and the user's setting allow."""
    limits = [len(allowed_cpus())]
    for group in _cgroups("cpu"):
        version_1 = f"{_text(group / 'cpu.cfs_quota_us')} {_text(group / 'cpu.cfs_period_us')}"
        if quota := re.fullmatch(r"(\d+) ([1-9]\d*)", _text(group / "cpu.max") or version_1):
            # Rounded down, since a thread over the quota stalls them all until the next period.
            limits.append(max(1, int(quota[1]) // int(quota[2])))
    for name in _THREAD_VARIABLES:
        if chosen := re.match(r"[1-9][0-9]*", os.environ.get(name, "")):
            limits.append(int(chosen[0]))
    return min(limits)


def available_memory_bytes() -> int:
    """Return what can be allocated without swapping or meeting a cgroup's or `ulimit`'s cap."""
    room = [psutil.virtual_memory().available]
    for limit, usage in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        if (cap := resource.getrlimit(limit)[0]) != resource.RLIM_INFINITY:
            room.append(cap - getattr(psutil.Process().memory_info(), usage, 0))
    for cap, group in _memory_caps():
        used = _number(group / "memory.current") or _number(group / "memory.usage_in_bytes") or 0
        # Cached files count as used, but the kernel frees them on demand.
        cached = dict(
            re.findall(r"(?m)^(?:total_)?(\w*active_file) (\d+)", _text(group / "memory.stat"))
        )
        room.append(cap - used + sum(map(int, cached.values())))
    return max(0, min(room))


def _memory_caps() -> Iterator[tuple[int, Path]]:
    for group in _cgroups("memory"):
        if cap := _number(group / "memory.max") or _number(group / "memory.limit_in_bytes"):
            yield cap, group


def _cgroups(controller: str) -> list[Path]:
    """List the folders of our cgroup and of those above it, in both versions of the hierarchy."""
    root = host_path("sys/fs/cgroup")
    folders = [root, root / controller]  # A container sees its own group here.
    for controllers, place in re.findall(
        r"(?m)^\d+:(.*?):/(.*)", _text(host_path("proc/self/cgroup"))
    ):
        if not controllers or controller in controllers.split(","):
            mount = root / controller if controllers else root
            folders += [mount / step for step in (Path(place), *Path(place).parents)]
    return list(dict.fromkeys(folders))


def allowed_cpus() -> set[int]:
    """Give the CPUs of this job, although OpenMP may have pinned this thread to the first."""
    if hasattr(os, "sched_getaffinity"):
        return _openmp_cpus() or os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@contextmanager
def unpinned() -> Iterator[None]:
    """Let a library that loads, or a process that starts, in this block see every CPU."""
    with ExitStack() as undo:
        if cpus := _openmp_cpus():
            undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cpus)
        yield


def is_bound() -> bool:
    """Tell whether OpenMP is asked to pin its threads, which it does as soon as it is loaded."""
    return any(name in os.environ for name in BINDING)


def _openmp_cpus() -> set[int]:
    return _openmp_places() if is_bound() and "torch" in sys.modules else set()


@cache
def _openmp_places() -> set[int]:
    from threadpoolctl import ThreadpoolController

    cpus: set[int] = set()
    for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
        openmp = library.dynlib
        for place in range(openmp.omp_get_num_places()):
            numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, numbers)
            cpus.update(numbers)
    return cpus


def _name(cpuinfo: str) -> str:
    # On ARM a model name, if there is one, is only that of the instruction set.
    parts = re.findall(r"(?ms)^CPU implementer\s*: *(\w+).*?^CPU part\s*: *(\w+)", cpuinfo)
    if cores := [
        (maker == _ARM and _ARM_CORES.get(part)) or f"implementer {maker} part {part}"
        for maker, part in sorted(set(parts))
    ]:
        return f"ARM {' + '.join(cores)}"
    found = re.search(r"(?m)^(?:model name|cpu|uarch)\s*: *(.+)", cpuinfo)
    return " ".join(found[1].split()) if found else f"{platform.machine()} CPU"


def _model(cpuinfo: str) -> str | None:
    found = re.search(r"(?m)^cpu family\s*: *(\d+)\nmodel\s*: *(\d+)", cpuinfo)
    return f"family {found[1]}, model {found[2]}" if found else None


def _last_cache_bytes() -> int | None:
    """Add up the sizes of the last-level caches of the CPUs that this process may use."""
    sizes_kib: dict[int, dict[str, int]] = {}
    for cpu in allowed_cpus():
        for index in host_path(f"sys/devices/system/cpu/cpu{cpu}/cache").glob("index*"):
            level, size = _number(index / "level"), re.fullmatch(r"(\d+)K", _text(index / "size"))
            if level and size:
                sizes_kib.setdefault(level, {})[_text(index / "shared_cpu_list")] = int(size[1])
    return 1024 * sum(sizes_kib[max(sizes_kib)].values()) if sizes_kib else None


def _text(path: Path) -> str:
    return text_or_none(path) or ""


def _number(path: Path) -> int | None:
    return or_none(lambda: read_number(path))
