"""What `gemmeter check` found out about a user's kernel."""

import math
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PositiveInt

from gemmeter.records.base import Record
from gemmeter.records.plan import Inputs
from gemmeter.records.problem import DType, Layout, Problem

LARGEST_STEP = 4096
Step = Annotated[int, Field(gt=0, le=LARGEST_STEP)]
Arrays = Literal["torch", "numpy", "numba", "cupy", "jax"]

FaultKind = Literal[
    "compile error",
    "exception",
    "crash",
    "illegal access",
    "hang",
    "wrong form",
    "write outside",
    "read outside",
    "changed input",
    "still running",
    "early start",
    "left over",
    "varies",
    "never written",
    "transposed",
    "dropped terms",
    "edge tile",
    "low precision",
    "hard inputs",
    "wrong epilogue",
    "wrong values",
    "wrong after timing",
]


class Limits(Record):
    """What a kernel's author says that it does."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dtypes: tuple[DType, ...] = ()
    """The types that it takes. It is empty if the author did not say."""
    multiple_of: tuple[Step, Step, Step] = (1, 1, 1)
    """The sizes m, n and k must be multiples of these."""
    square: bool = False
    max_size: PositiveInt | None = None
    layouts: tuple[Layout, ...] = ("rr",)
    zeroed_output: bool = False
    """Whether the kernel adds to its output, which is then zeroed inside the timed call."""
    arrays: Arrays | None = None
    """The library whose arrays it takes, where `numba` means Numba's CUDA arrays. If this is
    null, the function's code decides."""

    @property
    def steps(self) -> tuple[int, int, int]:
        """The smallest m, n and k. Every shape within the limits is made of their multiples."""
        common = math.lcm(*self.multiple_of)
        return (common, common, common) if self.square else self.multiple_of

    def refusal(self, problem: Problem) -> str | None:
        """Why the problem is outside these limits, or None if it is inside."""
        sizes = (problem.m, problem.n, problem.k)
        # What is right in FP32 is right in TF32, which only asks for fewer bits.
        dtypes = (*self.dtypes, "tf32") if "fp32" in self.dtypes else self.dtypes
        if dtypes and problem.dtype not in dtypes:
            return f"declared for {', '.join(self.dtypes)} only"
        if problem.batch > 1:
            return "takes one pair of matrices, not a batch"
        if problem.layout not in self.layouts:
            return f"does not declare the layout {problem.layout}"
        if self.square and len(set(sizes)) > 1:
            return "declared for square shapes only"
        if self.max_size and max(sizes) > self.max_size:
            return f"declared for sizes up to {self.max_size}"
        for name, size, step in zip("MNK", sizes, self.multiple_of, strict=True):
            if size % step:
                return f"declared for {name} in multiples of {step}"
        return None


class Trial(Problem):
    """One problem on one kind of input."""

    inputs: Inputs = "normal"

    @classmethod
    def of(cls, problem: Problem, inputs: Inputs = "normal") -> "Trial":
        return cls(**dict(problem.problem), inputs=inputs)


class Fault(Record):
    kind: FaultKind
    message: str
    """What is wrong, and where in the output."""
    hint: str | None = None
    """The usual cause."""
    seen_at: Trial | None = None
    """The trial that `message` and `picture` describe. Null if the kernel did not load."""
    smallest: Trial | None = None
    """The smallest trial found to fail in the same way."""
    picture: list[str] = []
    """The output, scaled down, a string a row: `.` is right, `x` partly and `X` mostly wrong."""
    precision_bits: float | None = None
    """The bits of precision that the kernel really has, if that is the fault."""
    file: str | None = None
    line: int | None = None


class Coverage(Record):
    """The trials of one type."""

    dtype: DType
    passed: int = 0
    failed: int = 0
    screened: int = 0
    """How many more shapes passed one call each, compared with a product in working precision."""
    precision_bits: float | None = None
    """Measured on the largest trial with normal inputs."""
    repeatable: bool | None = None
    """Whether the same inputs always gave the same bits."""
    longest: tuple[int, int, int] | None = None
    """The largest M, N and K that passed, each in any trial."""
    largest: Trial | None = None
    """Of the trials that passed, the one with the most arithmetic."""
    configurations: int | None = None
    """How many configurations of a Triton autotuner were verified."""


class Verdict(Record):
    kernel: str
    outcome: Literal["right", "wrong", "unclear"]
    reason: str | None = None
    """Why the outcome is unclear."""
    limits: Limits = Limits()
    coverage: list[Coverage] = []
    faults: list[Fault] = []
    not_tried: list[str] = []
    notes: list[str] = []
    """What is worth knowing and is no fault."""
    variants: list["Verdict"] = []
    """With --param, the verdict on each combination. This one then holds only the worst outcome."""
