import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gemmeter.stats.intervals import drift, median_estimate, paired_speedup

times = st.lists(st.floats(1e-9, 1e3), min_size=1, max_size=60)


@given(times)
def test_the_interval_holds_the_median(values):
    found = median_estimate(values)
    assert 0 < found.low <= found.value <= found.high


@pytest.mark.parametrize("count", [2, 3, 5, 6, 12, 40, 200])
def test_the_interval_covers_the_true_median_95_times_in_100(count):
    trials = np.random.default_rng(count).lognormal(0, 0.1, (1500, count)).tolist()
    covered = np.mean([found.low <= 1 <= found.high for found in map(median_estimate, trials)])
    assert 0.935 < covered < 0.99


def test_pairing_cancels_what_hits_both_rivals():
    heat = np.linspace(1, 1.5, 20)
    found = paired_speedup(heat.tolist(), (2 * heat).tolist()[:15])
    assert (found.low, found.high) == pytest.approx((2, 2))


def test_drift_is_told_from_noise():
    noise = np.random.default_rng(0).normal(1, 0.01, 30)
    assert drift(noise.tolist()) == 0
    assert drift((noise * np.linspace(1, 1.15, 30)).tolist()) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_few_values_get_students_interval(count):
    logs = np.linspace(0, 0.1, count)
    ends = stats.t.interval(0.95, count - 1, logs.mean(), stats.sem(logs))
    found = median_estimate(np.exp(logs).tolist())
    widest = min(ends[0], logs[0]), max(ends[1], logs[-1])
    assert (found.low, found.high) == pytest.approx(np.exp(widest))


def test_more_values_get_the_ranks_of_the_binomial_distribution():
    for count in (*range(6, 400), 1074, 1076, 5000, 100_001):
        found = median_estimate(range(1, count + 1))
        assert found.low == stats.binom.ppf(0.025, count, 0.5) == count + 1 - found.high
