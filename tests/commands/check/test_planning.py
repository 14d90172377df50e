"""Kernels as their authors write them: with other arguments, arrays, formulas and variants."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from fakes.cli import gemmeter as command
from fakes.worker import InlineWorker

import gemmeter
from gemmeter.records.errors import InputError
from gemmeter.records.store import open_run

EXAMPLES = Path(__file__).parents[3] / "examples"
UNTIMED = {"device": "cpu", "max_size": 70, "trial_time_s": 0.005, "speed": False}
TIMED = UNTIMED | {"speed": True, "sizes": 64, "energy": False, "time_cap_s": 0.01}
MODEL = """
import torch
class {name}(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = torch.nn.Linear(features, 24)
    def forward(self, x, scale):
        return torch.tanh(self.linear({x}) * scale).sum(-1)
"""
INPUTS = """
def get_inputs(): return [torch.rand(3, 20, 256), 0.5]
def get_init_inputs(): return [256]
"""

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("gemmeter.measure.runner.Worker", InlineWorker)


def kinds(checked):
    return [fault.kind for fault in checked.verdict.faults]


def test_alpha_and_beta_are_tried_with_real_values():
    def sgemm(M, N, K, alpha, A, B, beta, C):
        C.copy_(alpha * A @ B + beta * C)

    def ignores_them(a, b, *, alpha=1.0, beta=0.0):
        return a @ b

    def bias_in_every_split(a, b, bias):
        return sum(a[:, k : k + 32] @ b[k : k + 32] + bias for k in range(0, len(b), 32))

    checked = gemmeter.check(sgemm, beta=0.5, **TIMED)
    assert checked and {(row.status, row.fused.beta) for row in checked.run.results} == {
        ("ok", 0.5)
    }
    assert kinds(gemmeter.check(ignores_them, **UNTIMED)) == ["wrong epilogue"]
    [fault] = gemmeter.check(bias_in_every_split, **UNTIMED).verdict.faults
    assert "the bias is multiplied by 3, not 1" in fault.message
    with pytest.raises(InputError, match="an argument named bias"):
        gemmeter.check(sgemm, bias=True, **UNTIMED)


def test_a_reference_says_what_is_computed_and_is_the_rival():
    layer, reference = (f"examples/linear_gelu.py:{name}" for name in ("layer", "reference"))
    checked = gemmeter.check(layer, reference=reference, **TIMED)
    checked.assert_right()
    assert [row.call for row in checked.run.results if row.kernel == "vendor"] == [
        "reference in PyTorch"
    ]
    assert {row.layout for row in checked.run.results} == {"rc"}

    def with_tanh(x, w, bias):
        return torch.nn.functional.gelu(x @ w.T + bias, approximate="tanh")

    assert kinds(gemmeter.check(with_tanh, reference=reference, **UNTIMED)) == ["low precision"]


def test_a_reference_that_only_transposes_keeps_the_products_own_bound():
    def linear(x, w):
        return x @ w.T

    assert gemmeter.check(lambda x, w: x.flip(1) @ w.flip(1).T, reference=linear, **UNTIMED)
    rounded = gemmeter.check(lambda x, w: x.half().float() @ w.T, reference=linear, **UNTIMED)
    assert "low precision" in kinds(rounded)


def test_a_broken_reference_is_not_held_against_the_kernel():
    with pytest.raises(InputError, match=r"the reference failed: .*NameError"):
        gemmeter.check(torch.mm, reference=lambda a, b: a @ b + absent, **UNTIMED)  # noqa: F821
    with pytest.raises(InputError, match="the reference takes bias"):
        gemmeter.check(torch.mm, reference=lambda a, b, bias: a @ b + bias, **UNTIMED)


@pytest.mark.parametrize(("x", "code"), [("x.flip(0).flip(0)", 0), ("x.half().float()", 1)])
def test_a_kernelbench_file_is_checked_as_it_stands(x, code):
    problem, new = MODEL.format(name="Model", x="x") + INPUTS, MODEL.format(name="ModelNew", x=x)
    for name, text in (("both.py", problem + new), ("problem.py", problem), ("new.py", new)):
        Path(name).write_text(text)
    options = "--device", "cpu", "--no-energy"
    assert command("check", "both.py", *options, "--time-cap", 0.01, "--out", "r.json").code == code
    assert {(row.m, row.n, row.k) for row in open_run("r.json").results} == {(60, 24, 256)}
    assert command("check", "new.py", "--reference", "problem.py", "--no-speed").code == code
    alone = command("check", "new.py", *options)
    assert alone.code == 2 and "--reference" in alone.err


def test_a_model_whose_result_needs_no_product_is_pointed_out():
    model = MODEL.format(name="Model", x="0 * x").replace("return ", "return 0 * ")
    Path("flat.py").write_text(f"{model}{INPUTS}class ModelNew(Model): pass\n")
    [note] = gemmeter.check("flat.py", speed=False, device="cpu").verdict.notes
    assert "without computing any product" in note


def test_a_numpy_function_gets_arrays_and_may_return_doubles():
    def by_rows(a, b):
        c = np.zeros((len(a), b.shape[1]))
        c[:] = np.matmul(a.astype(np.float64), b)
        return c

    checked = gemmeter.check(by_rows, **TIMED)
    assert checked and {row.status for row in checked.run.results} == {"ok"}


def test_each_combination_of_params_is_checked_and_ranked():
    Path("k.py").write_text("""
import time
STEP = 16
TWICE = 2 * STEP
def f(a, b, wait_ms):
    time.sleep(wait_ms / 1000)
    return sum(a[:, k : k + 32] @ b[k : k + 32] for k in range(0, len(b), TWICE))
""")
    checked = gemmeter.check("k.py:f", param={"STEP": [16, 8], "wait_ms": [0, 2]}, **TIMED)
    outcomes = {each.kernel: each.outcome for each in checked.verdict.variants}
    assert outcomes == {
        f"k.py:f[STEP={step}][wait_ms={wait}]": "right" if step == 16 else "wrong"
        for step in (16, 8)
        for wait in (0, 2)
    }
    [ratio] = checked.ratios
    assert not checked and ratio.row.kernel.endswith("[wait_ms=0]") and ratio.gain.low > 1
    assert checked.run.command.count("--param") == 2
    with pytest.raises(InputError, match="no such argument, and no such constant"):
        gemmeter.check("k.py:f", param=["wait_ms=0", "STPE=1,2"], **UNTIMED)


def test_a_rival_gets_a_paired_ratio_and_is_marked_as_not_tried():
    Path("k.py").write_text("def new(a, b): return a @ b\ndef old(a, b): return a @ b\n")
    options = "--max-size", 8, "--sizes", 8, "--no-energy", "--time-cap", 0.01
    code, out, _ = command(
        "check", "k.py:new", "--kernels", "k.py:old", "--device", "cpu", *options
    )
    assert code == 0 and "k.py:old*" in out and "checked only where it was timed" in out
    assert "k.py:old's speed (95%" in " ".join(out.split())


def test_the_file_says_unclear_until_the_check_has_ended():
    Path("k.py").write_text("""
import json, os
def f(a, b):
    if os.path.exists("r.json"):
        run = json.load(open("r.json"))
        assert run["check"]["outcome"] == "unclear" and not run["complete"]
        open("looked", "w").close()
    return a @ b
""")
    assert gemmeter.check("k.py:f", out="r.json", **TIMED)
    assert Path("looked").exists() and open_run("r.json").check.outcome == "right"
