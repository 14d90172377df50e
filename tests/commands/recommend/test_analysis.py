import json
from pathlib import Path

import pytest
import torch
from fakes.cli import gemmeter as cli
from fakes.metered import about, metered
from fakes.sweeps import row, run_of, unmeasured
from hypothesis import given
from hypothesis import strategies as st

from gemmeter import write_report
from gemmeter.commands.recommend.analysis import recommend
from gemmeter.commands.recommend.request_cost import ROUNDING_ERROR
from gemmeter.records.errors import InputError
from gemmeter.records.power import PowerSweep, SweptMode
from gemmeter.records.soak import Soak
from gemmeter.stats.grouping import on_front

RECORDS = Path(__file__).parents[2] / "records/format_1"
# 80, 60 and 88 mJ a product.
BOARD = run_of([metered("15W", 10, 8, 3), metered("25W", 5, 12, 5), metered("MAXN", 4, 22, 6)])


def answer(run, tmp_path, *arguments):
    (tmp_path / "run.json").write_text(run.model_dump_json())
    outcome = cli("recommend", tmp_path / "run.json", *arguments)
    return outcome.code, " ".join((outcome.out + outcome.err).split())


@pytest.mark.parametrize(
    ("limits", "best", "runner_up"),
    [
        ({}, "25W", "15W"),
        ({"deadline": "4.5ms"}, "MAXN", None),
        ({"max_power": "10W"}, "15W", None),
        ({"rate": 10}, "15W", "25W"),
        ({"rate": 150}, "25W", "MAXN"),
    ],
)
def test_the_least_energy_within_the_limits_wins(limits, best, runner_up):
    found = recommend(BOARD, **limits)
    assert (found.verdict, found.best.mode) == ("best", best)
    assert (found.runner_up and found.runner_up.mode) == runner_up


def test_battery_life_counts_the_idle_watts_between_requests():
    best = recommend(BOARD, rate=10, battery="70Wh").best
    assert best.average_power_w.value == pytest.approx(0.1 * 8 + 0.9 * 3)
    assert best.battery_life_h.value == pytest.approx(20)
    assert recommend(BOARD, battery=60).best.battery_life_h.value == pytest.approx(5)


def test_a_deadline_must_hold_when_hot_and_when_the_cache_is_cold():
    run = run_of([metered("hot", 6, 5, 3, timed_ms=4), metered("cold", 4, 5, 3, timed_ms=6)])
    assert recommend(run, deadline="5ms").verdict == "nothing fits"


def test_a_limit_within_the_interval_is_called_close(tmp_path):
    assert "only just meets --deadline" in answer(BOARD, tmp_path, "--deadline", "5.02ms")[1]


def test_overlapping_intervals_are_a_tie(tmp_path):
    run = run_of([metered("A", 10, 8, 3), metered("B", 10, 8.1, 3), metered("C", 10, 9, 3)])
    found = recommend(run)
    assert (found.verdict, [choice.mode for choice in found.tied]) == ("tie", ["B"])
    code, text = answer(run, tmp_path)
    assert code == 0
    assert "a tie between vendor fp32 in A and vendor fp32 in B" in text


def test_doubt_about_idle_ties_modes_but_not_the_kernels_within_one():
    kernels = [metered("A", 1, 8, 3), metered("A", 1, 12, 3, kernel="tiled")]
    assert recommend(run_of(kernels), rate=1).verdict == "best"
    assert recommend(run_of([kernels[0], metered("B", 1, 12, 3)]), rate=1).verdict == "tie"


def test_two_readings_of_one_mode_s_idle_do_not_rank_its_kernels():
    run = run_of([metered("A", 1, 8, 3.2), metered("A", 1, 12, 3, kernel="tiled")])
    assert recommend(run, rate=1).best.kernel == "vendor"


def test_a_slow_row_does_not_win_for_being_the_only_one_with_joules(tmp_path):
    naive = metered(None, 24, 530, 130, kernel="naive")
    code, text = answer(run_of([naive, row(time_s=2.7e-3)]), tmp_path, "--max-power", "600W")
    assert (code, "Ship" in text) == (3, False)
    assert "vendor fp32, at 2.70 ms. Its watts were not measured, so it may break" in text
    assert recommend(run_of([naive, row(time_s=23e-3)])).best.kernel == "naive"
    assert recommend(run_of([naive, row(error=0.1)]), max_error=1e-3).best.kernel == "naive"


def test_exact_int8_does_not_pass_for_accurate_on_real_data():
    run = run_of([metered(None, 1, 8, 3, dtype="int8", error=0), metered(None, 9, 8, 3)])
    assert recommend(run).best.dtype == "int8"
    assert recommend(run, max_error=1e-3).best.dtype == "fp32"


@pytest.mark.parametrize("dtype", ROUNDING_ERROR)
def test_the_rounding_errors_are_what_rounding_really_does(dtype):
    def rounded(x):
        if dtype == "int8":
            return (x * 127 / 4).round().clamp(-127, 127) * 4 / 127
        kinds = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
        return x.to(kinds.get(dtype, torch.float16)).double()

    a, b = torch.randn(2, 256, 256, dtype=torch.float64, generator=torch.manual_seed(0))
    error = (rounded(a) @ rounded(b) - a @ b).norm() / (a @ b).norm()
    assert error.item() == pytest.approx(ROUNDING_ERROR[dtype], rel=0.05)


def test_when_nothing_fits_the_nearest_misses_are_named(tmp_path):
    code, text = answer(BOARD, tmp_path, "--deadline", "4.5ms", "--max-power", "15W")
    assert code == 1
    assert "nothing fits" in text
    assert "vendor fp32 in 25W takes 5.00 ms" in text
    assert "vendor fp32 in MAXN draws 22.0 W" in text


def test_a_run_without_joules_cannot_tell_and_names_the_fastest(tmp_path):
    rows = [row("tiled", missing={"energy_j": "no sensor"}), row("vendor", time_s=1e-4)]
    run = run_of(rows)
    run.plan.energy_cases = [rows[0].case]
    code, text = answer(run, tmp_path)
    assert code == 3
    assert "By speed alone it is vendor fp32" in text
    assert "no sensor" in text


def test_a_run_that_sought_no_joules_names_the_command_that_does():
    [caveat] = recommend(run_of([row(missing={"energy_j": "none planned"})])).caveats
    assert "`gemmeter run --shapes 1024x1024x1024`" in caveat


def test_a_miss_at_the_largest_shape_names_the_shapes_that_fit():
    run = run_of([row(size=size, time_s=size / 1e5) for size in (128, 256, 1024, 2048)])
    found = recommend(run, deadline="5ms")
    assert (found.verdict, found.shape.m) == ("nothing fits", 2048)
    assert "rows fit at 128 and 256: --shape" in found.caveats[-1]
    assert recommend(run, deadline="5ms", shape=2048).caveats == []
    assert recommend(run, deadline="1ms").caveats == []


def test_a_rate_cannot_be_costed_without_idle_watts():
    assert recommend(run_of([metered("A", 1, 8, None)]), rate=5).verdict == "cannot tell"


def test_wrong_rows_and_cpu_bystanders_are_never_chosen():
    rows = [unmeasured("wrong", "bad", "split"), metered(None, 1, 1, 1, device="cpu")]
    assert len(recommend(run_of([*rows, metered(None, 5, 9, 3)])).choices) == 1
    with pytest.raises(InputError, match="no checked and timed row"):
        recommend(run_of(rows))


def test_shapes_are_never_ranked_against_each_other():
    run = run_of([metered("A", 1, 8, 3, size=512), metered("B", 9, 8, 3, size=2048)])
    found = recommend(run)
    assert (found.shape.m, found.best.mode, found.runner_up) == (2048, "B", None)
    assert [other.best.mode for other in found.other_shapes] == ["A"]
    for shape in (512, "512", "512x512x512", (512, 512, 512)):
        assert recommend(run, shape=shape).best.mode == "A"
    with pytest.raises(InputError, match="only of 512 and 2048"):
        recommend(run, shape=64)


def test_a_mode_that_is_still_to_be_measured_is_a_caveat():
    sweep = PowerSweep(
        control="nvpmodel", first_mode="25W", modes=[SweptMode(name="7W", status="needs reboot")]
    )
    [caveat] = recommend(BOARD.model_copy(update={"power": sweep})).caveats
    assert "7W (needs reboot)" in caveat


@pytest.mark.parametrize("status", ["pending", "failed"])
def test_a_sweep_that_stopped_short_of_a_mode_cannot_tell(tmp_path, status):
    sweep = PowerSweep(
        control="nvpmodel", first_mode="25W", modes=[SweptMode(name="7W", status=status)]
    )
    code, text = answer(BOARD.model_copy(update={"power": sweep}), tmp_path)
    assert (code, f"7W ({status})" in text) == (3, True)


def test_an_unfinished_run_cannot_tell():
    assert recommend(BOARD.model_copy(update={"complete": False})).verdict == "cannot tell"


def test_a_mode_does_not_win_because_another_lost_its_joules():
    run = run_of([metered("15W", 10, 8, 3), row(mode="25W", time_s=5e-3)])
    assert recommend(run).verdict == "cannot tell"


def test_json_gives_the_whole_answer(tmp_path):
    found = json.loads(answer(BOARD, tmp_path, "--json", "--rate", "30fps")[1])
    assert (found["best"]["mode"], found["limits"]["rate_hz"]) == ("15W", 30)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), max_size=12))
def test_the_front_is_exactly_what_nothing_beats(costs):
    def beats(a, b):
        return a != b and all(x <= y for x, y in zip(a, b, strict=True))

    assert on_front(costs) == [not any(beats(other, cost) for other in costs) for cost in costs]


def test_intervals_too_wide_for_a_tie_cannot_tell(tmp_path):
    rows = [metered("A", 10, 8, 3), metered("B", 10, 9, 3)]
    rows[1].energy.energy_j = about(0.09, spread=0.3)
    assert recommend(run_of(rows)).verdict == "cannot tell"
    code, text = answer(run_of(rows), tmp_path)
    assert (code, "Ship" in text) == (3, False)
    assert "too noisy to tell between vendor fp32 in A and vendor fp32 in B" in text


def test_a_gap_that_is_only_rounding_is_not_quoted(tmp_path):
    run = run_of([metered("A", 10, 8, 3), metered("B", 10, 8 + 2e-15, 3)])
    assert "with the same energy;" in answer(run, tmp_path)[1]


def test_a_soak_is_judged_by_the_time_and_watts_that_it_settled_at():
    burst = row(time_s=1.45e-3)
    rate = about(burst.flops / 1.69e-3 / 1e12)
    soak = Soak(planned_s=60, settled_tflops=rate, settled_power_w=700, settled=True)
    run = run_of([burst], kind="soak", soak=soak)
    assert recommend(run, deadline="1.5ms").verdict == "nothing fits"
    best = recommend(run, deadline="2ms").best
    assert (best.time_s.value, best.energy_j.value) == pytest.approx((1.69e-3, 700 * 1.69e-3))
    soak.settled_tflops = None
    with pytest.raises(InputError, match="stopped too soon"):
        recommend(run)


def test_chains_of_calls_are_not_taken_for_products():
    with pytest.raises(InputError, match="times chains of calls"):
        recommend(RECORDS / "graphs.json")


FIGURES = st.tuples(st.integers(1, 9), st.integers(10, 20), st.integers(1, 9))


@given(
    st.lists(FIGURES, min_size=1, max_size=6),
    st.fixed_dictionaries(
        {},
        optional={
            "deadline": st.floats(1e-3, 1e-2),
            "rate": st.floats(1, 500),
            "max_power": st.floats(10, 20),
        },
    ),
)
def test_whatever_some_limits_pick_is_on_the_front_without_limits(figures, limits):
    run = run_of([metered(f"mode {n}", *each) for n, each in enumerate(figures)])
    found = recommend(run, **limits)
    front = {choice.mode for choice in recommend(run).choices if choice.on_front}
    least_j = found.best and pytest.approx(found.best.energy_j.value)
    picks = {c.mode for c in found.choices if not c.breaks and c.energy_j.value == least_j}
    assert found.best is None or picks & front


def test_the_report_lists_every_possible_pick_and_marks_its_own(tmp_path):
    write_report([RECORDS / "power.json"], tmp_path / "sweep.md")
    lines = (tmp_path / "sweep.md").read_text().partition("What to ship")[2].splitlines()
    for limits, rank in (({"max_power": 10}, ""), ({"rate": 2}, ""), ({}, "best")):
        best = recommend(RECORDS / "power.json", **limits).best
        assert any(f"{best.kernel} fp32 in {best.mode}" in line and rank in line for line in lines)
