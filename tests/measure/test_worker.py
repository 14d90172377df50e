import ctypes
import os
import subprocess
import sys
import time

import psutil
import pytest

from gemmeter.measure.worker import Worker, WorkerError, mark
from gemmeter.records.errors import InputError


@pytest.fixture
def worker():
    with Worker() as worker:
        yield worker


def test_one_process_serves_task_after_task(worker):
    assert worker.call("os:getpid") == worker.call(lambda: os.getpid()) != os.getpid()
    assert list(worker.stream(lambda count: (i * i for i in range(count)), 3)) == [0, 1, 4]


@pytest.mark.parametrize(
    ("fail", "kind", "words"),
    [
        (lambda: ctypes.string_at(0), "crashed", "signal 11"),
        (lambda: os._exit(3), "crashed", "status 3"),
        (lambda: sys.exit(4), "raised", "SystemExit: 4"),
        (lambda: 1 / 0, "raised", "ZeroDivisionError"),
    ],
)
def test_a_failure_names_its_cause_and_culprit_and_the_next_task_runs(worker, fail, kind, words):
    def task():
        yield "before"
        mark(7)
        fail()

    events = worker.stream(task)
    assert next(events) == "before"
    with pytest.raises(WorkerError, match=words) as caught:
        next(events)
    assert (caught.value.kind, caught.value.culprit) == (kind, 7)
    assert worker.call(abs, -1) == 1


def test_a_failure_carries_facts_that_do_not_depend_on_its_wording(worker):
    with pytest.raises(WorkerError) as raised:
        worker.call(lambda: {}["absent"])
    assert raised.value.exception_types[:2] == ("KeyError", "LookupError")
    assert "in <lambda>" in raised.value.traceback
    with pytest.raises(WorkerError) as crashed:
        worker.call(lambda: ctypes.string_at(0))
    assert (crashed.value.signal, crashed.value.exception_types) == (11, ())


def test_a_hang_is_cut_off_and_its_process_ended(worker):
    pid = worker.call("os:getpid")
    with pytest.raises(WorkerError, match="hung"):
        worker.call(time.sleep, 1000, timeout_s=0.3)
    assert not psutil.pid_exists(pid)


@pytest.mark.slow
def test_a_mark_extends_the_time_out(worker):
    assert (
        worker.call(lambda: (mark(allow_s=100), time.sleep(1), "done")[-1], timeout_s=0.7) == "done"
    )


def test_bad_input_arrives_as_itself(worker):
    def refuse():
        raise InputError("no such device")

    with pytest.raises(InputError, match=r"^no such device$"):
        worker.call(refuse)


def test_a_stream_left_early_does_not_leak_into_the_next(worker):
    for _ in worker.stream(lambda: (i for i in range(5))):
        break
    assert worker.call(abs, -9) == 9


def test_prints_stay_off_standard_output(worker, capfd):
    worker.call(lambda: (print("python"), os.write(1, b"native")))
    assert capfd.readouterr() == ("", "python\nnative")


def test_the_environment_cannot_override_tf32(worker, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    assert worker.call("os:getenv", "NVIDIA_TF32_OVERRIDE") is None


UNGUARDED_SCRIPT = """
import os, sys
from gemmeter.measure.runner import Runner

def hold_the_interpreter():
    yield os.getpid()
    sum(range(10**18))

for pid in Runner().worker.stream(hold_the_interpreter):
    print(pid, "torch" in sys.modules, flush=True)
"""


def test_a_stuck_worker_dies_with_its_killed_parent(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        pid, imported_torch = parent.stdout.readline().split()
        child = psutil.Process(int(pid))
        parent.kill()
    try:
        for _ in range(600):
            if child.status() == psutil.STATUS_ZOMBIE:
                break
            time.sleep(0.05)
        else:
            child.kill()
            pytest.fail("the worker outlived its parent")
    except psutil.NoSuchProcess:
        pass
    assert imported_torch == "False"


def test_only_what_the_first_task_loads_is_hidden_from_the_garbage_collector():
    def leave_a_cycle():
        import gc

        cycle = [b"a tensor"]
        cycle.append(cycle)
        return gc.isenabled(), gc.get_freeze_count()

    with Worker() as worker:
        first, second = worker.call(leave_a_cycle), worker.call(leave_a_cycle)
    assert (first[0], second[0]) == (True, True)
    assert first[1] >= second[1] > 10_000
