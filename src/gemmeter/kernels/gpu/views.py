"""How a matrix lies in memory, split into what a kernel is compiled for and what it is told."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

VECTOR_BYTES = 16
A, B, C, ADDEND, SCRATCH = range(5)
"""Each call of a plan brings these addresses."""


class Buffer(NamedTuple):
    """A kernel argument that becomes a pointer, at an offset from one of a call's addresses."""

    base: int
    dtype: torch.dtype
    on_boundary: bool = False
    """It is on a boundary if it is a multiple of 16 bytes."""
    offset_bytes: int = 0


class Scalar(NamedTuple):
    """A kernel argument that becomes the call's `alpha` or `beta`."""

    name: str
    dtype: torch.dtype


class Fusion(NamedTuple):
    """With these values, a call computes C = alpha * A @ B + beta * addend."""

    alpha: float = 1
    beta: float = 0
    addend: Tensor | None = None
    """It has C's shape and any strides, so a bias is expanded. It must not overlap C."""


class Epilogue(NamedTuple):
    """A kernel takes a call's fusion in this form."""

    alpha: Any = Scalar("alpha", torch.float32)
    beta: Any = Scalar("beta", torch.float32)
    addend: Any = Buffer(ADDEND, torch.float32)
    rows: int = 0
    cols: int = 0
    batch_stride: int = 0
    row_stride: int = 0
    col_stride: int = 0


class Moduli(NamedTuple):
    """With this in place of an epilogue, an int8 product's sums are stored as residues."""

    chosen: Any
    """This buffer holds how many moduli are in use, and then the moduli. The device fills it."""
    planes: int
    """C has this many planes for each modulus. Those of unused moduli are skipped."""
    most: int


class Block(NamedTuple):
    """One program of a kernel that multiplies nothing takes this much of a matrix."""

    height: int
    width: int


class Extent(NamedTuple):
    """An extent is passed at run time, so a new size needs no new kernel. It counts elements."""

    rows: int
    cols: int
    pitch: int
    batch_stride: int


class Form(NamedTuple):
    """A form is compiled into the kernel."""

    column_major: bool
    vector: int
    """How many neighbours one aligned access may take: 16 bytes' worth, or 1."""


class View(NamedTuple):
    buffer: Buffer
    batch: int
    extent: Extent
    form: Form

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def lines_on_boundaries(self) -> bool:
        """Whether every row (or column, if column-major) starts on a 16-byte boundary."""
        strides = self.extent.pitch | self.extent.batch_stride
        return self.buffer.on_boundary and strides * self.dtype.itemsize % VECTOR_BYTES == 0

    @property
    def elements(self) -> int:
        return self.batch * self.extent.rows * self.extent.cols

    @property
    def nbytes(self) -> int:
        return self.elements * self.dtype.itemsize

    def transposed(self) -> "View":
        rows, cols, pitch, batch_stride = self.extent
        form = Form(not self.form.column_major, self.form.vector)
        return self._replace(extent=Extent(cols, rows, pitch, batch_stride), form=form)


class Geometry(NamedTuple):
    """A plan depends on nothing else. B is held transposed, so K runs along both operands' rows."""

    a: View
    bt: View
    c: View
    epilogue: Epilogue | Moduli = Epilogue()
    epilogue_kind: str = "none"
    """It is `none`, `scale` for alpha alone, `bias` if the addend's rows are alike, `matrix`,
    `residues`, or `optional` for plain sums, which are skipped if the device chooses no moduli."""
    is_symmetric: bool = False
    """B is A's transpose or conjugate transpose, so only C's lower triangle need be computed."""
    conjugated: tuple[bool, bool] = (False, False)
    """A, or B, is a complex view that stands for the conjugate of its memory."""

    @property
    def views(self) -> tuple[View, View, View]:
        return self.a, self.bt, self.c

    @property
    def size(self) -> tuple[int, int, int, int]:
        """Batch, M, N and K."""
        return self.c.batch, self.c.extent.rows, self.c.extent.cols, self.a.extent.cols

    @property
    def is_aligned(self) -> bool:
        return all(view.lines_on_boundaries for view in self.views)

    def as_real(self) -> "Geometry":
        """Point at complex matrices by their parts' type. Extents still count complex numbers."""
        if not self.c.dtype.is_complex:
            return self
        old, real = self.epilogue, self.c.dtype.to_real()
        assert isinstance(old, Epilogue)
        a, bt, c = (view._replace(buffer=view.buffer._replace(dtype=real)) for view in self.views)
        typed = (each._replace(dtype=real) for each in old[:3])
        epilogue = Epilogue._make((*typed, old.rows, old.cols, *(2 * step for step in old[-3:])))
        return self._replace(a=a, bt=bt, c=c, epilogue=epilogue)

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """Return A, B, C, their extents and the epilogue, and the constants that go with them."""
        views = {"A_FORM": self.a, "B_FORM": self.bt.transposed(), "C_FORM": self.c}
        buffers, extents = zip(*((v.buffer, v.extent) for v in views.values()), strict=True)
        forms = {name: view.form for name, view in views.items()}
        return [*buffers, *extents, self.epilogue], {**forms, "EPILOGUE": self.epilogue_kind}


Signature = tuple[tuple[int, ...], tuple[int, ...], torch.dtype, bool]
"""A tensor's shape, strides, type and whether it starts on a boundary: quick to take and hash."""
FusionSignature = tuple[tuple[int, ...], torch.dtype] | tuple[()] | None
"""It holds the addend's strides and type, is empty if alpha comes alone, or is None."""
Relation = tuple[bool, bool, bool]
"""It tells whether the product is symmetric, and whether A and B are conjugated views."""
UNRELATED: Relation = False, False, False


def signature_of(tensor: Tensor) -> Signature:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr() % VECTOR_BYTES == 0


def relation_of(a: Tensor, b: Tensor, fusion: Fusion | None) -> Relation:
    is_symmetric = (
        a.data_ptr() == b.data_ptr() != 0
        and (fusion is None or fusion.addend is None or fusion.beta == 0)
        and a.dim() == b.dim() > 1
        and (a.shape, a.stride()) == (b.mT.shape, b.mT.stride())
    )
    return is_symmetric, a.is_conj(), b.is_conj()


def has_unit_stride(matrix: Tensor) -> bool:
    """Whether a View can describe the matrix without a copy."""
    return 1 in matrix.stride()[-2:] or 1 in matrix.shape[-2:]


def view_of(signature: Signature, base: int) -> View:
    """Describe a matrix, or a stack of them, that has a unit stride."""
    shape, strides, dtype, starts_on_boundary = signature
    (rows, cols), (row_stride, col_stride) = shape[-2:], strides[-2:]
    batch = shape[0] if len(shape) == 3 else 1
    column_major = col_stride != 1 and cols != 1
    pitch, line = (col_stride, rows) if column_major else (row_stride, cols)
    extent = Extent(rows, cols, pitch, strides[0] if batch > 1 else 0)
    view = View(Buffer(base, dtype, starts_on_boundary), batch, extent, Form(column_major, 1))
    vector = VECTOR_BYTES // dtype.itemsize
    if view.lines_on_boundaries and line % vector == 0:
        return view._replace(form=Form(column_major, vector))
    return view


def fusion_signature(fusion: Fusion | None) -> FusionSignature:
    if fusion is None:
        return None
    return () if fusion.addend is None else (fusion.addend.stride(), fusion.addend.dtype)


def geometry_of(
    a: Signature,
    b: Signature,
    c: Signature,
    fusion: FusionSignature = None,
    relation: Relation = UNRELATED,
) -> Geometry:
    is_symmetric = relation[0]
    bt = view_of(a, A) if is_symmetric else view_of(b, B).transposed()
    plain = Geometry(
        view_of(a, A), bt, view_of(c, C), is_symmetric=is_symmetric, conjugated=relation[1:]
    )
    if fusion is None:
        return plain
    summed = accumulator_type(plain.c.dtype)
    factors = Scalar("alpha", summed), Scalar("beta", summed)
    if not fusion:
        return plain._replace(epilogue=Epilogue(*factors), epilogue_kind="scale")
    strides, dtype = fusion
    epilogue = Epilogue(*factors, Buffer(ADDEND, dtype), *c[0][-2:], *(0, *strides)[-3:])
    kind = "matrix" if epilogue.row_stride else "bias"
    return plain._replace(epilogue=epilogue, epilogue_kind=kind)


def accumulator_type(result: torch.dtype) -> torch.dtype:
    is_integer = not (result.is_floating_point or result.is_complex)
    return torch.int32 if is_integer else torch.promote_types(result, torch.float32)
