from pathlib import Path

import pytest
from fakes.fleet import like_real

from gemmeter.records.runfile import read_run
from gemmeter.stats.health import find_symptoms

RESULTS = Path(__file__).parents[2] / "results"


@pytest.fixture(scope="module")
def real():
    return read_run(RESULTS / "default-h100.json")


@pytest.mark.parametrize(
    "name",
    ["default", "default-h100", "default-h200", "h100/default", "quick", "soak", "cpu/default"],
)
def test_real_healthy_devices_have_no_symptom_though_they_report_the_power_cap(name):
    assert find_symptoms(read_run(RESULTS / f"{name}.json")) == []


@pytest.mark.parametrize(
    ("sickness", "cause", "evidence"),
    [
        ({"reasons": ["hardware slowdown", "hardware thermal"]}, "hot", "by hardware thermal"),
        ({"hotter_c": 25}, "hot", "it reached"),
        ({"reasons": ["hardware slowdown", "power brake"]}, "power-capped", "by power brake"),
        ({"reasons": ["instant over-current"]}, "power-capped", "by instant over-current"),
        ({"limit_w": 650}, "power-capped", "650 W, where its default is 700 W"),
        ({"watts": 0.6, "sustained": 0.7}, "power-capped", "though its limit is 700 W"),
        ({"reasons": ["hardware slowdown"]}, "low clock", "by hardware slowdown"),
        ({"clock": 0.5, "reasons": []}, "low clock", "never passed 990 of 1980 MHz"),
        ({"clock": 0.8, "reasons": ["application clocks"]}, "low clock", "1584 of 1980 MHz"),
    ],
)
def test_a_sick_card_shows_it_with_no_peer(real, sickness, cause, evidence):
    first = find_symptoms(like_real(real, 0, **sickness))[0]
    assert (first.cause, evidence in first.evidence) == (cause, True), first


def test_a_limit_is_no_fault_down_to_the_one_that_was_intended(real):
    capped = like_real(real, 0, limit_w=500)
    assert find_symptoms(capped, intended_limit_w=500) == []
    assert "the intended limit is 600 W" in find_symptoms(capped, 600)[0].evidence
    assert find_symptoms(like_real(real, 0), intended_limit_w=1000) == []


def test_rows_of_a_power_sweep_are_held_back_on_purpose(real):
    swept = like_real(real, 0, watts=0.4, sustained=0.5)
    for row in swept.results:
        row.mode = "300 W"
    assert find_symptoms(swept) == []


def test_throttling_late_in_a_soak_counts():
    soak = read_run(RESULTS / "soak.json")
    soak.soak.points[-1].throttle_reasons = ["software thermal"]
    assert [symptom.cause for symptom in find_symptoms(soak)] == ["hot"]


def test_a_jetson_that_stays_below_its_modes_clock_under_load_has_a_symptom(real):
    run = like_real(real, 0)
    run.results = [row for row in run.results if row.dtype == "fp16"]
    card = run.environment.devices["cuda:0"]
    card.power_limit_w, card.mode_clock_mhz = None, 1400
    assert find_symptoms(run) == []
    card.mode_clock_mhz = 1980
    assert "where its mode allows 1980 MHz" in find_symptoms(run)[0].evidence
