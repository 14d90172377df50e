"""Linux's account of who had the CPU: this thread, the rest of this program, or other programs."""

import math
import os
import resource
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from gemmeter.devices.clock import POLLING_THREAD
from gemmeter.devices.cpu import allowed_cpus

# These are our own threads, so the path is never under GEMMETER_SYSROOT.
_THREADS = "/proc/self/task"
_TICK_S = 0.01
# OpenBLAS spins for about 0.1 s of a core's time, which is longer on a busy CPU.
_LONGEST_SPIN_S, _SPIN_POLL_S = 0.5, 0.001


@dataclass
class Usage:
    """How a stretch of time was spent."""

    wall_s: float = 0.0
    running_s: float = 0.0
    """The calling thread's time on a core."""
    queued_s: float = 0.0
    """The calling thread's time spent ready to run, but kept off the cores. Sleep is not in it."""
    helpers_running_s: float = 0.0
    """The time on a core of this program's other threads and processes."""
    longest_queued_s: float = 0.0
    """The longest that any one thread was kept off the cores."""


class Accountant:
    """Measures the Usage of blocks of code. Make it once any child processes have started.

    The threads that poll sensors are no part of the work, and are left out.
    """

    def __init__(self, is_lone_thread: bool) -> None:
        self._is_lone_thread = self._awaits_sleep = is_lone_thread
        self._children = psutil.Process().children(recursive=True)

    @contextmanager
    def account(self) -> Iterator[Usage]:
        """Give a Usage that is filled in when the block ends."""
        usage, own = Usage(), str(threading.get_native_id())
        polling = {str(t.native_id) for t in threading.enumerate() if t.name == POLLING_THREAD}
        helpers = set(os.listdir(_THREADS)) - polling - {own}  # noqa: PTH208
        if self._awaits_sleep:
            # A pool spins for a while after its work, and would seem to share in this block's.
            self._awaits_sleep = _fall_asleep(helpers)
        queues_s = {} if self._is_lone_thread else {each: _times(each).queued_s for each in helpers}
        helpers_s, running_s = self._helpers_running_s(polling), time.thread_time()
        started_s, queued_s = _now_and_queued_s(own)
        yield usage
        ended_s, last_queued_s = _now_and_queued_s(own)
        usage.wall_s, usage.queued_s = ended_s - started_s, last_queued_s - queued_s
        usage.running_s = time.thread_time() - running_s
        usage.helpers_running_s = self._helpers_running_s(polling) - helpers_s
        waits_s = [_times(thread).queued_s - before_s for thread, before_s in queues_s.items()]
        usage.longest_queued_s = max([usage.queued_s, *waits_s])

    def _helpers_running_s(self, polling: set[str]) -> float:
        polling_s = sum(_times(thread).running_s for thread in polling)
        return program_running_s(self._children) - time.thread_time() - polling_s


def keeps_account() -> bool:
    return os.path.exists(f"{_THREADS}/{threading.get_native_id()}/schedstat")  # noqa: PTH110


def watch_other_programs() -> Callable[[], float]:
    """Return a function that gives how many of our cores other programs have used, from now on."""
    cpus, children = allowed_cpus(), psutil.Process().children(recursive=True)

    def others_s() -> float:
        with open("/proc/stat") as stream:  # noqa: PTH123
            lines = {name: ticks for name, *ticks in map(str.split, stream)}
        # Idle time is counted exactly, while busy time is only sampled.
        idle_ticks = sum(int(n) for cpu in cpus for n in lines.get(f"cpu{cpu}", ())[3:5])
        return len(cpus) * time.perf_counter() - idle_ticks * _TICK_S - program_running_s(children)

    started_s, before_s = time.perf_counter(), others_s()

    def cores() -> float:
        rounding_s = math.sqrt(len(cpus)) * _TICK_S
        return max(0.0, others_s() - before_s - rounding_s) / (time.perf_counter() - started_s)

    return cores


def program_running_s(children: list[psutil.Process]) -> float:
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    total_s = time.process_time() + ended.ru_utime + ended.ru_stime
    for child in children:
        with suppress(psutil.Error):
            total_s += sum(child.cpu_times()[:4])
    return total_s


def _now_and_queued_s(thread: str) -> tuple[float, float]:
    """Read both at one instant: a wait between the two readings would count in only one."""
    while True:
        queued_s, now_s = _times(thread).queued_s, time.perf_counter()
        if _times(thread).queued_s == queued_s:
            return now_s, queued_s


def _fall_asleep(threads: set[str]) -> bool:
    """Wait until none of these threads is running, and tell whether that came about."""
    end_s = time.perf_counter() + _LONGEST_SPIN_S
    # The state follows the thread's name, which is in brackets and may hold any text.
    while any(_read(each, "stat").rpartition(b") ")[2].startswith(b"R") for each in threads):
        if time.perf_counter() > end_s:
            return False
        time.sleep(_SPIN_POLL_S)
    return True


class _ThreadTimes(NamedTuple):
    running_s: float = 0.0
    queued_s: float = 0.0


def _times(thread: str) -> _ThreadTimes:
    return _ThreadTimes(*(int(ns) / 1e9 for ns in _read(thread, "schedstat").split()[:2]))


def _read(thread: str, name: str) -> bytes:
    try:
        with open(f"{_THREADS}/{thread}/{name}", "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.read()
    except OSError:  # The thread has just ended.
        return b""
