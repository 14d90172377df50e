"""What `gemmeter tune` learns about a GPU: which of our kernels are right there, and how fast."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat

from gemmeter.records.base import Record
from gemmeter.records.problem import DType

ProfileState = Literal["tuned", "shipped", "missing", "stale", "damaged"]
FULL_RATE_SIDE = 8192
"""If M, N and K all reach this, the model errs about as it does on the cube of this side."""


class TileCosts(Record):
    step_us: NonNegativeFloat
    """An SM takes this long for one step along K."""
    tile_us: NonNegativeFloat
    """It takes this long to start a tile and to store it."""
    lone_share: NonNegativeFloat = 0
    """A tile takes this much longer where no other shares its SM."""


class KernelCosts(Record):
    """These describe one of our kernels closely enough to choose its tiles."""

    tiles: dict[str, TileCosts]
    """The keys are sizes, such as 64x128."""
    launch_us: NonNegativeFloat
    memory_us_per_mb: NonNegativeFloat
    prepare_us: NonNegativeFloat
    prepare_us_per_mb: NonNegativeFloat
    k_split_us: NonNegativeFloat
    add_us_per_mb: NonNegativeFloat
    ragged_write_ns: NonNegativeFloat
    """Each entry of a C with unaligned rows costs this."""
    serial_share: NonNegativeFloat = 0.2
    """This share of those writes is not hidden behind the next tile's sums."""
    straddling_line_ns: NonNegativeFloat
    """Each row of a step's tiles costs this, and twice this if it starts inside a sector."""


class Roofline(Record):
    """These describe a kernel whose tiles are not ours to choose."""

    launch_us: NonNegativeFloat
    tflops: PositiveFloat
    memory_us_per_mb: NonNegativeFloat


class Profile(Record):
    """A family is a kind of product for which cuBLAS has kernels of its own."""

    made_with: dict[str, str | None]
    """The GPU and the software. The profile holds while none of them changes."""
    proved: list[DType]
    """Our kernels for these types were right on this GPU. No others are used."""
    kernels: dict[str, KernelCosts]
    residues: dict[str, Roofline] = {}
    """By family, `split` in FP64 and the complex types. The rates count 2MNK operations."""
    cublas: dict[str, Roofline]
    """By family, cuBLAS at its best: few shapes run faster, and many run slower."""
    margins: dict[str, PositiveFloat]
    """A product is taken if its predicted gain is above its family's margin."""
    full_rate_margins: dict[str, PositiveFloat] = {}
    """These replace the margins where M, N and K all reach FULL_RATE_SIDE."""
    host_us: NonNegativeFloat
    """In a loop, Python takes this long over a product that runs on our kernels."""
    pytorch_host_us: PositiveFloat
    """It takes this long over `torch.matmul`, which tells how fast the host is."""
    checksum: str | None = None

    def __eq__(self, other: object) -> bool:
        return self is other

    # Every call of `matmul` hashes its GPU, and with it this.
    __hash__ = object.__hash__
