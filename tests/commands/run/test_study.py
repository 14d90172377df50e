"""`gemmeter run` and `info`, with the worker's tasks run in this process."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from fakes.cli import gemmeter as command_line
from fakes.fleet import like_real, take_as_standard
from fakes.worker import InlineWorker

import gemmeter
from gemmeter.commands.info import study
from gemmeter.kernels import vendor
from gemmeter.measure import planning, runner
from gemmeter.measure.study import git_commit
from gemmeter.records import store

SMALL = ["--device", "cpu", "--kernels", "vendor", "--dtypes", "fp32", "--no-energy"]


@pytest.fixture(autouse=True)
def inline(monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "Worker", InlineWorker)
    monkeypatch.setattr(study, "Worker", InlineWorker)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def interrupted(monkeypatch):
    """A run of two sizes that was stopped after the first."""
    calls = vendor.KERNEL.calls

    def stop_at_16(problem, device):
        if problem.m == 16:
            raise KeyboardInterrupt
        return calls(problem, device)

    with monkeypatch.context() as patch:
        patch.setattr(vendor.KERNEL, "calls", stop_at_16)
        return command_line(*SMALL, "--sizes", "8,16", "--out", "my run.json")


@pytest.mark.slow
def test_a_run_prints_its_table_and_saves_its_file():
    code, out, err = command_line(*SMALL, "--shapes", "3x5x7", "--label", "[b]", "--note", "hi")
    assert code == 0
    assert "3x5x7" in out
    assert str(store.find("[b]")) in err
    saved = json.loads(store.find("[b]").read_text())
    assert (saved["format"], saved["note"], saved["complete"]) == (2, "hi", True)
    assert saved["environment"].keys() >= {"host", "device_name", "device_uuid"}
    [row] = saved["results"]
    assert (row["m"], row["n"], row["k"], row["status"], row["energy_j"]) == (3, 5, 7, "ok", None)


@pytest.mark.slow
def test_like_and_the_recorded_command_both_repeat_the_plan():
    options = {"device": "cpu", "kernels": ["vendor"], "dtypes": "fp32", "energy": False}
    first = gemmeter.run(**options, shapes=[(2, 3, 4)], seed=5, call_limit_s=1, progress=False)
    assert first == gemmeter.open_run("latest")
    second = gemmeter.run(like="latest", progress=False)
    assert command_line(*second.command[1:]).code == 0
    plans = [store.open_run(entry.path).plan for entry in store.history().runs]
    assert plans == [first.plan] * 3


@pytest.mark.slow
def test_the_command_of_a_changed_repeat_parses_and_repeats_it():
    command_line(*SMALL, "--sizes", "8", "--seed", "1", "--label", "first")
    changed = gemmeter.run(like="first", seed=2, device="cpu", progress=False)
    assert command_line(*changed.command[1:]).code == 0
    assert (store.open_run().plan, changed.plan.seed) == (changed.plan, 2)


def test_a_run_knows_its_file_and_equals_a_copy_of_it(tmp_path):
    run = gemmeter.run(device="cpu", kernels="split", sizes=8, out="a.json", progress=False)
    copy = gemmeter.open_run(shutil.copy("a.json", "b.json"))
    assert (run.path, copy.path, copy) == (tmp_path / "a.json", tmp_path / "b.json", run)


@pytest.mark.slow
def test_an_interrupted_run_is_finished_by_the_command_that_it_prints(interrupted):
    assert interrupted.code == 130
    begun = store.open_run("my run.json")
    assert (begun.complete, len(begun.results)) == (False, 1)
    hint = shlex.split(interrupted.err.partition("To finish: gemmeter")[2])
    assert command_line(*hint).code == 0
    finished = store.open_run("my run.json")
    assert finished.complete
    assert finished.results[0] == begun.results[0]
    assert [row.m for row in finished.results] == [8, 16]


@pytest.mark.slow
def test_resume_takes_the_first_command_again_but_no_other(interrupted):
    again = [*SMALL, "--resume", "my run.json", "--out", "my run.json"]
    assert "other options" in command_line(*again, "--sizes", "8,32").err
    assert "--out cannot move" in command_line("--resume", "latest", "--out", "b.json").err
    assert command_line(*again, "--sizes", "8,16").code == 0


@pytest.mark.slow
def test_resume_on_another_machine_is_refused_and_changes_nothing(interrupted, tmp_path):
    path = tmp_path / "my run.json"
    moved = json.loads(path.read_text())
    moved["environment"]["device_name"] = "Another CPU"
    path.write_text(json.dumps(moved))
    code, _, err = command_line("--resume", path, "--label", "new")
    assert (code, "was Another CPU" in err) == (2, True)
    assert path.read_text() == json.dumps(moved)


def test_a_wrong_row_exits_1_and_a_skipped_one_does_not(monkeypatch):
    monkeypatch.setattr(vendor.KERNEL, "calls", lambda *_: {"zeros": lambda a, b, c: c.zero_()})
    code, out, _ = command_line(*SMALL, "--sizes", "8")
    assert (code, "gave a wrong result" in out) == (1, True)
    code, out, _ = command_line("--device", "cpu", "--kernels", "split", "--sizes", "8")
    assert (code, "does not run on cpu" in out) == (0, True)


def test_a_size_that_no_memory_holds_is_a_skipped_row():
    assert command_line(*SMALL, "--sizes", "2000000000").code == 0
    assert "memory" in store.open_run().results[0].reason


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "taken.json"], "already exists"),
        (["--out", "taken.json/run.json"], "not a folder"),
        (["--sizes", "abc"], "'abc'"),
        (["--shapes-file", "absent.csv"], "absent.csv"),
        (["--call-limit", "nan"], "--call-limit"),
        (["--label", "latest"], "--label"),
        (["--like", "taken.json"], "damaged"),
        (["--resume", "latest"], "no runs"),
    ],
)
def test_bad_input_exits_2_before_any_worker_starts(monkeypatch, tmp_path, arguments, cause):
    monkeypatch.setattr(runner, "Worker", None)
    (tmp_path / "taken.json").write_text("precious")
    code, out, err = command_line(*arguments)
    assert (code, out, cause in err) == (2, "", True)
    assert (tmp_path / "taken.json").read_text() == "precious"


def test_info_gives_watts_or_the_reason_for_none(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMMETER_SYSROOT", str(tmp_path))
    described = json.loads(command_line("info", "--device", "cpu", "--json").out)
    assert (described["power_w"], described["power_source"]) == (None, None)
    assert described["missing"]["power_w"] in " ".join(
        command_line("info", "--device", "cpu").out.split()
    )


def test_info_explains_a_gpu_that_cannot_be_used(monkeypatch):
    monkeypatch.setattr("gemmeter.devices.cuda.why_unavailable", lambda: "the driver is too old")
    monkeypatch.setattr("gemmeter.devices.cuda.driven_gpus", lambda: ["NVIDIA L4"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "NVIDIA L4: the driver is too old" in gemmeter.info().notes[0]
    assert command_line("--sizes", "8").code == 2


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_run_records_the_commit_and_whether_files_had_changed(tmp_path):
    def git(*arguments):
        author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *author, *arguments], text=True).strip()

    git("init", "-q")
    assert git_commit() is None
    (tmp_path / "kernel.py").write_text("first")
    git("add", "kernel.py")
    git("commit", "-qm", "First")
    assert git_commit() == git("rev-parse", "HEAD")
    (tmp_path / "kernel.py").write_text("second")
    assert git_commit() == git("rev-parse", "HEAD") + "-dirty"


@pytest.mark.slow
def test_quick_cannot_tell_on_a_cpu(monkeypatch):
    monkeypatch.setattr(planning, "SWEEP_SIZES", (64,))
    code, out, _ = command_line("--quick", "--device", "cpu")
    assert (code, "Cannot tell whether" in out) == (3, True)
    assert {row.kernel for row in store.open_run().results} == {"vendor"}


@pytest.mark.parametrize(("speed", "status"), [(1, 0), (0.915, 3), (0.85, 1)])
def test_only_quick_exits_by_the_verdict(monkeypatch, speed, status):
    real = store.open_run(Path(__file__).parents[3] / "results" / "default-h100.json")
    take_as_standard(monkeypatch, real)
    Path("run.json").write_text(like_real(real, 0, speed).model_dump_json())
    assert command_line("--resume", "run.json").code == 0
    assert command_line("--resume", "run.json", "--quick").code == status


@pytest.mark.parametrize("words", [["--sizes", "64"], ["--no-energy"], ["--inputs", "zeros"]])
def test_quick_takes_no_plan(words):
    code, _, err = command_line("--quick", *words)
    assert (code, "--quick chooses its own rows" in err) == (2, True)
