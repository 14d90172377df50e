"""`fleet rank` and the report on folders of run files."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from fakes.cli import gemmeter
from fakes.fleet import gpu_run, healthy_runs, save

from gemmeter import fleet
from gemmeter.commands.fleet import collecting
from gemmeter.commands.fleet import section as section
from gemmeter.commands.fleet.rank_options import RankOptions
from gemmeter.records import store
from gemmeter.render.blocks import Figure
from gemmeter.render.subject import Subject


@pytest.fixture
def folder(tmp_path):
    hot = gpu_run(16, 0.85, reasons=["software thermal"], temperature_c=87)
    hot.environment.host = "[red]<b>gpu002"
    save(tmp_path / "runs", [*healthy_runs(16), hot])
    return tmp_path / "runs"


def test_a_stored_run_is_ranked_by_its_label():
    (run := gpu_run(0, 1.0)).label = "rented"
    with store.create(run):
        pass
    assert len(fleet.rank("rented").devices) == len(fleet.rank("latest").devices) == 1


def test_the_slow_gpu_is_printed_with_what_it_takes_to_pull_it(folder):
    code, printed, _ = gemmeter("fleet", "rank", folder)
    assert code == 1
    for text in ("[red]<b>gpu002 GPU 0", "GPU-00000010-north", "00000000:18:00.0"):
        assert text in printed
    assert "hot: throttled by software thermal; 87 °C (peers 62)" in printed
    assert printed.endswith("Retest on north: [red]<b>gpu002\n")


def test_a_healthy_fleet_exits_0_with_nothing_to_retest(tmp_path):
    save(tmp_path, healthy_runs(16))
    assert gemmeter("fleet", "rank", tmp_path, "--retest")[:2] == (0, "\n")
    assert gemmeter("fleet", "rank", tmp_path, "--all").out.count(" ok") == 16


def test_the_smallest_effect_can_be_raised(tmp_path):
    save(tmp_path, [*healthy_runs(16), gpu_run(16, 0.85)])
    assert gemmeter("fleet", "rank", tmp_path).code == 1
    assert gemmeter("fleet", "rank", tmp_path, "--min-effect", "20%").code == 0
    assert gemmeter("fleet", "rank", tmp_path, "--min-effect", "20").code == 0
    assert gemmeter("fleet", "rank", tmp_path, "--min-effect", "0.2").code == 2


def test_a_gpu_that_was_not_judged_is_shown_among_many_healthy_ones(tmp_path):
    runs = healthy_runs(24)
    runs[20].results[0].status = "skipped"
    save(tmp_path, runs)
    code, printed, _ = gemmeter("fleet", "rank", tmp_path)
    assert (code, bool(re.search("gpu002 GPU 4.*not ranked", printed))) == (3, True)


@pytest.mark.parametrize("is_one_name", [True, False])
def test_devices_with_one_name_are_told_apart_by_their_uuids(tmp_path, is_one_name):
    runs = healthy_runs(24)[::8]
    for run in runs if is_one_name else ():
        run.environment.host = "vm"
    save(tmp_path, runs)
    printed = gemmeter("fleet", "rank", tmp_path).out
    assert {run.environment.device_uuid in printed for run in runs} == {is_one_name}


def test_a_typical_speed_names_its_kernel():
    printed = gemmeter("fleet", "rank", Path(__file__).parents[3] / "results/default.json").out
    assert re.search(r"fp32 burst \d+ \(split\)", printed)


@pytest.mark.parametrize("readers", [1, 2])
@pytest.mark.parametrize(
    "content", [b"", b'{"format": 1, "cre', b"\xff\xfe", b"[1]", b'{"format": 99}']
)
def test_a_damaged_file_is_named_and_does_not_stop_the_rest(folder, monkeypatch, content, readers):
    monkeypatch.setattr(collecting, "FILES_PER_TASK", 2)
    monkeypatch.setattr(collecting, "MAX_READERS", readers)
    (folder / "00003.json").write_bytes(content)
    ranking = fleet.rank(folder)
    assert (len(ranking.devices), len(ranking.outliers)) == (16, 1)
    (message,) = ranking.unreadable
    assert "00003.json" in message


def test_a_damaged_file_alone_is_reason_to_exit_1(tmp_path):
    save(tmp_path, healthy_runs(8))
    os.mkfifo(tmp_path / "pipe.json")
    code, printed, _ = gemmeter("fleet", "rank", tmp_path)
    assert (code, "pipe.json is not an ordinary file" in printed) == (1, True)


def test_copies_links_hidden_files_and_a_saved_ranking_change_nothing(folder):
    before = gemmeter("fleet", "rank", folder, "--json").out
    (folder / "ranking.json").write_text(before)
    (folder / "._00001.json").write_bytes(b"\0\5")
    (folder / "loop").symlink_to(folder)
    (folder / "COPY.JSON").write_bytes(b"\xef\xbb\xbf" + (folder / "00001.json").read_bytes())
    after = fleet.rank(folder, folder)
    assert (len(after.devices), after.unreadable) == (17, [])
    assert after.retest == json.loads(before)["retest"]


@pytest.mark.slow
def test_a_ranking_can_be_written_into_the_folder_that_it_ranks(tmp_path):
    save(tmp_path, healthy_runs(8))
    with (tmp_path / "ranking.json").open("w") as stream:
        command = [sys.executable, "-m", "gemmeter", "fleet", "rank", tmp_path, "--json"]
        assert subprocess.run(command, stdout=stream).returncode == 0


def test_a_kernel_that_failed_its_check_is_not_blamed_on_the_gpu(tmp_path):
    checked = gpu_run(0, hour=1).model_copy(update={"kind": "check"})
    checked.results[0].status = "wrong"
    save(tmp_path, [*healthy_runs(8), checked])
    assert fleet.rank(tmp_path).outliers == []


def test_clusters_with_the_same_node_names_are_ranked_together_and_retested_apart(tmp_path):
    save(tmp_path / "north", [*healthy_runs(8), gpu_run(8, 0.7)])
    save(
        tmp_path / "south", [*healthy_runs(16, cluster="south"), gpu_run(16, 0.8, cluster="south")]
    )
    ranking = fleet.rank(tmp_path)
    assert [group.devices for group in ranking.groups] == [26]
    assert ranking.retest_by_cluster == {"north": ["gpu001"], "south": ["gpu002"]}


def test_runs_that_were_made_one_by_one_are_ranked_too(tmp_path):
    runs = [*healthy_runs(4), gpu_run(8, 0.7)]
    for run in runs:
        run.fleet = None
    save(tmp_path, runs)
    assert fleet.rank(tmp_path).retest == ["gpu001"]


@pytest.mark.parametrize(("name", "message"), [("", "no run files"), ("absent", "no folder")])
def test_a_folder_with_nothing_to_rank_is_refused(tmp_path, name, message):
    code, _, complaint = gemmeter("fleet", "rank", tmp_path / name)
    assert (code, message in complaint) == (2, True)


@pytest.mark.slow
def test_ranking_needs_no_pytorch(folder):
    code = f"import gemmeter, sys; gemmeter.fleet.rank({str(folder)!r});"
    code += "print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.slow
def test_the_page_opens_with_the_slow_gpu_and_keeps_its_name_as_text(folder, tmp_path):
    assert gemmeter("report", folder, "--out", tmp_path / "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert "1 of 17 devices is an outlier." in page
    assert "GPU-00000010-north" in page
    assert "<b>gpu002" not in page


def test_the_fleet_view_plots_speed_against_place_temperature_and_clock():
    subject = Subject.of(healthy_runs(4))
    built = section.build(subject, section.rank(subject, RankOptions()))
    (figure,) = (block for block in built.blocks if block and isinstance(block, Figure))
    assert list(figure.panels) == ["Slowest to fastest", "Against temperature", "Against clock"]


def test_repeated_runs_of_one_machine_are_no_fleet():
    runs = [gpu_run(0, hour=hour).model_copy(update={"fleet": None}) for hour in range(4)]
    assert section.rank(Subject.of(runs), RankOptions()) is None
