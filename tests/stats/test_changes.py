import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gemmeter.stats import changes
from gemmeter.stats.changes import Observation, Series, Shift, estimate_shifts

errors = st.floats(0, 1)
observations = st.lists(
    st.builds(Observation, st.floats(-3, 3), errors, errors), min_size=1, max_size=4
)
rows = st.lists(st.builds(Series, observations, observations), min_size=1, max_size=8)


def exact(*logs):
    return [Observation(log) for log in logs]


def test_a_row_with_repeats_gets_the_moderated_t_interval():
    base, new, spread = (0.0, 0.02, -0.01), (0.05, 0.07), 0.01
    lone = [Series(exact(0), exact(0))] * 2  # Too few rows have repeats to move the prior.
    shift, *_ = estimate_shifts([Series(exact(*base), exact(*new)), *lone], spread)
    squares = 2 * stats.tvar(base) + stats.tvar(new)
    freedom = changes.PRIOR_FREEDOM + 3
    error = math.sqrt((changes.PRIOR_FREEDOM * spread**2 + squares) / freedom * (1 / 3 + 1 / 2))
    expected = stats.t.interval(0.95, freedom, 0.06 - 0.01 / 3, error)
    assert (shift.low(), shift.high()) == pytest.approx(expected)


@given(st.lists(st.floats(-10, 10), min_size=1, max_size=30))
def test_significance_agrees_with_scipys_benjamini_hochberg(scores):
    adjusted = stats.false_discovery_control(stats.t.sf(scores, 6))
    found = changes.significant_rises([Shift(score, 1, 1, 6) for score in scores])
    assert found == list(adjusted <= changes.FALSE_DISCOVERY)


@given(rows)
def test_swapping_the_sides_mirrors_every_shift(some):
    swapped = [Series(row.new, row.base) for row in some]
    for there, back in zip(
        estimate_shifts(some, 0.01), estimate_shifts(swapped, 0.01), strict=True
    ):
        assert there.low() < there.value < there.high()
        assert tuple(-there) == pytest.approx(tuple(back), abs=1e-9)


def test_rows_that_scatter_both_ways_are_noise_and_one_way_are_changes():
    sizes = [0.1 + 0.03 * step for step in range(12)]
    one_way = [Series(exact(0), exact(size)) for size in sizes]
    both_ways = [Series(exact(0), exact(size * (-1) ** at)) for at, size in enumerate(sizes)]
    assert all(changes.significant_rises(estimate_shifts(one_way, changes.GPU_SPREAD)))
    assert not any(changes.significant_rises(estimate_shifts(both_ways, changes.GPU_SPREAD)))


def test_students_t_matches_the_published_table():
    assert changes.student_t(0.025, 2) == pytest.approx(4.303, abs=1e-3)
    assert changes.student_t(0.0005, 10) == pytest.approx(4.587, abs=1e-3)
