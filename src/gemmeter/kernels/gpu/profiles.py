"""Keeping the profiles that `gemmeter tune` makes, and finding the one that holds."""

import re
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch

from gemmeter.devices.readings import or_none
from gemmeter.devices.toolchain import triton_version
from gemmeter.records.files import write_atomically
from gemmeter.records.home import home
from gemmeter.records.profile import Profile, ProfileState

_KERNELS = Path(__file__).parents[1]
_SLOW_HOST_US = 28
"""A profile's `pytorch_host_us` is about this on the slower hosts that we have seen."""


class ProfileKind(NamedTuple):
    """GPUs of one kind share their profile."""

    name: str
    sm_count: int
    arch: str

    @property
    def folder(self) -> Path:
        return home() / "profiles" / re.sub(r"\W+", "-", f"{self.name} {self.sm_count} {self.arch}")

    @property
    def path(self) -> Path:
        """Each set of software has its own file, so that environments can share a home."""
        return self.folder / f"{_digest(repr(self.made_with()).encode())}.json"

    def made_with(self) -> dict[str, str | None]:
        from gemmeter.devices.nvml import driver_version

        # A checkout's kernels change while its version does not.
        source = b"".join(path.read_bytes() for path in sorted(_KERNELS.rglob("*.py")))
        return {
            "gpu": f"{self.name}, {self.sm_count} SMs",
            "arch": self.arch,
            "driver": or_none(driver_version),
            "torch": str(torch.__version__),
            "triton": triton_version(),
            "gemmeter": f"{version('gemmeter')}, kernels {_digest(source)}",
        }


def store(kind: ProfileKind, profile: Profile) -> Path:
    sealed = profile.model_copy(update={"checksum": _checksum(profile)})
    write_atomically(kind.path, sealed.model_dump_json(indent=2) + "\n")
    return kind.path


def stored(kind: ProfileKind) -> tuple[ProfileState, Profile | None]:
    try:
        if not any(kind.folder.glob("*.json")):
            return "missing", None
        profile = Profile.model_validate_json(kind.path.read_bytes())
    except FileNotFoundError:
        return "stale", None
    except (OSError, ValueError):
        return "damaged", None
    if profile.checksum != _checksum(profile):
        return "damaged", None
    return ("tuned", profile) if profile.made_with == kind.made_with() else ("stale", None)


def shipped(arch_name: str) -> Profile:
    """Read a profile that `gemmeter tune` made elsewhere. This host is taken to be a slow one."""
    profile = Profile.model_validate_json((_KERNELS / arch_name / "profile.json").read_bytes())
    profile.host_us *= max(1, _SLOW_HOST_US / profile.pytorch_host_us)
    return profile


def _checksum(profile: Profile) -> str:
    return _digest(profile.model_dump_json(exclude={"checksum"}).encode())


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]
