"""Random products, skinny, deep, batched, bulky and symmetric, of sizes that suit the GPU.

Each layout and alignment is a kernel to compile, so only a few of them are drawn.
"""

import math
import random
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

from gemmeter.commands.tune.outcome import Drawn
from gemmeter.records.problem import STORAGE, DType, Layout, Problem
from gemmeter.records.profile import FULL_RATE_SIDE


class ShapeLimits(NamedTuple):
    least_work: float
    most_work: float
    """These count multiply-adds."""
    most_bytes: float


class _Sort(NamedTuple):
    layout: Layout = "rc"
    divisors: tuple[int, int, int] = 16, 16, 16
    """These are the largest powers of two that divide M, N and K, where 16 means any more."""
    is_bulky: bool = False
    """A bulky product is near a cube, and large enough to show the kernels' full rates."""
    is_symmetric: bool = False


_PLAIN, _BULKY, _SYMMETRIC = _Sort(), _Sort(is_bulky=True), _Sort(is_symmetric=True)
_EIGHT_BIT = [_PLAIN, _BULKY, _PLAIN]
_SIXTEEN_BIT = [
    *(_PLAIN, _Sort("rr", (1, 1, 1)), _Sort("rc", (1, 1, 1)), _Sort("rr", (2, 2, 2)), _BULKY),
    *(_Sort("rc", (16, 1, 16)), _Sort("rc", (4, 4, 4)), _SYMMETRIC, _Sort("rc", (16, 16, 1))),
    *(_Sort("rc", (16, 4, 16)), _Sort("rc", (16, 16, 2)), _Sort(is_bulky=True, is_symmetric=True)),
]
_FP32 = [_PLAIN, _Sort("rr"), _Sort("cr"), _Sort("rc", (1, 1, 1)), _BULKY, _SYMMETRIC]
_WIDE = [_PLAIN, _BULKY, _PLAIN, _SYMMETRIC]
_BULKY_RANGE = 20
"""The largest bulky products have about this many times the work of the smallest."""


def cube(dtype: DType, side: int) -> Drawn:
    return Drawn(Problem(m=side, n=side, k=side, layout="rc", dtype=dtype))


def large_cubes(dtype: DType, limits: ShapeLimits) -> list[Drawn]:
    """Give the cubes that show the full rates, and a thin edge of C, if the GPU is up to them."""
    sides = [FULL_RATE_SIDE, 4097] if STORAGE[dtype].operand_bytes == 2 else [FULL_RATE_SIDE]
    generous = limits._replace(most_work=4 * limits.most_work)
    return [each for side in sides if _fits((each := cube(dtype, side)).problem, generous)]


def random_shapes(dtype: DType, limits: ShapeLimits, seed: int) -> Iterator[Drawn]:
    draw, size_bytes = random.Random(f"{dtype} {seed}"), STORAGE[dtype].operand_bytes
    for sort in cycle({1: _EIGHT_BIT, 2: _SIXTEEN_BIT, 4: _FP32}.get(size_bytes, _WIDE)):
        while not _fits(problem := _random_problem(dtype, sort, limits, draw), limits):
            pass
        yield Drawn(problem, sort.is_symmetric)


def _random_problem(dtype: DType, sort: _Sort, limits: ShapeLimits, draw: random.Random) -> Problem:
    def between(least: float, most: float) -> int:
        return int(math.exp(draw.uniform(math.log(least), math.log(most))))

    def side(span: tuple[float, float], divisor: int) -> int:
        length = between(*span)
        if divisor < 16:
            return (length // divisor | 1) * divisor
        return length - length % draw.choice([16, 128]) or length - length % 16

    size_bytes, batch = STORAGE[dtype].operand_bytes, 1
    if sort.is_bulky:
        entry_bytes = 2 * size_bytes + STORAGE[dtype].result_bytes
        most_work = min(limits.most_work, (limits.most_bytes / entry_bytes) ** 1.5)
        middle = between(most_work / _BULKY_RANGE, most_work) ** (1 / 3)
        spans = [(middle / 1.5, middle * 1.5)] * 3
    else:
        # `matmul` takes no shallower product of these types, and no skinny one of the widest gains.
        shallowest, narrowest = 256 if size_bytes > 2 else 32, 128 if size_bytes > 4 else 16
        deepest = 300_000 if draw.random() < 0.3 else 16_000
        spans = [(narrowest, 50_000), (narrowest, 50_000), (shallowest, deepest)]
        if size_bytes > 1 and draw.random() < 0.15:  # cuBLAS has no batches of 8-bit products.
            batch = between(2, 128)
    m, n, k = map(side, spans, sort.divisors)
    n = m if sort.is_symmetric else n
    return Problem(m=m, n=n, k=k, batch=batch, layout=sort.layout, dtype=dtype)


def _fits(problem: Problem, limits: ShapeLimits) -> bool:
    work = problem.batch * problem.m * problem.n * problem.k
    size_bytes = problem.operand_bytes + problem.result_bytes
    return limits.least_work <= work <= limits.most_work and size_bytes <= limits.most_bytes
