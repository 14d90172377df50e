"""Guards and settings for the whole suite."""

import pynvml
import pytest
from fakes.guard import real_programs_are_out_of_reach  # noqa: F401
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def real_gpu_settings_are_out_of_reach(monkeypatch):
    def refuse(*_):
        raise AssertionError("a test tried to change a real GPU's settings")

    for name in dir(pynvml):
        if name.startswith(("nvmlDeviceSet", "nvmlDeviceReset")):
            monkeypatch.setattr(pynvml, name, refuse)


@pytest.fixture(autouse=True, scope="session")
def tests_share_the_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEMMETER_ALLOW_SHARED_GPU", "1")
        yield


@pytest.fixture(autouse=True)
def private_store(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMMETER_HOME", str(tmp_path / "gemmeter-home"))
    monkeypatch.setenv("GEMMETER_POWER_NOTES", str(tmp_path / "power-notes"))


@pytest.fixture(autouse=True)
def stand_in_profile(request, private_store):
    """Lend Hopper's profile to a GPU that has none, so that `matmul` reaches our kernels there."""
    if not request.node.get_closest_marker("gpu"):
        return
    from gemmeter.kernels.gpu import profiles
    from gemmeter.kernels.gpu.arch import gpu_at, profile_kind
    from gemmeter.records.problem import STORAGE

    gpu, lent = gpu_at(0), profiles.shipped("sm90")
    if (gpu.profile and gpu.profile.made_with == lent.made_with) or gpu.capability < (8, 0):
        return
    kind = profile_kind(0, gpu.capability)
    lent.made_with = kind.made_with()
    lent.proved = [each for each in lent.proved if STORAGE[each].least_capability <= gpu.capability]
    profiles.store(kind, lent)
    gpu_at.cache_clear()
