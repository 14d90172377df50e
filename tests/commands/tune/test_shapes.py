"""The shapes that `gemmeter tune` times."""

from itertools import islice
from math import prod

import pytest

from gemmeter.commands.tune.shapes import ShapeLimits, large_cubes, random_shapes

JETSON, H200 = ShapeLimits(1e9, 4e9, 1.2e8), ShapeLimits(5e8, 5e11, 6e8)


@pytest.mark.parametrize("limits", [JETSON, H200, H200._replace(most_bytes=JETSON.most_bytes)])
@pytest.mark.parametrize("dtype", ["int8", "bf16", "fp32", "complex128"])
def test_every_sort_of_shape_is_found_within_the_limits(dtype, limits):
    drawn = list(islice(random_shapes(dtype, limits, seed=0), 12))
    assert any(each.is_symmetric for each in drawn) == (dtype != "int8")
    for problem, is_symmetric in drawn:
        work = prod((problem.batch, problem.m, problem.n, problem.k))
        assert limits.least_work <= work <= limits.most_work
        assert problem.operand_bytes + problem.result_bytes <= limits.most_bytes
        assert not is_symmetric or (problem.m, problem.layout) == (problem.n, "rc")


def test_only_a_large_gpu_times_the_large_cubes():
    assert [each.problem.m for each in large_cubes("bf16", H200)] == [8192, 4097]
    assert not large_cubes("bf16", JETSON)
