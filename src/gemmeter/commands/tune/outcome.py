"""What the steps of `gemmeter tune` hand on, and what it returns. Nothing here needs PyTorch."""

from pathlib import Path
from typing import NamedTuple

from gemmeter.records.environment import Device
from gemmeter.records.problem import DType, Problem
from gemmeter.records.profile import Profile


class Drawn(NamedTuple):
    problem: Problem
    is_symmetric: bool = False
    """If so, B is A's own transpose."""


class Agenda(NamedTuple):
    device: Device
    training: dict[DType, list[Drawn]]
    """Each type that our kernels can do here has the shapes to which its costs are fitted."""
    fresh: list[Drawn]
    refusals: dict[DType, str]
    builds: int


class ShapeTimes(NamedTuple):
    drawn: Drawn
    cublas_us: float
    ours_us: dict[int, float]
    """The keys are places in the list of the problem's tilings."""


class Gain(NamedTuple):
    """Both figures are PyTorch's time over ours."""

    drawn: Drawn
    family: str
    predicted: float
    measured: float | None
    """This is None if the product was left to PyTorch."""


class Tuning(NamedTuple):
    gpu: str
    profile: Profile
    path: Path
    gains: list[Gain]
    """These are of fresh shapes, through `gemmeter.matmul` and by the wall clock."""
    faults: dict[DType, str]
    """Our kernels for these types were wrong or failed, and are not used."""
    refusals: dict[DType, str]
