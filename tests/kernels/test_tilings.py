"""Hopper's ways to cover C, which need no GPU to list."""

import pytest
import torch
from fakes.triton_hosts import H100

from gemmeter.kernels.gpu.plan import meta_tensors
from gemmeter.kernels.gpu.views import geometry_of, signature_of
from gemmeter.records.problem import Problem

pytest.importorskip("triton")


def geometry_for(m, n):
    return geometry_of(*map(signature_of, meta_tensors(Problem(m=m, n=n, k=4097, dtype="bf16"))))


@pytest.mark.parametrize(("m", "n"), [(4097, 4097), (2305, 2056), (2305, 2057), (1, 257), (70, 9)])
def test_every_tiling_covers_each_entry_once(m, n):
    for tiling in H100.arch.tensor_tilings(geometry_for(m, n), H100):
        covered = torch.zeros(m, n, dtype=torch.int8)
        for tile, schedule in tiling:
            rows = slice(schedule.top * tile.m, (schedule.top + schedule.tiles_m) * tile.m)
            cols = slice(schedule.left * tile.n, (schedule.left + schedule.tiles_n) * tile.n)
            covered[rows, cols] += 1
        assert covered.min() == covered.max() == 1, tiling


def test_one_more_column_does_not_cost_a_wave_of_large_tiles():
    edge, rest = H100.arch.tensor_tiling(geometry_for(4097, 4097), H100)
    assert edge.tile.n == 8
    assert rest.schedule.work_tiles == 4 * H100.sm_count


@pytest.mark.parametrize(("size", "first"), [(4095, "pack_operands"), (4160, "clear_counter")])
def test_one_launch_before_the_product_clears_its_counter(size, first):
    from gemmeter.kernels.gpu.tensor import plan_tensor

    matrix = signature_of(torch.empty(size, size, dtype=torch.bfloat16, device="meta"))
    launches = plan_tensor(geometry_of(matrix, matrix, matrix), H100).launches
    assert [each.key.kernel.__name__ for each in launches[:2]] == [first, "tensor_product"]
    [counter] = (x for x in launches[1].arguments if getattr(x, "dtype", None) == torch.int32)
    assert counter in launches[0].arguments
