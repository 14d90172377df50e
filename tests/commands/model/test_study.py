import json
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from fakes.cli import gemmeter as cli
from fakes.configs import TINY_LLAMA, saved
from fakes.worker import InlineWorker

import gemmeter
from gemmeter.measure.runner import Runner
from gemmeter.parsing.shapes import read_shapes_file

QUICK = [
    "--device",
    "cpu",
    "--tokens",
    "16",
    "--no-energy",
    "--cache",
    "warm",
    "--time-cap",
    "0.02",
]


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setattr("gemmeter.measure.study.Runner", partial(Runner, InlineWorker()))
    return saved(tmp_path, TINY_LLAMA)


def test_list_prints_a_shapes_file_and_keeps_its_notes_apart(config, tmp_path):
    code, out, err = cli("model", config, "--list", "--phase", "decode", "--batch", "8")
    (tmp_path / "shapes.csv").write_text(out)
    assert code == 0
    assert out.startswith("m,n,k,count,")
    assert (8, 192, 64, 1, "rc", "fp32", 6) in read_shapes_file(tmp_path / "shapes.csv").rows
    assert "Left out: fused attention (3 calls" in err
    assert not gemmeter.records.store.history().runs


def test_list_names_the_options_that_it_has_no_use_for(config):
    assert "no use" not in cli("model", config, "--list", "--tokens", "4", "--tp", "2").err
    err = cli("model", config, "--list", "--dtypes", "bf16,fp8", "--cache", "warm").err
    assert "not in fp8" in err and "no use for --cache" in err


@pytest.mark.slow
def test_a_model_is_measured_into_an_ordinary_run(config, tmp_path):
    path = tmp_path / "run.json"
    code, out, _ = cli("model", config, *QUICK, "--dtypes", "fp32,fp64", "--out", path)
    run = gemmeter.open_run(path)
    assert (code, run.kind, run.complete) == (0, "model", True)
    assert run.plan.time_cap_s == 0.02
    assert [row.case for row in run.results] == run.plan.cases
    assert {row.status for row in run.results} == {"ok"}
    assert sum(share.time_share for share in gemmeter.breakdown(run).shares) == pytest.approx(1)
    for words in ("lm_head", "pad 1001 to 1024", "in fp64", "fused attention"):
        assert words in out
    assert "gemmeter.matmul" not in out
    assert max(map(len, out.splitlines())) <= 100
    assert run.command[:3] == ["gemmeter", "model", str(config)]
    assert len(json.loads(cli("compare", path, path, "--json").out)["rows"]) == len(run.results)


def test_a_model_too_large_to_measure_cannot_tell(tmp_path, config):
    saved(tmp_path, TINY_LLAMA | {"num_hidden_layers": 0, "vocab_size": 2**31})
    code, out, _ = cli("model", config, "--device", "cpu", "--no-energy", "--tokens", "2048")
    assert (code, "of memory" in " ".join(out.split())) == (3, True)


@pytest.mark.slow
def test_captured_code_is_measured_too(config):
    with gemmeter.capture() as seen:
        torch.ones(5, 8, 16) @ torch.ones(5, 16, 32)
    run = gemmeter.model(seen, device="cpu", dtypes="fp32", energy=False, progress=False)
    [share] = gemmeter.breakdown(run).shares
    assert (share.product.batch, share.time_share) == (5, 1)
    with pytest.raises(gemmeter.InputError, match="tokens applies to a configuration"):
        gemmeter.model(seen, tokens=8)


def test_a_module_is_not_taken_for_a_configuration():
    with pytest.raises(gemmeter.InputError, match=r"Linear is no configuration.*capture"):
        gemmeter.model(torch.nn.Linear(2, 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--dtypes", "fp7"], "--dtypes"),
        (["--tokens", "0"], "--tokens"),
        (["--phase", "serve", "--list"], "--phase"),
        (["--list", "--out", "x.json"], "redirect"),
        (["--out", "config.json"], "already exists"),
    ],
)
def test_bad_options_exit_2(config, arguments, cause, monkeypatch):
    monkeypatch.chdir(config.parent)
    code, out, err = cli("model", config, *arguments)
    assert (code, out, cause in err) == (2, "", True)


@pytest.mark.parametrize("installed", [[], [SimpleNamespace(version="4.57.1")]])
def test_without_a_recent_transformers_it_names_the_extra(config, monkeypatch, installed):
    monkeypatch.setattr("gemmeter.commands.model.study.distributions", lambda name: installed)
    code, _, err = cli("model", config, "--list")
    assert (code, ".[model]" in err) == (2, True)
