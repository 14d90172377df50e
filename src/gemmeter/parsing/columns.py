"""What the columns of a shapes file mean, in gemmeter's words or in another tool's.

A column that changes the work is used, or else the row is refused. The other tools are DeepBench,
CUTLASS's profiler, hipblaslt-bench, rocblas-bench, cublasMatmulBench and the like.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Literal

from gemmeter.records.errors import InputError
from gemmeter.records.problem import STORAGE, DType

Meaning = Literal[
    "size", "batch", "count", "layout", "transposes", "transpose a", "transpose b", "order a",
    "order b", "order c", "operand", "result", "sum", "units", "leading", "stride", "extra", "label"
]  # fmt: skip

# Names are matched without their punctuation, and the first match counts.
_MEANINGS: dict[Meaning, str] = {
    "size": "m|n|k",
    "batch": "batch(count|size|num|dim|es)?|(n|num)batch(es)?|b|bs|l",
    "count": "count|(n|num)?(calls|occurrences|instances|invocations|launches)|callcount"
    "|multiplicity|freq(uency)?",
    "layout": "layouts?",
    "transposes": "trans(ab)?|transposes?",
    "transpose a": "at|ta|transa|atrans|opa",
    "transpose b": "bt|tb|transb|btrans|opb",
    "order a": "a(layout|major|order)|(layout|major|order)a",
    "order b": "b(layout|major|order)|(layout|major|order)b",
    "order c": "(c|d|out)(layout|major|order)|(layout|major|order)(c|d|out)",
    "operand": "(a|b|ab|in|input)(d|data)?type|(d|data)?type(a|b|in)|(d|data)type|prec(ision)?",
    "result": "(c|out|output|result)(d|data)?type|(d|data)?type(c|d|out)",
    "sum": "(compute|accum|accumulator)(d?type)?|accd?type",
    "units": "opclass",
    "leading": "ld[abcd]",
    "stride": "stride[ab]",
    "label": "(bias|aux|scale)d?type|layers",
    "extra": "(fused)?beta|(has|use|with|fused)?bias(vector)?|act(ivation)?(type)?|epilogue"
    "|grouped(gemm)?|operationkind"
    "|(num)?(groups|experts)|spars(e|ity)|conj.*|.*(transpos|batch|layout|major).*",
}
# These values of an `extra` column leave the plain product.
_PLAIN = re.compile(r"0(\.0*)?%?|n|no|none|false|off|-|default|identity|gemm")
_GROUPS = re.compile("(num)?(groups|experts)")

_TYPE_PATTERNS: dict[DType, str] = {
    "fp64": "fp?64|float64|double|ddd",
    "fp32": "fp?32|float(32)?|single|sss",
    "tf32": "[tx]f32|t(ensor)?float32|sssfasttf32|f32fasttf32",
    "fp16": "fp?16|float16|half|hsh",
    "fp16-fp32": "fp16fp32|hss",
    "bf16": "bf(loat)?16|tst",
    "fp8": "fp?8|(fp?8?|float8)?e4m3(fn)?",
    "int8": "(i|s|int)8",
    "complex128": "complex128|cf64|cdouble",
    "complex64": "complex64|cf32|cfloat",
}
_LIKE_A_TYPE = re.compile(r"(u?int|b?float|[bt]?fp?|[su])(4|8|16|32|64)(e\dm\d\w*)?|half|e\dm\d")
_TRANSPOSED = {
    **dict.fromkeys(("t", "1", "1.0", "true", "yes", "cublas_op_t", "hipblas_op_t"), True),
    **dict.fromkeys(("n", "0", "0.0", "false", "no", "cublas_op_n", "hipblas_op_n"), False),
}
_TRANSPOSES = re.compile("[nt]{2}")
_ORDER = re.compile(r"(r(?:ow)?|c(?:ol(?:umn)?)?)(?:[-_ ]?major)?")


@cache
def meaning_of(column: str) -> Meaning | None:
    if column == "d_type":  # hipBLASLt calls the result D.
        return "result"
    name = _letters(column)
    return next((each for each in _MEANINGS if re.fullmatch(_MEANINGS[each], name)), None)


def dtype_named(name: str) -> DType | None:
    """Know a type by any tool's name for it, such as half, f16_r or CUDA_R_16F."""
    key = _type_key(name)
    known = {_letters(dtype): dtype for dtype in STORAGE}.get(key)
    return known or next((d for d, p in _TYPE_PATTERNS.items() if re.fullmatch(p, key)), None)


class RowCells:
    """What one row's cells say, by meaning. Two cells that disagree are refused."""

    def __init__(self, cells: Mapping[str, str]) -> None:
        self._cells: dict[Meaning | None, dict[str, str]] = {}
        for column, cell in cells.items():
            for meaning, value in _read(column, cell.lower()):
                self._cells.setdefault(meaning, {})[column] = value
        for column, value in self.cells("extra").items():
            if not (
                _PLAIN.fullmatch(value) or (value == "1" and _GROUPS.fullmatch(_letters(column)))
            ):
                raise _unusable(column, value)

    def cells(self, meaning: Meaning | None) -> dict[str, str]:
        return self._cells.get(meaning, {})

    def value(self, meaning: Meaning) -> str | None:
        cells = self.cells(meaning)
        if len(set(cells.values())) > 1:
            said = " and ".join(f"{column} is {value!r}" for column, value in cells.items())
            raise InputError(f"{said}, and a product can have only one of them")
        return next(iter(cells.values()), None)

    def dtype(self) -> DType | None:
        """Find the type that has the row's operands, sums and result."""
        operand, result, sums = self.value("operand"), self.value("result"), self.value("sum")
        if not (named := operand or result):
            for column, value in (self.cells(None) | self.cells("sum")).items():
                if _LIKE_A_TYPE.fullmatch(_type_key(value)):
                    raise InputError(
                        f"{column} is {value!r}: if that is the operands' type, name the column "
                        "dtype, and if not, remove it"
                    )
            return None
        dtype = dtype_named(named)
        if dtype == "fp32" and (sums == "tf32" or self.value("units") == "tensorop"):
            dtype = "tf32"
        if dtype == "fp16" and result == "fp32":
            dtype = "fp16-fp32"
        if dtype is None:
            raise InputError(f"no type named {named!r}: choose from {', '.join(STORAGE)}")
        storage = STORAGE[dtype]
        for stage, given, ours in (
            ("result", result, storage.result),
            ("sums", sums, storage.accumulator),
        ):
            # A type of four bytes or more also stands for its own sums, as tf32 does.
            is_own = given == dtype and storage.operand_bytes >= 4
            if given and not is_own and given != _canonical_type(ours):
                raise InputError(
                    f"gemmeter multiplies {dtype} with its {stage} in {ours}, not {given}: remove "
                    "that column to measure it so"
                )
        return dtype

    def orders(self) -> tuple[str | None, bool]:
        """Give the layout, and whether the result is column-major, as it is in BLAS's terms."""
        flags = [self.value("transpose a"), self.value("transpose b")]
        orders = [self.value("order a"), self.value("order b")]
        if any(flags):
            if any(orders):
                raise InputError("it has both a layout and transposes: remove one")
            return "".join("r" if flag == "t" else "c" for flag in flags), True
        is_column_major = self.value("order c") == "c"
        if not any(orders):
            return ("rr" if is_column_major else None), is_column_major
        return "".join(order or "r" for order in orders), is_column_major

    def require_dense(self, m: int, n: int, k: int, batch: int) -> None:
        """Refuse rows of a matrix that are padded, and an operand that a batch shares."""
        layout, is_column_major = self.orders()
        a, b = tuple(layout or "rr")
        result = m if is_column_major else n
        dense = {"a": k if a == "r" else m, "b": n if b == "r" else k, "c": result, "d": result}
        for column, value in self.cells("leading").items():
            if value not in ("0", str(dense[_letters(column)[-1]])):
                raise _unusable(column, value)
        for column, value in self.cells("stride").items():
            if batch > 1 and value != str(k * (m if _letters(column)[-1] == "a" else n)):
                raise _unusable(column, value)


def _read(column: str, cell: str) -> list[tuple[Meaning | None, str]]:
    """Give a cell's meanings and values. For a few columns the cell's form decides."""
    meaning = meaning_of(column)
    if column in ("a", "b", "c", "d") and ":" in cell:  # CUTLASS writes f16:column.
        dtype, _, order = cell.partition(":")
        side = column.replace("d", "c")
        return _read(f"{side}_type", dtype) + _read(f"{side}_layout", order)
    if column == "type" and (dtype_named(cell) or _LIKE_A_TYPE.fullmatch(_type_key(cell))):
        meaning = "operand"
    if meaning in ("layout", "transposes", None) and _TRANSPOSES.fullmatch(cell):
        if meaning is None:
            raise InputError(f"{column} is {cell!r}: name the column layout, or remove it")
        return [("transpose a", cell[0]), ("transpose b", cell[1])]
    if meaning == "layout":
        if not re.fullmatch("[rc]{2}", cell):
            raise InputError(
                f"no layout named {cell!r}: choose from rr, rc, cr and cc, or TN and so on"
            )
        return [("order a", cell[0]), ("order b", cell[1])]
    if meaning == "transposes":
        return [("extra", cell)]
    if meaning in ("transpose a", "transpose b"):
        if cell not in _TRANSPOSED:
            raise InputError(f"{column} must be N or T, or 0 or 1, not {cell!r}")
        return [(meaning, "t" if _TRANSPOSED[cell] else "n")]
    if meaning in ("order a", "order b", "order c"):
        if not _ORDER.fullmatch(cell):
            raise InputError(f"{column} must be row or column, not {cell!r}")
        return [(meaning, cell[0])]
    if meaning in ("operand", "result", "sum"):
        # CUTLASS's C is void when nothing is added to the product.
        return [] if cell == "void" else [(meaning, _canonical_type(cell))]
    return [(meaning, cell)]


@cache
def _canonical_type(name: str) -> str:
    return dtype_named(name) or re.sub("^(i|s)32$", "int32", _type_key(name))


def _type_key(name: str) -> str:
    name = re.sub(
        r"^(torch|tl|np|jnp)\.|^(cuda|hip)_r_|^(cu|hip)blas_compute_|_r$", "", name.lower()
    )
    name = re.sub(r"^(\d+)(bf|f|i)(?![a-z\d])", r"\2\1", name)  # CUDA writes 16BF.
    return _letters(re.sub(r"^c_(?=.?f|i)", "", name))


def _letters(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text)


def _unusable(column: str, value: str) -> InputError:
    hint = ", or give a layout column" if re.search("trans|layout|major", column) else ""
    return InputError(
        f"{column} is {value!r}, which changes the work in a way that gemmeter cannot follow: "
        f"remove the column to measure the plain product{hint}"
    )
