import math
import re

import pytest
from fakes.h100 import GPU, STEADY, around, make_run, spoil
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmeter import InputError, compare
from gemmeter.measure.job import untimed
from gemmeter.records.check import Verdict
from gemmeter.records.result import CROWDED_OUT, SHARED_OUT
from gemmeter.records.soak import Soak
from gemmeter.records.workload import Workload, WorkloadResult

MANY_SHAPES = [(256 + 64 * step, 1024, 1024) for step in range(50)]  # 500 rows.
CPU = GPU.model_copy(update={"id": "cpu", "name": "Made-up CPU", "uuid": None, "peak_tflops": {}})


def slowing(factor, **match):
    return lambda case: factor if match.items() <= dict(case).items() else 1.0


def regressed(comparison):
    return [row for row in comparison.rows if row.gate == "regression"]


def test_unchanged_runs_pass_with_every_row_the_same():
    found = compare(make_run(seed=1), make_run(seed=2))
    assert (found.verdict, found.exit_status) == ("pass", 0)
    assert {row.verdict for row in found.rows} == {"same"}
    assert found.environment_changes == []


def test_new_rows_do_not_crowd_out_those_that_changed():
    new = make_run(sizes=(512, 4096), seed=1, slowed=slowing(0.5, kernel="tiled"))
    verdicts = [row.verdict for row in compare(make_run(sizes=[4096]), new).rows]
    assert list(dict.fromkeys(verdicts)) == ["faster", "new", "same"]


def test_tight_intervals_do_not_turn_scatter_between_runs_into_a_regression():
    for seed in range(10):
        runs = (make_run(seed=seed + 100 * i, row_noise=0.02, jitter=1e-5) for i in (0, 1))
        assert not regressed(compare(*runs))


@pytest.mark.parametrize("seed", range(5))
def test_one_slow_shape_among_hundreds_is_named(seed):
    noise = {"row_noise": 0.003}
    slowed = slowing(1.1, kernel="tiled", m=1024)
    base = make_run(MANY_SHAPES, seed=seed, **noise)
    found = compare(base, make_run(MANY_SHAPES, seed=seed + 50, slowed=slowed, **noise))
    assert found.exit_status == 1
    assert [(row.kernel, row.m, row.verdict) for row in regressed(found)] == [
        ("tiled", 1024, "slower")
    ]
    assert found.rows[0].speed.ratio == pytest.approx(1.1, rel=0.05)


@pytest.mark.parametrize("device", [GPU, CPU], ids=["gpu", "cpu"])
@pytest.mark.parametrize("sizes", [(1024,), (1024, 2048, 4096)])
@pytest.mark.parametrize("kernels", [STEADY[:1], STEADY])
def test_a_loss_that_every_row_shares_is_not_taken_for_drift(device, sizes, kernels):
    base = make_run(sizes, kernels, device=device)
    new = make_run(sizes, kernels, device=device, seed=1, slowed=slowing(1.3))
    assert {row.verdict for row in compare(base, new).rows} == {"slower"}
    back = compare(new, base)
    assert back.passed
    assert {row.verdict for row in back.rows} == {"faster"}


def test_a_small_loss_of_the_whole_device_fails():
    new = make_run(kernels=STEADY, seed=20, slowed=slowing(1.035))
    assert compare(make_run(kernels=STEADY), new).exit_status == 1


def test_a_baseline_that_wanders_widens_what_is_allowed():
    baseline = [make_run(slowed=slowing(factor)) for factor in (0.9, 1.1, 0.95, 1.05, 1.0)]
    new = make_run(seed=1, slowed=slowing(1.09))
    assert regressed(compare(baseline[-1], new))
    assert not regressed(compare(baseline, new))


def test_samples_too_noisy_to_rule_out_a_loss_are_unclear():
    found = compare(make_run(jitter=0.4), make_run(seed=1, jitter=0.4))
    assert (found.verdict, found.exit_status) == ("unclear", 3)


@pytest.mark.parametrize("factor", [0.85, 0.95, 0.986, 1, 1.02])
def test_a_lone_row_passes_only_if_its_printed_interval_rules_out_a_large_loss(factor):
    base = make_run([1024], STEADY[:1], device=CPU)
    new = make_run([1024], STEADY[:1], device=CPU, seed=1, slowed=slowing(factor))
    for threshold, most in ((None, 1.1), ("10%", 1.2)):
        found = compare(base, new, threshold=threshold)
        assert found.passed == (found.rows[0].speed.ratio_high <= most)


@pytest.mark.parametrize(
    ("factor", "lowest", "threshold", "verdict"),
    [
        (1.03, 0.96, None, "pass"),
        (1.03, 0.85, None, "unclear"),
        (1.15, 0.85, None, "unclear"),
        (1.03, 0.96, "2%", "unclear"),
    ],
)
def test_one_noisy_row_holds_the_gate_or_is_named(factor, lowest, threshold, verdict):
    base, new = make_run(), make_run(seed=1)
    row = new.results[0]
    row.time_s *= factor
    row.samples_s = [row.time_s * share for share in (lowest, 1, 1.2)]
    found = compare(base, new, threshold=threshold)
    assert (found.verdict, found.rows[0].verdict) == (verdict, "unclear")
    assert verdict == "unclear" or "ruled out: 1 row (naive fp32 1024)" in found.remarks[0]


def test_noisy_or_skipped_cpu_rows_beside_a_gpus_do_not_hold_the_gate():
    base, new = make_run(), make_run(seed=1)
    for seed, run in enumerate((base, new)):
        run.results += make_run(kernels=STEADY[:1], device=CPU, jitter=0.4, seed=seed).results
    new.results[-1] = spoil(new.results[-1], "skipped")
    found = compare(base, new)
    assert found.passed and "CPU rows beside a GPU's" in found.remarks[0]
    new.results[-1] = spoil(new.results[-1], "wrong")
    assert compare(base, new).verdict == "regression"


def test_a_row_that_was_near_the_call_limit_and_is_now_skipped_is_unclear():
    base, new = make_run([8192], STEADY), make_run([8192], STEADY, seed=1)
    new.plan.call_limit_s = 1.1 * base.results[0].time_s
    new.results[0] = spoil(new.results[0], "skipped")
    assert compare(base, new).verdict == "unclear"


def test_a_noisy_run_does_not_differ_from_itself():
    run = make_run(jitter=0.4)
    found = compare(run, run)
    assert found.passed and "The new run is the baseline itself." in found.remarks


@pytest.mark.parametrize(
    ("threshold", "verdict"),
    [(None, "regression"), ("5%", "regression"), ("20%", "pass"), ("20", "pass"), (0.2, "pass")],
)
def test_the_threshold_is_the_smallest_change_that_matters(threshold, verdict):
    new = make_run(seed=1, slowed=slowing(1.1, kernel="tiled"))
    assert compare(make_run(), new, threshold=threshold).verdict == verdict


@pytest.mark.parametrize("threshold", ["0.05", "fast", "-1%", "nan", "200%", 0, 5])
def test_a_threshold_that_is_ambiguous_or_senseless_is_refused(threshold):
    with pytest.raises(InputError, match="threshold"):
        compare(make_run(), make_run(), threshold=threshold)


@pytest.mark.parametrize("fate", ["wrong", "failed", "skipped", "missing"])
def test_a_row_that_lost_its_speed_is_a_regression(fate):
    new = make_run(seed=1)
    lost = new.results.pop(3)
    if fate != "missing":
        new.results.append(spoil(lost, fate))
    [row] = regressed(compare(make_run(), new))
    assert (row.kernel, row.m, row.verdict) == (lost.kernel, lost.m, fate)


def test_a_known_fault_passes_with_a_remark_and_its_repair_is_noticed():
    base, new = make_run(), make_run(seed=1)
    for run in (base, new):
        run.results[0] = spoil(run.results[0], "wrong")
    found = compare(base, new)
    assert found.passed
    assert any("Still wrong" in remark for remark in found.remarks)
    assert compare(base, make_run(seed=2)).rows[0].verdict == "mended"


def test_more_joules_or_more_error_at_the_same_speed_is_worse():
    base, new = make_run(energy=True), make_run(energy=True, seed=1)
    new.results[-1].energy_j *= 1.3
    new.results[0].error *= 100
    rows = {row.kernel: row for row in regressed(compare(base, new))}
    assert (rows["vendor"].energy.verdict, rows["vendor"].speed.verdict) == ("worse", "same")
    assert (rows["naive"].accuracy.verdict, len(rows)) == ("worse", 2)


def test_joules_that_were_planned_and_not_read_do_not_pass():
    base, new = make_run(energy=True), make_run(energy=True, seed=1)
    new.results[-1].energy_j = new.results[-1].energy = None
    assert compare(base, new).verdict == "unclear"


@pytest.mark.parametrize(("was_planned", "verdict"), [(False, "pass"), (True, "unclear")])
def test_joules_that_the_baseline_lacks_matter_only_if_it_planned_them(was_planned, verdict):
    base, new = make_run(energy=True), make_run(energy=True, seed=1)
    for row in base.results:
        row.drop_energy("there was no window")
    if not was_planned:
        base.plan.energy_cases = []
    found = compare(base, new)
    assert found.verdict == verdict
    assert any(each.startswith("The baseline lacks the joules") for each in found.remarks)


def test_a_slowdown_beside_another_program_is_unclear():
    new = make_run(seed=1, slowed=slowing(2))
    for row in new.results:
        row.telemetry.other_processes = 1
    found = compare(make_run(), new)
    assert found.verdict == "unclear"
    assert found.rows[0].reason == "another program was on the GPU"


@pytest.mark.parametrize(
    ("jitter", "factor", "verdict"),
    [(0.002, 1, "pass"), (0.002, 2, "regression"), (0.05, 2, "unclear")],
)
def test_a_program_that_is_always_there_matters_only_if_it_disturbs(jitter, factor, verdict):
    runs = make_run(jitter=0.002), make_run(seed=1, slowed=slowing(factor), jitter=jitter)
    for row in (*runs[0].results, *runs[1].results):
        row.telemetry.other_processes = 1
    assert compare(*runs).verdict == verdict


def test_a_slowdown_on_a_crowded_cpu_is_unclear():
    new = make_run(device=CPU, seed=1, slowed=slowing(50))
    for row in new.results:
        row.queued_share = 0.4
    found = compare(make_run(device=CPU), new)
    assert found.verdict == "unclear"
    assert found.rows[0].reason == "other programs were on the CPU"


def test_changes_in_the_environment_are_listed():
    new = make_run(seed=1)
    new.environment.versions["driver"] = "590.2"
    new.environment.devices["cuda:0"].power_limit_w = 400
    for row in new.results:
        row.telemetry.clock_mhz = 1500
    changes = {c.name: (c.base, c.new) for c in compare(make_run(), new).environment_changes}
    assert changes == {
        "driver": ("580.1", "590.2"),
        "power limit": ("700 W", "400 W"),
        "median clock": ("1980 MHz", "1500 MHz"),
    }


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("plan", "inputs", "zeros"),
        ("plan", "cache", "warm"),
        ("environment", "device_name", "Another GPU"),
        ("environment", "device_uuid", "GPU-2"),
    ],
)
def test_unlike_runs_are_shown_side_by_side_and_never_pass(part, field, value):
    base, new = make_run(), make_run(seed=1)
    setattr(getattr(new, part), field, value)
    found = compare(base, new)
    assert (found.verdict, found.exit_status) == ("incomparable", 3)
    assert value in found.summary
    assert all(row.speed.ratio == pytest.approx(1, abs=0.02) for row in found.rows)
    with pytest.raises(InputError, match="one baseline"):
        compare([base, new], make_run())


def test_runs_with_nothing_in_common_or_nothing_measured_are_incomparable():
    assert compare(make_run([512]), make_run([1024])).verdict == "incomparable"
    runs = [make_run(), make_run()]
    for run in runs:
        run.results = [spoil(row, "skipped") for row in run.results]
    assert compare(*runs).verdict == "incomparable"


def test_each_power_mode_is_judged_against_itself():
    modes = ("25W", "15W")
    new = make_run(modes=modes, seed=1, slowed=slowing(1.2, mode="15W"))
    assert {row.mode for row in regressed(compare(make_run(modes=modes), new))} == {"15W"}


def test_one_run_given_many_times_is_one_run():
    base = make_run()
    assert len(compare([base] * 5, make_run(seed=1)).base) == 1


@settings(max_examples=40)
@given(
    baseline=st.integers(1, 4),
    sizes=st.integers(1, 3),
    kernels=st.integers(1, 3),
    noise=st.sampled_from([0, 0.001, 0.05, 1]),
    factor=st.floats(0.01, 100),
)
def test_any_runs_give_finite_figures_and_only_a_rise_is_slower(
    baseline, sizes, kernels, noise, factor
):
    def run(seed, **more):
        shapes = (1024, 2048, 4096)[:sizes]
        return make_run(shapes, STEADY[:kernels], seed=seed, jitter=noise, row_noise=noise, **more)

    found = compare([run(seed) for seed in range(baseline)], run(9, slowed=slowing(factor)))
    for row in found.rows:
        assert 0 < row.speed.ratio_low <= row.speed.ratio <= row.speed.ratio_high < math.inf
        assert row.speed.ratio >= 1.02 or row.verdict != "slower"
        assert row.speed.ratio_high <= 1.1 or row.verdict != "same"


def test_a_lower_sustained_speed_fails_though_bursts_and_joules_are_the_same():
    base, new = make_run(energy=True), make_run(energy=True, seed=1)
    energy = new.results[-1].energy
    energy.sustained_tflops = around(0.6 * energy.sustained_tflops.value)
    [row] = regressed(compare(base, new))
    assert [change.verdict for change in row.changes] == ["same", "slower", "same", "same"]
    assert row.sustained.ratio == pytest.approx(1 / 0.6, rel=0.01)


def soak_of(tflops, seed=0, power_w=600, complete=True, **fields):
    usual = {"planned_s": 600, "settled": True, "settled_power_w": power_w}
    soak = Soak(settled_tflops=around(tflops), **usual | fields)
    return make_run([4096], STEADY[2:], seed=seed, kind="soak", soak=soak, complete=complete)


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (soak_of(50, 1), "pass"),
        (soak_of(30, 1, power_w=360), "regression"),
        (soak_of(50, 1, power_w=700), "regression"),
        (soak_of(50, 1, power_w=None), "unclear"),
        (soak_of(50, 1, complete=False), "unclear"),
        (soak_of(50, 1, planned_s=10, settled=None), "unclear"),
        (soak_of(30, 1, crowded=True), "unclear"),
        (make_run([4096], STEADY[2:], seed=1), "unclear"),
    ],
)
def test_a_soak_is_judged_by_its_settled_rate_and_watts(new, verdict):
    assert compare(soak_of(50), new).verdict == verdict


@pytest.mark.parametrize("reason", [CROWDED_OUT, SHARED_OUT])
@pytest.mark.parametrize("sides", [(0,), (1,), (0, 1)])
def test_a_row_that_other_programs_left_untimed_in_either_run_does_not_pass(reason, sides):
    runs = make_run(), make_run(seed=1)
    for side in sides:
        runs[side].results[0] = untimed(runs[side].results[0].case, "skipped", reason)
    assert compare(*runs).exit_status == 3


def test_an_unfinished_baseline_does_not_pass_unless_another_has_its_rows():
    stopped, new = make_run(complete=False), make_run(seed=1)
    del stopped.results[1:]
    found = compare(stopped, new)
    assert found.exit_status == 3
    assert sum(row.gate == "unclear" for row in found.rows) == 29
    assert compare([make_run(seed=2), stopped], new).passed
    del new.results[5]
    assert compare([make_run(seed=2), stopped], new).verdict == "regression"


def test_an_error_that_is_no_longer_known_does_not_pass():
    new = make_run(seed=1)
    new.results[0].error = None
    assert compare(make_run(), new).verdict == "unclear"


def test_a_disturbed_baseline_may_hide_a_loss_but_cannot_feign_one():
    base = make_run(device=CPU)
    for row in base.results:
        row.queued_share = 0.4
    assert compare(base, make_run(device=CPU, seed=1)).verdict == "unclear"
    assert compare(base, make_run(device=CPU, slowed=slowing(3))).verdict == "regression"


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1, "unclear"), (2, "unclear"), (3.3, "regression")]
)
def test_half_the_threads_on_a_busy_cpu_explain_only_twice_the_time(factor, verdict):
    cpu = CPU.model_copy(update={"threads": 2})
    new = make_run(device=cpu, seed=1, slowed=slowing(factor))
    for row in new.results:
        row.threads = 1
    assert compare(make_run(device=cpu), new).verdict == verdict


def test_a_busy_cpu_does_not_hide_that_the_new_run_was_given_fewer_threads():
    base, new = (
        make_run(device=CPU.model_copy(update={"threads": most}), seed=most) for most in (2, 1)
    )
    for row in (*base.results, *new.results):
        row.threads = 1
    found = compare(base, new)
    assert found.verdict == "unclear"
    assert found.rows[0].reason.endswith("the change from 2 to 1 threads was not timed")


@pytest.mark.parametrize(("gain_s", "verdict"), [(0.35e-6, "unclear"), (3e-6, "regression")])
def test_a_baseline_from_ab_explains_only_a_slightly_faster_start(gain_s, verdict):
    base, new = make_run(), make_run(seed=1)
    for run, time_s in ((base, 4e-6), (new, 4e-6 + gain_s)):
        run.results[0].time_s, run.results[0].samples_s = time_s, [time_s] * 12
    base.results[0].turns = "some rounds"
    assert compare(base, new).verdict == verdict


def test_checks_of_two_versions_of_a_kernel_are_paired():
    def checked(name, **more):
        verdict = Verdict(kernel=name, outcome="right")
        return make_run(kernels=[(name, "fp32"), STEADY[2]], kind="check", check=verdict, **more)

    assert compare(checked("v.py:v1"), checked("v.py:v2", seed=1)).passed
    found = compare(checked("v.py:v1"), checked("v.py:v2", slowed=slowing(2, kernel="v.py:v2")))
    assert {(row.kernel, row.verdict) for row in regressed(found)} == {("v.py:v2", "slower")}
    assert "v.py:v2 is judged against v.py:v1." in found.remarks


def command_run(time_s=1.0, energy_j=10.0, status="ok", mode="15W"):
    samples = {
        "samples_s": [time_s * share for share in (0.998, 1, 1.002)] if time_s else [],
        "samples_j": [energy_j * share for share in (0.998, 1, 1.002)] if energy_j else [],
    }
    results = [WorkloadResult(mode=mode, status=status, **samples)]
    workload = Workload(command=["infer"], folder=".", repeats=3, timeout_s=9, results=results)
    return make_run([], kind="power", workload=workload)


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (command_run(1.01), "pass"),
        (command_run(1.2, mode="25W"), "regression"),
        (command_run(energy_j=12), "regression"),
        (command_run(None, None, "failed"), "regression"),
        (command_run(energy_j=None), "unclear"),
        (make_run(), "incomparable"),
    ],
)
def test_a_measured_command_is_judged_by_its_time_and_joules(new, verdict):
    assert compare(command_run(), new).verdict == verdict


def test_a_repeat_that_was_wrong_fails_its_row():
    new = make_run(seed=1)
    new.repeats = [spoil(new.results[0], "wrong")]
    assert [row.verdict for row in regressed(compare(make_run(), new))] == ["wrong"]


def test_the_advised_threshold_settles_a_noisy_comparison():
    runs = [make_run([1024], STEADY, device=CPU, seed=seed) for seed in (0, 1)]
    advised = re.search(r"--threshold (\d+%)", compare(*runs).remarks[-1])[1]
    assert compare(*runs, threshold=advised).passed


def test_variables_that_change_speed_are_listed():
    base, new = make_run(), make_run(seed=1)
    base.environment.variables, new.environment.variables = {}, {"MKL_CBWR": "COMPATIBLE"}
    [change] = compare(base, new).environment_changes
    assert (change.base, change.new) == ("none", "MKL_CBWR=COMPATIBLE")


@pytest.mark.parametrize(("factor", "verdict"), [(1.5, "unclear"), (100, "regression")])
def test_another_timer_explains_only_the_cost_of_a_launch(factor, verdict):
    new = make_run([1024], STEADY[2:], seed=1, slowed=slowing(factor))
    new.results[0].timer = "stream"
    assert compare(make_run([1024], STEADY[2:]), new).verdict == verdict
