import itertools
import pickle
from pathlib import Path

import pytest
from fakes.cli import gemmeter as cli
from fakes.jetson import CHIP
from fakes.simulated_orin import THROTTLED, SimulatedOrin, true_power_w

import gemmeter
from gemmeter.commands.soak import log
from gemmeter.commands.soak.view import view
from gemmeter.measure import sensing
from gemmeter.records import store
from gemmeter.render.terminal import as_text

SMALL = ("--device", "cpu", "--sizes", "96")


@pytest.fixture
def orin(tmp_path, monkeypatch):
    return SimulatedOrin(tmp_path / "board", monkeypatch)


def soak(duration):
    return gemmeter.soak(duration, device="cpu", sizes=96, progress=False).soak


@pytest.mark.slow
def test_a_board_that_stays_cool_settles_at_its_burst_rate(orin):
    found = soak("2min")
    assert (found.settled, found.throttling, found.slowed_from_s) == (True, {}, None)
    assert found.settled_tflops.value == pytest.approx(found.burst_tflops, rel=1e-3)
    assert found.settled_power_w == pytest.approx(true_power_w("25W", "vendor"), rel=0.01)
    assert found.points[-1].time_s == pytest.approx(120, abs=0.2)
    assert found.checks > 1000
    assert found.points[0].power_w is None, "the sensor has not caught up yet"


@pytest.mark.slow
def test_throttling_is_dated_and_explained(orin, tmp_path):
    orin.throttle_c = 62
    outcome = cli("soak", "--duration", "100s", *SMALL)
    found = store.open_run().soak
    began_s = orin.throttled_from_s - (orin.time_s - found.points[-1].time_s)
    assert 15 < began_s < 40
    assert found.throttling["thermal"].began_s == pytest.approx(began_s, abs=0.1)
    assert found.slowed_from_s == pytest.approx(began_s, abs=0.6)
    assert found.settled_tflops.value == pytest.approx(THROTTLED * found.burst_tflops, rel=1e-3)
    assert outcome.code == 0
    assert "Throttling (thermal) began at" in outcome.out
    assert "70% of the burst rate" in outcome.out
    gemmeter.write_report(["latest"], tmp_path / "soak.md")
    assert "Throttling (thermal) began at" in (tmp_path / "soak.md").read_text()


def test_a_board_that_is_still_warming_is_not_called_settled(orin):
    assert soak(35).settled is False


def test_a_short_soak_does_not_say_whether_it_settled(orin):
    assert soak(2).settled is None


@pytest.mark.slow
def test_memory_does_not_grow_with_the_duration(orin, monkeypatch):
    monkeypatch.setattr(log, "MOST_POINTS", 5)
    held, take = [], sensing.SensorPoller.take

    def counting_take(poller):
        held.append(sum(map(len, poller.readings.series.values())))
        return take(poller)

    monkeypatch.setattr(sensing.SensorPoller, "take", counting_take)
    short = soak(15)
    most_held = max(held)
    long = soak(90)
    assert len(short.points) == len(long.points) == 5
    assert len(pickle.dumps(long)) < 1.1 * len(pickle.dumps(short))
    assert max(held) < 1.1 * most_held


def test_one_entry_that_goes_wrong_later_ends_the_soak_with_no_rate(orin):
    def corrupt(out):
        if orin.time_s > 20:
            out[-1, -1] += 0.01

    orin.after_product = corrupt
    outcome = cli("soak", "--duration", "1h", *SMALL)
    run = store.open_run()
    assert (outcome.code, run.results[0].status, run.results[0].tflops) == (1, "wrong", None)
    assert (run.soak.settled_tflops, run.soak.burst_tflops) == (None, None)
    assert "wrong result" in outcome.out
    assert orin.time_s < 21


def test_a_kernel_that_stops_writing_cannot_pass_on_its_old_result(orin, monkeypatch):
    def stop_writing(_):
        if orin.time_s > 10:
            monkeypatch.setattr(
                "torch.matmul", lambda a, b, out=None: out if out is not None else a @ b
            )

    orin.after_product = stop_writing
    assert "wrong result" in soak(60).fault


def test_bits_that_change_within_the_bound_are_counted_and_are_no_fault(orin):
    wobble = itertools.cycle([1, 1 + 2**-23, 1 - 2**-23])
    orin.after_product = lambda out: out[0, :1].mul_(next(wobble))
    found = soak(3)
    assert found.fault is None
    assert found.changed_checks > 0


def test_ctrl_c_keeps_what_was_seen_so_far(orin):
    def interrupt(_):
        if orin.time_s > 40:
            raise KeyboardInterrupt

    orin.after_product = interrupt
    assert cli("soak", *SMALL).code == 130
    run = store.open_run()
    assert not run.complete
    assert len(run.soak.points) == 3
    assert run.soak.settled_tflops


def test_without_watts_the_rest_is_still_reported(orin):
    (orin.root / CHIP / "in1_label").unlink()
    outcome = cli("soak", "--duration", "2", *SMALL)
    assert outcome.code == 0
    assert "No power: the rails" in outcome.out
    assert "The temperature went from" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--duration", "soon"), "--duration"),
        (("--duration", "5ms"), "at least 1 s"),
        (("--sizes", "64,128"), "one product"),
        (("--kernels", "split", *SMALL), "cannot soak split"),
    ],
)
def test_bad_options_are_refused(orin, monkeypatch, arguments, cause):
    outcome = cli("soak", *arguments)
    assert outcome.code == 2
    assert cause in outcome.err


@pytest.mark.parametrize(("command", "can_resume"), [("soak", False), ("run", True)])
def test_only_a_command_that_can_resume_advises_it(tmp_path, command, can_resume):
    (tmp_path / "taken.json").write_text("mine")
    outcome = cli(command, *SMALL, "--out", tmp_path / "taken.json")
    assert (outcome.code, "--resume" in outcome.err) == (2, can_resume)


def test_a_soak_of_a_gpu_ends_with_the_verdict_on_it():
    run = gemmeter.open_run(Path(__file__).parents[3] / "results/soak.json")
    assert "Normal: this NVIDIA" in as_text(view(run))


@pytest.mark.slow
def test_a_kernel_that_crashes_its_process_ends_the_soak_as_a_failure(tmp_path):
    kernel = tmp_path / "crash.py"
    kernel.write_text(
        "import os, sys\n"
        "def product(a, b):\n"
        "    if 'gemmeter.commands.soak.load' in sys.modules:\n"
        "        os._exit(7)\n"
        "    return a @ b\n"
    )
    run = gemmeter.soak(60, kernels=f"{kernel}:product", device="cpu", sizes=32, progress=False)
    assert run.results[0].status == "failed"
    assert "exited with status 7" in run.soak.fault


@pytest.mark.gpu
def test_a_short_soak_on_the_gpu_reads_its_sensors():
    found = gemmeter.soak(4, sizes=2048, progress=False).soak
    assert (found.fault, found.missing.get("clock_mhz")) == (None, None)
    assert found.checks > 5
    assert found.settled_power_w > 0
