"""What is multiplied: shapes, layouts and number types."""

from typing import Literal, NamedTuple

from pydantic import ConfigDict, PositiveInt

from gemmeter.records.base import Record

DType = Literal[
    "fp64", "fp32", "tf32", "fp16", "fp16-fp32", "bf16", "fp8", "int8", "complex128", "complex64"
]
Layout = Literal["rr", "rc", "cr", "cc"]


class Storage(NamedTuple):
    """The facts about one number type. PyTorch's names stand for its types."""

    operand: str
    operand_bytes: int
    result: str
    result_bytes: int
    accumulator: str = "float32"
    """The type in which the products are summed."""
    truncates: bool = True
    """Whether the running sums may be cut towards zero, as tensor cores do, and not rounded."""
    least_capability: tuple[int, int] = (0, 0)
    """The first GPUs on which PyTorch multiplies in this type."""
    part: DType | None = None
    """For a complex type, the type of its real and imaginary parts."""

    @property
    def best_layout(self) -> Layout:
        """Tensor cores read 8-bit operands only along K, so cuBLAS wants B column-major."""
        return "rc" if self.operand_bytes == 1 else "rr"


STORAGE: dict[DType, Storage] = {
    "fp64": Storage("float64", 8, "float64", 8, "float64", truncates=False),
    "fp32": Storage("float32", 4, "float32", 4, truncates=False),
    "tf32": Storage("float32", 4, "float32", 4, least_capability=(8, 0)),
    "fp16": Storage("float16", 2, "float16", 2),
    "fp16-fp32": Storage("float16", 2, "float32", 4),
    "bf16": Storage("bfloat16", 2, "bfloat16", 2, least_capability=(8, 0)),
    "fp8": Storage("float8_e4m3fn", 1, "bfloat16", 2, least_capability=(8, 9)),
    "int8": Storage("int8", 1, "int32", 4, "int32", least_capability=(7, 0)),
    "complex128": Storage("complex128", 16, "complex128", 16, "float64", False, part="fp64"),
    "complex64": Storage("complex64", 8, "complex64", 8, truncates=False, part="fp32"),
}


class Shape(Record):
    """`batch` products of (m, k) times (k, n)."""

    model_config = ConfigDict(frozen=True)

    m: PositiveInt
    n: PositiveInt
    k: PositiveInt
    batch: PositiveInt = 1
    layout: Layout = "rr"
    """A's layout, then B's: r is row-major, c is column-major. C is always row-major."""

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def is_square(self) -> bool:
        return self.m == self.n == self.k and self.batch == 1


class Fused(Record):
    """What a call computes beyond the product: alpha A B + beta C + bias, or else a reference."""

    model_config = ConfigDict(frozen=True)

    alpha: float = 1
    beta: float = 0
    bias: bool = False
    """Whether a vector of N values is added to every row."""
    reference: str | None = None
    """The name of the user's function or model that says what is computed."""

    def __str__(self) -> str:
        words = [
            self.reference,
            self.alpha != 1 and f"alpha={self.alpha:g}",
            self.beta and f"beta={self.beta:g}",
            self.bias and "bias",
        ]
        return " ".join(word for word in words if isinstance(word, str))


PLAIN = Fused()


class Problem(Shape):
    dtype: DType
    fused: Fused | None = None
    """It is null for the plain product."""

    @property
    def problem(self) -> "Problem":
        """The problem alone, without the fields that a case, a row or a trial adds."""
        return Problem(**{name: getattr(self, name) for name in Problem.model_fields})

    @property
    def storage(self) -> Storage:
        return STORAGE[self.dtype]

    @property
    def flops(self) -> int:
        """One complex multiply-add counts as four real ones."""
        return super().flops * (4 if self.storage.part else 1)

    @property
    def real_dtype(self) -> DType:
        return self.storage.part or self.dtype

    @property
    def operand_bytes(self) -> int:
        fused = self.fused or PLAIN
        added = (
            self.result_bytes * bool(fused.beta) + self.n * self.storage.result_bytes * fused.bias
        )
        return self.batch * self.k * (self.m + self.n) * self.storage.operand_bytes + added

    @property
    def result_bytes(self) -> int:
        return self.batch * self.m * self.n * self.storage.result_bytes
