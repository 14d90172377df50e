import hashlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from fakes.neighbours import busy_cpu
from fakes.rivals import CPU, FunctionKernel, by_kernel, planned
from fakes.worker import InlineWorker

from gemmeter.devices.clock import Clock
from gemmeter.devices.cpu import allowed_cpus
from gemmeter.devices.scheduling import Accountant, Usage, keeps_account
from gemmeter.measure import crowding
from gemmeter.measure.crowding import Crowded, ThreadChoice, own_time_s
from gemmeter.measure.runner import Runner

CLEAN = Usage(wall_s=1, running_s=1)
WAITED = Usage(wall_s=1, running_s=0.5, queued_s=0.5, longest_queued_s=0.5)
WITH_HELPERS = Usage(wall_s=1, running_s=0.1, queued_s=0.2, helpers_running_s=1.5)


def choice_beside(monkeypatch, others):
    monkeypatch.setattr(crowding, "_LOOK_S", 0)
    monkeypatch.setattr(crowding, "allowed_cpus", lambda: set(range(16)))
    monkeypatch.setattr(crowding, "watch_other_programs", lambda: lambda: others[0])
    return ThreadChoice(16)


def threads_after_crowding(choice, tries):
    for _ in range(tries):
        with pytest.raises(Crowded):
            choice.untimeable({"vendor": [WAITED] * 3}, 0)
        yield choice.threads


@pytest.mark.parametrize(("others", "tried"), [(0, [16, 8, 1]), (1, [8, 1]), (9, [1])])
def test_threads_fall_to_the_free_cores_and_rise_again(monkeypatch, others, tried):
    load = [others]
    choice = choice_beside(monkeypatch, load)
    assert list(threads_after_crowding(choice, len(tried))) == tried
    assert choice.untimeable({"vendor": [WAITED] * 3}, others) == []
    load[0] = 0
    choice.begin_problem()
    assert choice.threads == 16


def test_a_rare_wait_leaves_the_median_good():
    assert ThreadChoice(16).untimeable({"vendor": [CLEAN, WAITED, CLEAN]}, 0.1) == []


def test_a_kernel_that_crowds_itself_is_timed_on_every_thread_of_an_idle_cpu(monkeypatch):
    choice = choice_beside(monkeypatch, [0])
    list(threads_after_crowding(choice, 3))
    with pytest.raises(Crowded):
        choice.untimeable({"vendor": [CLEAN], "pool": [WITH_HELPERS]}, 0)
    assert choice.threads == 16
    assert choice.untimeable({"pool": [WAITED]}, 0) == []
    # If other programs return, only the kernel that cannot be held to one thread loses its row.
    with pytest.raises(Crowded):
        choice.untimeable({"vendor": [WAITED], "pool": [WAITED]}, 1)
    assert choice.threads == 1
    assert choice.untimeable({"vendor": [WAITED], "pool": [WITH_HELPERS]}, 0) == ["pool"]


def spin(duration_s):
    """Keep a core busy without the interpreter's lock, as a library's pool does."""
    end_s = time.thread_time() + duration_s
    while time.thread_time() < end_s:
        hashlib.sha256(bytes(2**20))


@pytest.mark.skipif(not keeps_account(), reason="needs Linux's account of threads")
def test_polling_the_sensors_is_no_part_of_a_kernels_work():
    accountant = Accountant(is_lone_thread=True)
    with Clock().every(0.001, lambda: spin(0.002)), accountant.account() as usage:
        time.sleep(0.2)
    assert abs(usage.helpers_running_s) < 0.02


@pytest.mark.skipif(not keeps_account() or len(allowed_cpus()) < 2, reason="needs two cores")
def test_a_pool_that_still_spins_from_earlier_work_is_not_blamed_on_a_kernel():
    accountant, matrix = Accountant(is_lone_thread=True), np.ones((512, 512))
    matrix @ matrix
    with accountant.account() as usage:
        time.sleep(0.05)
    assert usage.helpers_running_s < 0.001


def test_only_a_lone_threads_waits_are_left_out():
    assert own_time_s(WAITED, threads=1) == 0.5
    assert own_time_s(WAITED, threads=2) == own_time_s(WITH_HELPERS, threads=1) == 1


@pytest.mark.slow
@pytest.mark.skipif(
    not keeps_account() or not 2 <= len(allowed_cpus()) <= 8, reason="loads every core"
)
def test_a_busy_cpu_gives_true_ratios_or_none():
    def multiply(a, b, out):
        return torch.mm(a, b, out=out)

    def twice(a, b, out):
        return multiply(a, b, multiply(a, b, out))

    def sleepy(a, b, out):
        time.sleep(0.02)
        return multiply(a, b, out)

    def pooled(a, b, out):
        return pool.submit(multiply, a, b, out).result()

    def forking(a, b, out):
        subprocess.run([sys.executable, "-S", "-c", ""], check=True)
        return multiply(a, b, out)

    kernels = {each.__name__: FunctionKernel(each) for each in (twice, sleepy, pooled, forking)}
    kernels["vendor"] = FunctionKernel(multiply)
    device = CPU.model_copy(update={"threads": 2})
    run = planned(kernels, sizes=(384,), device=device, cache="warm")
    with ThreadPoolExecutor(1) as pool, busy_cpu():
        Runner(InlineWorker(), kernels=kernels).measure(run)
    rows = by_kernel(run)
    assert rows["twice"].threads == 1
    assert rows["twice"].vs_vendor.value == pytest.approx(0.5, rel=0.15)
    assert rows["sleepy"].time_s > 0.02
    assert [rows[name].status for name in ("pooled", "forking")] == ["skipped"] * 2
    assert "1 of the 2 threads" in rows["vendor"].warnings[-1]
