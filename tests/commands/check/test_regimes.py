import math

import pytest
import torch
from fakes import heuristic_kernels
from fakes.examining import CPU, examine
from fakes.witnesses import WITNESSES, WRONG_ON_SOME_OPERANDS

from gemmeter.commands.check import trials
from gemmeter.commands.check.regimes import regime_shapes
from gemmeter.kernels.user.loader import UserKernel
from gemmeter.measure import inputs
from gemmeter.measure.verify import verify
from gemmeter.records.check import Limits, Trial


class Outline:
    """Stands in for a matrix, and raises if a kernel does more with it than a plain product."""

    def __init__(self, *shape):
        self.shape = shape

    def __len__(self):
        return self.shape[0]

    def __matmul__(self, other):
        return None


def leaves_the_plain_path(kernel, trial):
    try:
        kernel(Outline(trial.m, trial.k), Outline(trial.k, trial.n))
    except (AttributeError, TypeError):
        return True
    return False


def is_wrong(kernel, trial):
    a, b = inputs.operands(trial, "cpu")
    kernel(a, b)
    c = kernel(a, b.neg_())
    return not torch.equal(c, a @ b) and not verify(trial, a, b, c).ok


@pytest.mark.slow
@pytest.mark.parametrize("kernel", WITNESSES, ids=lambda each: each.__name__)
def test_a_mistake_in_one_path_is_reached(kernel):
    regimes, screened = trials.later_trials("fp32", UserKernel.of(kernel), CPU)
    every = regimes + screened
    suspects = [trial for trial in every if leaves_the_plain_path(kernel, trial)]
    witness = WITNESSES[kernel]

    def distance(trial):
        sizes = trial.m, trial.n, trial.k
        return sum(abs(math.log(x / y)) for x, y in zip(sizes, witness, strict=True))

    assert any(is_wrong(kernel, trial) for trial in sorted(suspects, key=distance))


def test_a_shape_that_is_named_is_among_the_first_trials():
    kernel = heuristic_kernels.tall_skinny_reduction_has_two_limits
    first = trials.make_trials("fp32", Limits(), CPU, extra=[WITNESSES[kernel]])
    assert any(is_wrong(kernel, trial) for trial in first if leaves_the_plain_path(kernel, trial))


@pytest.mark.parametrize("kernel", WRONG_ON_SOME_OPERANDS, ids=lambda kernel: kernel.__name__)
def test_a_path_for_some_operands_is_reached(kernel):
    [fault] = examine(kernel, regimes=0).faults
    assert fault.kind == WRONG_ON_SOME_OPERANDS[kernel]


@pytest.mark.slow
def test_a_fault_in_one_regime_is_reported_with_its_smallest_shape():
    def forgets_to_test_n(a, b):
        c = a @ b
        if len(a) % 128 == 0 and len(b) % 32 == 0:
            c[:, b.shape[1] // 128 * 128 :] *= b.shape[1] < 128
        return c

    [fault] = examine(forgets_to_test_n, regimes=None).faults
    assert fault.smallest == Trial(m=128, n=129, k=32, dtype="fp32")


def test_the_same_seed_gives_the_same_shapes_and_another_gives_others():
    first, again, other = (regime_shapes.__wrapped__(Limits(), False, seed) for seed in (0, 0, 1))
    assert first == again and len(set(first) - set(other)) > 200
