"""Finds the whole numbers in a kernel's source, which are where its paths begin and end."""

import ast
import linecache
import re
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import NamedTuple

from gemmeter.kernels.user.errors import is_library
from gemmeter.kernels.user.importing import assigned_names
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.kernels.user.source import read_source, split_params
from gemmeter.records.errors import InputError


class SourceNumber(NamedTuple):
    value: int
    sides: str
    """Of m, n and k, those that are named beside it, or all three if none is."""


Numbers = tuple[SourceNumber, ...]
"""These are in the order in which they are written."""

_LARGEST = 2**18
_MOST_FILES, _MOST_FILE_BYTES, _MOST_NUMBERS = 40, 2**20, 5000
_DIGIT_SEPARATOR = re.compile(r"(?<=\d)[_'](?=\d{3}\b)")
_NUMBER = re.compile(r"(?<![\w.])([1-9]\d{0,8})[uUlL]*(?![\w.])")
_PRODUCT = re.compile(r"\b\d+(?: ?\* ?\d+){1,4}\b")
_NAME = re.compile(r"\b[A-Z][A-Z\d_]+\b")
_DEFINITION = re.compile(r"\b([A-Z][A-Z\d_, ]{1,200}?) (?:= )?(\d[\d, ]*)(?:;|$)", re.M)
_SIDE = re.compile(r"(?<![a-z])[mnk](?![a-z])", re.I)
_CLAUSE_END = re.compile(r"\b(?:and|or|if|else)\b|&&|\|\||[;\n]")
_IMPORT = re.compile(r"^\s*(?:from|import)\s+\.?([\w.]+)", re.M)
_QUOTED_FILE = re.compile(r"""["']([\w./-]+\.(?:cu|cuh|c|cc|cpp|h|hpp|json))["']""")


def numbers_in(kernel: UserKernel) -> Numbers:
    """Read the code that the kernel reaches in its file, and the files beside it that it names."""
    if isinstance(kernel.origin, Path):
        own, *others = _with_neighbours(kernel.origin)
    else:  # This also finds a notebook's cell.
        lines = [] if is_library(kernel.file) else linecache.getlines(kernel.file)
        own, others = "".join(lines), []
    params = split_params(kernel.name)[1].values()
    return _numbers("\n".join([_reached_from(kernel.function_name, own) or own, *others, *params]))


def _with_neighbours(path: Path) -> list[str]:
    texts = {path: read_source(path)}
    waiting = [path]
    for file in waiting:
        modules = [f"{name.replace('.', '/')}.py" for name in _IMPORT.findall(texts[file])]
        for name in (*modules, *_QUOTED_FILE.findall(texts[file])):
            with suppress(OSError, InputError):
                named = (file.parent / name).resolve()
                is_small = named.is_file() and named.stat().st_size <= _MOST_FILE_BYTES
                if is_small and named not in texts and len(texts) < _MOST_FILES:
                    texts[named] = read_source(named)
                    waiting.append(named)
    return list(texts.values())


def _reached_from(name: str, source: str) -> str:
    """Return a Python file's definition of a name, and those of the names that it leads to."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ""
    defined: dict[str, ast.stmt] = {n: node for node in tree.body for n in assigned_names(node)}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.setdefault(node.name, node)
    names = [name] if name in defined else []
    for each in names:
        used = {node.id for node in ast.walk(defined[each]) if isinstance(node, ast.Name)}
        names += sorted(used & defined.keys() - set(names))
    lines, nodes = source.split("\n"), (defined[each] for each in names)
    parts = (part for node in nodes for part in (*getattr(node, "decorator_list", ()), node))
    return "\n".join(line for part in parts for line in lines[part.lineno - 1 : part.end_lineno])


def _numbers(text: str) -> Numbers:
    text = _DIGIT_SEPARATOR.sub("", text)
    constants = dict(_constants(text))
    numbers = []
    for clause in _CLAUSE_END.split(text):
        sides = {side.lower() for side in _SIDE.findall(clause)}
        written_out = _NAME.sub(lambda name: constants.get(name[0], name[0]), clause)
        products = (_NUMBER.findall(each) for each in _PRODUCT.findall(written_out))
        values = [*map(int, _NUMBER.findall(written_out)), *(prod(map(int, p)) for p in products)]
        numbers += [SourceNumber(value, "".join(sorted(sides)) or "kmn") for value in values]
    return tuple(number for number in numbers if 1 < number.value <= _LARGEST)[:_MOST_NUMBERS]


def _constants(text: str) -> Iterator[tuple[str, str]]:
    """Yield each name in capitals that is defined as a number, with that number's digits."""
    for names, values in _DEFINITION.findall(text):
        yield from zip(_NAME.findall(names), re.findall(r"\d+", values), strict=False)
