"""The gate on real runs."""

from collections import Counter
from itertools import pairwise, permutations

import pytest
from fakes.recorded_runs import load, slowed

from gemmeter import compare

SWEEPS = ["h100-sweeps", "h200-sweeps", "h200-sweeps-2", "h200-sweeps-3", "fresh-sweeps"]


def later_half(name):
    runs = load(name)
    return runs[len(runs) // 2 :]


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_unchanged_sweeps_pass(name):
    pairs = list(permutations(load(name), 2))
    verdicts = Counter(compare(*pair).verdict for pair in pairs)
    assert len(pairs) >= 20
    assert verdicts["regression"] == 0
    assert verdicts["unclear"] <= len(pairs) / 20


@pytest.mark.slow
def test_three_scattered_samples_at_the_power_limit_raise_no_false_alarm():
    pairs = permutations(load("later-h100"), 2)
    assert "regression" not in {compare(*pair).verdict for pair in pairs}


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_five_percent_in_any_row_up_to_8192_fails(name):
    caught = []
    for start, (base, new) in enumerate(pairwise(later_half(name))):
        rows = [row for row in new.results if row.on_gpu and row.time_s and row.m <= 8192]
        caught += [compare(base, slowed(new, row, 1.05)).exit_status == 1 for row in rows[start::3]]
    assert sum(caught) >= 0.95 * len(caught) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_thirty_percent_in_any_row_of_the_largest_size_fails(name):
    base, new = later_half(name)[:2]
    rows = [row for row in new.results if row.time_s and row.m == 16384]
    assert {compare(base, slowed(new, row, 1.3)).verdict for row in rows} == {"regression"}


def with_largest_row_slowed(run, kernel, dtype, factor):
    [row] = (r for r in run.results if (r.kernel, r.dtype, r.m) == (kernel, dtype, 16384))
    return slowed(run, row, factor)


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
def test_three_percent_in_a_steady_row_at_the_power_limit_fails_once_repeated(name):
    runs, failures = load(name), []
    for base in runs:
        others = (run for run in runs if run is not base)
        new, *again = (with_largest_row_slowed(run, "vendor", "fp32", 1.03) for run in others)
        new.repeats = [r for run in again for r in run.results if (r.dtype, r.m) == ("fp32", 16384)]
        rows = compare(base, new).rows
        failures += [(row.kernel, row.dtype, row.m) for row in rows if row.gate == "regression"]
    assert set(failures) == {("vendor", "fp32", 16384)}
    assert len(failures) >= len(runs) - 1


@pytest.mark.slow
@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.parametrize(("kernel", "dtype"), [("vendor", "fp64"), ("tiled", "fp32")])
def test_ten_percent_in_an_unsteady_row_at_the_power_limit_never_passes(name, kernel, dtype):
    for base, new in pairwise(load(name)):
        assert not compare(base, with_largest_row_slowed(new, kernel, dtype, 1.1)).passed


def test_a_long_call_whose_slower_samples_alone_got_much_slower_does_not_pass():
    base, new = (run.model_copy(deep=True) for run in load("h200-sweeps-2")[:2])
    assert compare(base, new).passed
    [row] = (r for r in new.results if (r.kernel, r.dtype, r.m) == ("vendor", "fp32", 16384))
    row.samples_s = [row.time_s, 1.4 * row.time_s]
    row.time_s *= 1.2
    assert compare(base, new).verdict == "unclear"


def test_a_row_of_any_baseline_run_must_be_in_the_new_run():
    whole, fewer, new = (run.model_copy(deep=True) for run in load("h200-sweeps-2")[:3])
    for run in (fewer, new):
        del run.results[0], run.plan.cases[0]
    assert compare([whole, fewer], new).rows[0].verdict == "missing"


def test_cpu_rows_alone_do_not_pass_a_gpu():
    base, new = (run.model_copy(deep=True) for run in load("h200-sweeps-2")[:2])
    for row in base.results:
        if row.on_gpu:
            row.status, row.time_s = "failed", None
    assert compare(base, new).summary == "Incomparable: no GPU row has a figure in both runs."


def test_joules_that_the_baseline_planned_and_lacks_do_not_pass():
    metered = [run.model_copy(deep=True) for run in load("h100-sweeps") if run.plan.energy_cases]
    base, new = metered[:2]
    row = next(row for row in base.results if row.energy)
    row.energy, row.energy_j, row.missing = None, None, {"energy_j": "the sensor was stuck"}
    found = compare(base, new)
    assert (found.verdict, "the sensor was stuck" in found.rows[0].reason) == ("unclear", True)


def test_a_kernel_that_really_spun_for_three_percent_more_is_named():
    pairs = [pair for pair in pairwise(load("small-plan")) if pair[1].label == "slowed"]
    failed = [{row.kernel for row in compare(*two).rows if row.gate != "pass"} for two in pairs]
    assert failed == [{"tiled"}] * 10
    # The spin cost from 1.8% to 3.4%, so some pairs lie on the threshold.
    for found in (compare(*two) for two in pairs):
        assert found.verdict == "regression" or found.rows[0].speed.ratio < 1.025


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpu-idle", "cpu-busy"])
def test_a_noisy_cpu_neither_fails_unchanged_nor_passes_a_large_loss(name):
    runs = load(name)
    assert "regression" not in {compare(*pair).verdict for pair in permutations(runs, 2)}
    pairs = pairwise(later_half(name))
    losses = [compare(a, slowed(b, row, 3.3)).verdict for a, b in pairs for row in b.results]
    assert "pass" not in losses
    assert losses.count("regression") > len(losses) / 2


def test_five_baseline_runs_from_a_cpus_fast_spell_seldom_fail_those_from_a_slow_one():
    runs = load("cpu-idle")
    verdicts = [compare(runs[at : at + 5], new).verdict for at in (10, 11) for new in runs[:10]]
    assert verdicts.count("regression") <= 1
