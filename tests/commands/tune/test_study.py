"""`gemmeter tune` on a simulated card, and the profile that it leaves for `gemmeter.matmul`."""

from itertools import islice

import pytest
import torch
from fakes.cli import gemmeter as command_line

import gemmeter
from gemmeter.commands.info.study import _profile_state
from gemmeter.commands.tune.shapes import ShapeLimits, cube, random_shapes
from gemmeter.dropin.dispatch import Declined, Route, choose_for
from gemmeter.kernels.gpu import profiles
from gemmeter.kernels.gpu.arch import gpu_at, profile_kind
from gemmeter.kernels.gpu.plan import meta_tensors
from gemmeter.kernels.gpu.views import signature_of
from gemmeter.records.environment import Device
from gemmeter.records.problem import Problem
from gemmeter.records.profile import Profile

pytest.importorskip("triton")

LARGE = Problem(m=4096, n=4096, k=4096, dtype="fp32")
ODD = Problem(m=4095, n=4095, k=4095, dtype="bf16")


@pytest.fixture
def simulate(monkeypatch):
    from fakes.tunable_gpu import TunableGpu

    yield lambda **traits: TunableGpu(monkeypatch, **traits)
    gpu_at.cache_clear()


def route(problem, is_symmetric=False):
    a, b, _ = map(signature_of, meta_tensors(problem))
    return choose_for(a, b, gpu_at(0), (is_symmetric, False, False))


def gains_on_other_shapes(card, dtype):
    others = islice(random_shapes(dtype, ShapeLimits(1e9, 3e11, 2e9), seed=7), 60)
    return [card.gain(drawn) for drawn in others if isinstance(route(*drawn), Route)]


@pytest.mark.slow
def test_an_unknown_card_gets_the_products_that_it_gains_on(simulate):
    card = simulate()
    assert route(LARGE) is Declined.UNTUNED
    outcome = command_line("tune", "--shapes", 100)
    assert outcome.code == 0
    assert (
        "Proved right on this GPU: fp32, bf16, fp16, int8, fp64, complex64 and complex128"
        in outcome.out
    )
    assert "fp8: this kernel needs compute capability 8.9" in outcome.out
    assert isinstance(route(LARGE), Route)
    assert isinstance(route(ODD), Route)
    aligned = Problem(m=8192, n=8192, k=8192, layout="rc", dtype="bf16")
    assert route(aligned) is Declined.NO_GAIN
    assert isinstance(route(aligned, is_symmetric=True), Route)
    for dtype in ("fp32", "fp16", "complex128"):
        gains = gains_on_other_shapes(card, dtype)
        assert len(gains) > 15
        assert min(gains) > 0.95
    assert not gains_on_other_shapes(card, "int8")


@pytest.mark.slow
def test_what_is_slower_or_wrong_stays_with_pytorch(simulate):
    geforce = simulate(fp32=50, fp16=160, fp64=1.3)
    geforce.wrong = {"fp16"}
    outcome = command_line("tune", "--shapes", 100)
    assert outcome.code == 1
    assert "fp16: crashed: an illegal memory access" in outcome.out
    assert route(LARGE) is Declined.NO_GAIN
    assert isinstance(route(LARGE.model_copy(update={"dtype": "fp64"})), Route)
    assert route(ODD.model_copy(update={"dtype": "fp16"})) is Declined.UNPROVED
    assert isinstance(route(ODD), Route)


@pytest.mark.slow
def test_a_loss_on_a_fresh_shape_overrules_the_model(simulate):
    simulate().slow_in_a_loop = {"fp32"}
    tuning = gemmeter.tune(shapes=100, progress=False)
    lost = [gain for gain in tuning.gains if gain.family == "fp32"]
    assert any(gain.predicted > 2 for gain in lost)
    assert all(gain.measured is None for gain in lost)
    assert not any(isinstance(route(*gain.drawn), Route) for gain in lost)


@pytest.mark.slow
@pytest.mark.parametrize("gain", [0.97, 1.07])
def test_a_small_gain_is_taken_only_at_the_full_rates(simulate, gain):
    card, largest = simulate(fp16=900), cube("int8", 8192)
    for _ in range(5):
        card.int8 *= card.gain(largest) / gain
    gemmeter.tune(shapes=100, progress=False)
    assert route(*cube("int8", 8064)) is Declined.NO_GAIN
    assert isinstance(route(*largest), Route) == (gain > 1)


def test_the_shipped_profile_is_as_tune_sealed_it_but_allows_for_a_slow_host(monkeypatch):
    made = Profile.model_validate_json((profiles._KERNELS / "sm90/profile.json").read_bytes())
    assert made.checksum == profiles._checksum(made)
    monkeypatch.setattr(profiles, "_SLOW_HOST_US", 2 * made.pytorch_host_us)
    assert profiles.shipped("sm90").host_us == pytest.approx(2 * made.host_us)
    monkeypatch.setattr(profiles, "_SLOW_HOST_US", made.pytorch_host_us / 2)
    assert profiles.shipped("sm90").host_us == made.host_us


@pytest.mark.parametrize("idle_looks", [0, pytest.param(50, marks=pytest.mark.slow)])
def test_timings_beside_another_program_are_not_stored(simulate, idle_looks):
    simulate().idle_looks = idle_looks
    outcome = command_line("tune", "--shapes", 100)
    assert outcome.code == 2
    assert "another program is at work on the Test GPU" in outcome.err
    gpu_at.cache_clear()
    assert route(LARGE) is Declined.UNTUNED


def test_there_is_nothing_to_tune_on_turing(simulate):
    simulate(capability=(7, 5))
    outcome = command_line("tune")
    assert outcome.code == 2
    assert "needs compute capability 8.0" in outcome.err


@pytest.mark.slow
def test_there_is_nothing_to_tune_on_a_cpu():
    outcome = command_line("tune", "--device", "cpu")
    assert outcome.code == 2
    assert "tune needs an NVIDIA GPU" in outcome.err


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda text: text, "tuned"),
        (lambda text: text[:-20], "damaged"),
        (lambda text: text.replace('"host_us": ', '"host_us": 1'), "damaged"),
        (lambda text: "\0\xff", "damaged"),
        ("triton", "stale"),
        ("torch", "stale"),
        ("driver", "stale"),
        ("arch", "missing"),
    ],
)
def test_only_a_sound_profile_for_this_software_is_followed(simulate, monkeypatch, change, state):
    simulate(capability=(8, 6))
    kind = profile_kind(0, (8, 6))
    update = {"made_with": kind.made_with(), "kernels": {}}
    path = profiles.store(kind, profiles.shipped("sm90").model_copy(update=update))
    match change:
        case "triton":
            monkeypatch.setattr(profiles, "triton_version", lambda: "9.9")
        case "torch":
            monkeypatch.setattr(torch, "__version__", "9.9")
        case "driver":
            monkeypatch.setattr("gemmeter.devices.nvml.driver_version", lambda: "999")
        case "arch":
            monkeypatch.setenv("GEMMETER_ARCH", "sm80")
        case _:
            path.write_text(change(path.read_text()))
    assert _profile_state(Device(id="cuda:0", name="Test GPU")) == state
    assert (route(LARGE) is Declined.UNTUNED) == (state != "tuned")
