"""Random products: skinny, deep, odd and batched. One seed tunes the model, and another judges."""

import math
import random
from collections.abc import Iterator

from gemmeter.records.problem import Problem

ROUGH_TFLOPS = {"fp32": 50, "bf16": 150, "int8": 900}
ROUGH_TFLOPS |= dict.fromkeys(("fp64", "complex128", "complex64"), 55)


def random_problems(
    seed: int,
    dtypes: dict[str, float],
    span_us: tuple[float, float] = (8, 1500),
    most_bytes: float = 6e8,
) -> Iterator[Problem]:
    """Draw without end, by each type's weight, products that take cuBLAS about this long."""
    draw = random.Random(seed)

    def between(least: int, most: int) -> int:
        return int(math.exp(draw.uniform(math.log(least), math.log(most))))

    def rounded(length: int, dtype: str) -> int:
        multiple = 16 if dtype == "int8" else draw.choice([1, 1, 2, 4, 8, 64, 128])
        return length // multiple * multiple or length

    while True:
        [dtype] = draw.choices(list(dtypes), list(dtypes.values()))
        deepest = 300_000 if draw.random() < 0.3 else 16_000
        sides = between(32, 50_000), between(16, 50_000), between(32, deepest)
        m, n, k = (rounded(side, dtype) for side in sides)
        batch = between(2, 128) if draw.random() < 0.15 else 1
        layout = draw.choice(["rr", "rr", "rc", "rc", "cr", "cc"])
        if dtype == "int8":  # All that cuBLAS has a fast kernel for.
            batch, layout = 1, "rc"
        problem = Problem(m=m, n=n, k=k, batch=batch, layout=layout, dtype=dtype)
        size_bytes = problem.operand_bytes + problem.result_bytes
        rough_us = max(problem.flops / ROUGH_TFLOPS[dtype], size_bytes / 2.5) / 1e6
        if span_us[0] < rough_us < span_us[1] and size_bytes < most_bytes:
            yield problem
