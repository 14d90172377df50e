import subprocess
import sys
from contextlib import contextmanager

import pytest
from fakes.cli import gemmeter as cli
from fakes.simulated_orin import SimulatedOrin
from hypothesis import given
from hypothesis import strategies as st

import gemmeter
from gemmeter.devices.clock import Clock
from gemmeter.measure import sharing
from gemmeter.records import store
from gemmeter.records.result import SHARED_OUT

SPIN_S = 125e-6
SMALL = {"device": "cpu", "sizes": 96, "progress": False}


def spins(count, gap_every=None):
    return [SPIN_S + (2e-3 if gap_every and i % gap_every == 8 else 0) for i in range(count)]


@pytest.fixture
def orin(tmp_path, monkeypatch):
    """A board whose CPU stands in for a GPU. Its neighbour works while `is_busy()`."""
    board = SimulatedOrin(tmp_path / "board", monkeypatch)
    board.is_busy = lambda: False
    monkeypatch.delenv(sharing.ALLOW_SHARED)
    monkeypatch.setattr(sharing, "is_gpu", lambda _: True)
    monkeypatch.setattr(sharing, "_spin_times_s", lambda n: spins(n, 16 * board.is_busy()))
    return board


def measured_row():
    [row] = gemmeter.run(kernels="vendor", dtypes="fp32", **SMALL).results
    return row


def test_gaps_count_by_their_length():
    assert sharing.gap_share(spins(320)) == 0
    assert sharing.gap_share(spins(320, gap_every=16)) == pytest.approx(0.5)
    assert sharing.gap_share([2e-3 + SPIN_S, *spins(15)]) == pytest.approx(0.5)
    assert sharing.gap_share(spins(3)) is None


@given(st.integers(3, 29), st.floats(0.15, 6))
def test_a_change_of_clock_is_no_gap(before, factor):
    assert sharing.gap_share([*spins(before), *[factor * SPIN_S] * (32 - before)]) == 0


def test_a_single_gap_does_not_make_a_gpu_shared(orin):
    answers = iter([True, False])
    orin.is_busy = lambda: next(answers)
    watch = sharing.Sharing("cuda:0", Clock())
    watch.look()
    assert (watch.taken_share, watch.is_shared) == (0, False)


def test_a_row_on_a_gpu_of_its_own_says_that_it_was_alone(orin):
    row = measured_row()
    assert (row.status, row.telemetry.taken_share, row.energy.telemetry.taken_share) == ("ok", 0, 0)


def test_a_row_beside_a_busy_program_is_checked_and_gets_no_time(orin):
    orin.is_busy = lambda: True
    row = measured_row()
    assert (row.status, row.reason, row.time_s, row.energy_j) == ("skipped", SHARED_OUT, None, None)
    assert row.error < 1e-6
    assert cli("run", "--like", "latest").code == 3


def test_the_user_may_time_beside_a_busy_program(orin, monkeypatch):
    orin.is_busy = lambda: True
    monkeypatch.setenv(sharing.ALLOW_SHARED, "1")
    assert measured_row().status == "ok"


def test_a_program_that_starts_in_the_energy_window_costs_only_the_joules(orin):
    orin.is_busy = lambda: orin.time_s > 6
    row = measured_row()
    assert (row.status, row.energy, row.power_w) == ("ok", None, None)
    assert "another process" in row.missing["energy_j"]


def test_a_soak_that_another_program_joins_has_no_settled_rate(orin):
    orin.is_busy = lambda: orin.time_s > 10
    outcome = cli("soak", "--duration", "12s", "--device", "cpu", "--sizes", "96")
    assert store.open_run().soak.settled_tflops is None
    assert "Other programs were at work" in outcome.out
    assert "other programs shared" in cli("recommend", "latest").err
    assert cli("soak", "--device", "cpu", "--sizes", "96").code == 2


def test_a_soak_that_another_program_joined_does_not_pass_the_gate(orin):
    soaks = []
    for _ in range(2):
        orin.is_busy = lambda start_s=orin.time_s: orin.time_s > start_s + 8
        soaks.append(gemmeter.soak("10s", **SMALL))
    assert gemmeter.compare(*soaks).exit_status == 3


@contextmanager
def busy_neighbour():
    program = (
        "import torch; a = torch.ones(2048, 2048, device='cuda:0'); a @ a; print(flush=True)\n"
        "while True: a @ a"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            yield
        finally:
            other.kill()


@pytest.mark.gpu
def test_a_real_busy_program_leaves_a_row_without_a_time(monkeypatch):
    monkeypatch.delenv(sharing.ALLOW_SHARED)
    with busy_neighbour():
        run = gemmeter.run(kernels="vendor", dtypes="fp16", sizes=1024, energy=False)
    assert [(row.status, row.reason) for row in run.results] == [("skipped", SHARED_OUT)]
