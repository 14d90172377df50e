import pytest

from gemmeter.commands.check.autotuning import Configurations
from gemmeter.records.check import Trial

CONFIGS = "abcde"
ALIGNED, MIXED, TIMED = (Trial(m=m, n=32, k=64, dtype="fp16") for m in (16, 3, 5))


@pytest.mark.parametrize(("trial", "count"), [(ALIGNED, 5), (MIXED, 1), (TIMED, 5)])
def test_a_shape_of_mixed_alignments_gets_every_configuration_only_if_it_is_timed(trial, count):
    configurations = Configurations({TIMED})
    for _ in configurations.turns(trial):
        configurations._choose(CONFIGS, lambda _: True)
    assert len(configurations.used) == count


@pytest.mark.parametrize(("trial", "count"), [(ALIGNED, 5), (MIXED, 1)])
def test_screened_shapes_go_round_the_configurations_that_are_compiled_for_them(trial, count):
    configurations = Configurations(())
    for turn in range(10):
        configurations.select_one(trial, turn)
        configurations._choose(CONFIGS, lambda _: True)
    assert len(configurations.used) == count
