"""Reads a CUDA file's kernel from its text: the name, each argument's role, and the types."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gemmeter.kernels.user.arguments import ARRAYS, assign_roles
from gemmeter.records.errors import InputError
from gemmeter.records.problem import STORAGE, DType

CUDA_SIGNATURE = "__global__ void matmul(const T* a, const T* b, T* c, int m, int n, int k)"
CUDA_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_ATTRIBUTE = re.compile(r"\b(?!__global__)__\w+__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"(?:template\s*<([^<>]*)>[\w\s]*?)?__global__[^;{(]*?\b(\w+)\s*\(([^)]*)\)")
# These are the C++ spellings of each of PyTorch's types. Messages use the first.
_CUDA_TYPES = {
    "float64": ("double",),
    "float32": ("float",),
    "float16": ("half", "__half"),
    "bfloat16": ("__nv_bfloat16", "nv_bfloat16"),
    "float8_e4m3fn": ("__nv_fp8_e4m3",),
    "int8": ("int8_t", "char"),
    "int32": ("int", "int32_t"),
    "complex128": ("double2", "cuDoubleComplex"),
    "complex64": ("float2", "cuFloatComplex", "cuComplex"),
}
_SPELLINGS = {name: names[0] for names in _CUDA_TYPES.values() for name in names}
_POINTERS = {
    dtype: tuple(_CUDA_TYPES[name][0] for name in (each.operand, each.operand, each.result))
    for dtype, each in STORAGE.items()
}


class CudaKernel(NamedTuple):
    name: str
    """Its name in C++, which for a template includes the arguments."""
    roles: tuple[str, ...]
    """What each argument is for, in order."""
    dtypes: tuple[DType, ...]
    """The types that fit its pointers, which is none if aliases hide them."""


def declared_kernel(path: Path) -> CudaKernel:
    """Find the kernel named `matmul`, or else the file's only one."""
    return _declared_in(path.read_text(encoding="utf-8-sig", errors="replace"), path)


@lru_cache(maxsize=8)
def _declared_in(source: str, path: Path) -> CudaKernel:
    declared = _KERNEL.findall(_ATTRIBUTE.sub(" ", CUDA_COMMENT.sub(" ", source)))
    kernels = {name: (template, arguments) for template, name, arguments in declared}
    name = "matmul" if "matmul" in kernels or len(kernels) != 1 else next(iter(kernels))
    if name not in kernels:
        raise InputError(f"{path} has no kernel `{CUDA_SIGNATURE}`")
    template, arguments = kernels[name]
    texts = [text.partition("=")[0].strip() for text in arguments.split(",")]
    names = [_name(text) or str(place) for place, text in enumerate(texts)]
    pointers = {name: text for name, text in zip(names, texts, strict=True) if "*" in text}
    numbers = [name for name in names if name not in pointers]
    found = assign_roles(pointers, ("a", "b", "out")) | assign_roles(numbers, "mnk")
    roles = [found[name] or "" for name in names]
    unknown = [
        text
        for text, role in zip(texts, roles, strict=True)
        if not role or ("*" in text) != (role in ARRAYS) or roles.count(role) > 1
    ]
    output = "out" if "out" in roles else "c"
    if unknown or not {"a", "b", output} <= set(roles):
        cause = f"gemmeter has no value for `{unknown[0]}`" if unknown else "a pointer is missing"
        raise InputError(
            f"{path}: {cause}. {name} must take the arguments of `{CUDA_SIGNATURE}`, in any order, "
            "and may also take alpha, beta, bias, lda, ldb and ldc"
        )
    declarations = [texts[roles.index(role)] for role in ("a", "b", output)]
    # A template's parameters that have no default take the file's constants of the same names.
    given = ", ".join(_name(text) or "" for text in template.split(",") if "=" not in text)
    instance = f"{name}<{given}>" if template else name
    return CudaKernel(instance, tuple(roles), _dtypes(declarations, f"{path}: {name}"))


def _name(declaration: str) -> str | None:
    words = re.findall(r"\w+", declaration.rpartition("*")[2])
    words = [word for word in words if word not in ("const", "__restrict__", "__restrict")]
    return words[-1] if len(words) > ("*" not in declaration) else None


def _dtypes(pointers: list[str], kernel: str) -> tuple[DType, ...]:
    names = [re.findall(r"\w+", pointer.partition("*")[0]) for pointer in pointers]
    types = tuple(_SPELLINGS[word] for words in names for word in words if word in _SPELLINGS)
    possible = tuple(dtype for dtype in _POINTERS if _POINTERS[dtype] == types)
    if len(types) == 3 and not possible:
        choices = "; ".join(dict.fromkeys(f"{a} to {c}" for a, _, c in _POINTERS.values()))
        raise InputError(f"{kernel}'s pointers ({', '.join(types)}) are none of: {choices}")
    return possible


def with_constants(source: str, constants: Mapping[str, str], file: str) -> str:
    """Change the value of each macro or constant, or define it. Lines keep their numbers."""
    defined = ""
    for name, value in constants.items():
        macro = rf"^([ \t]*#[ \t]*define[ \t]+{name}[ \t]+)[^\n]*"
        constant = rf"(\bconst(?:expr)?\b[^;(){{}}]*?\b{name}[ \t]*=[ \t]*)[^,;\n]+"
        source, changes = re.subn(f"{macro}|{constant}", rf"\g<1>\g<2>{value}", source, flags=re.M)
        if not changes:
            if not re.search(rf"\b{name}\b", CUDA_COMMENT.sub(" ", source)):
                raise InputError(f"--param {name}: {file} has no such macro or constant")
            is_parameter = re.search(rf"template\s*<[^<>]*\b{name}\b", source)
            line = (
                f"constexpr auto {name} = {value};" if is_parameter else f"#define {name} {value}"
            )
            defined += f"{line}\n"
    return f"{defined}#line 1\n{source}" if defined else source
