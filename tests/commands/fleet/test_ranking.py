from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fakes.cli import gemmeter as cli
from fakes.fleet import ail, gpu_run, healthy_runs, like_real, save, take_as_standard
from hypothesis import given
from hypothesis import strategies as st

from gemmeter.commands.fleet import node_job
from gemmeter.commands.fleet.analysis import findings
from gemmeter.commands.fleet.analysis.groups import rank_summaries
from gemmeter.commands.fleet.analysis.outliers import find_healthy
from gemmeter.commands.fleet.analysis.summary import summarise
from gemmeter.fleet import rank as rank_folders
from gemmeter.records.errors import Exit, InputError
from gemmeter.records.result import SHARED_OUT
from gemmeter.records.runfile import read_run
from gemmeter.stats.joules import scaled

RESULTS = Path(__file__).parents[3] / "results"


def rank(runs, **options):
    return rank_summaries([summarise(run) for run in runs], **options)


def named(ranking):
    return {device.name: device.cause for device in ranking.outliers}


@pytest.fixture(scope="module")
def real():
    return read_run(RESULTS / "default-h100.json")


@pytest.fixture(scope="module")
def simulate():
    """Ranks GPUs of the given speeds, each row with 0.5% of noise, and gives the slow ones."""
    nominal = [summarise(gpu_run(number)) for number in range(500)]

    def slow_positions(speeds, random):
        noise = random.normal(1, 0.005, (len(speeds), nominal[0].tflops.size))
        devices = [
            replace(device, file=str(position), tflops=device.tflops * speed * noise[position])
            for position, (device, speed) in enumerate(zip(nominal, speeds, strict=False))
        ]
        return {int(device.file) for device in rank_summaries(devices).outliers}

    return slow_positions


@pytest.mark.slow
def test_among_500_gpus_every_straggler_is_found_and_under_1_fleet_in_20_has_a_false_alarm(
    simulate,
):
    random = np.random.default_rng(0)
    fleets, false_alarms = 200, 0
    for fleet in range(fleets):
        speeds = random.normal(1, 0.02, 500)
        planted = set(random.choice(500, fleet % 6, replace=False).tolist())
        speeds[list(planted)] = 0.88
        found = simulate(speeds, random)
        assert planted <= found
        false_alarms += bool(found - planted)
    assert false_alarms < fleets / 20


@pytest.mark.parametrize("size", [2, 3, 4, 8, 32])
def test_small_fleets_find_their_straggler_with_few_false_alarms(simulate, size):
    random = np.random.default_rng(size)
    healthy = [simulate(random.normal(1, 0.02, size), random) for _ in range(100)]
    ailing = [simulate([0.82, *random.normal(1, 0.02, size - 1)], random) for _ in range(30)]
    assert sum(map(bool, healthy)) < 5
    assert all(0 in found for found in ailing)


def test_a_third_of_the_fleet_being_slow_does_not_hide_it(simulate):
    random = np.random.default_rng(1)
    speeds = np.concatenate([random.normal(0.85, 0.015, 160), random.normal(1, 0.02, 340)])
    assert simulate(speeds, random) == set(range(160))


def test_a_slow_majority_is_named():
    ranking = rank([*healthy_runs(20), gpu_run(20, 1.3)])
    assert len(ranking.outliers) == 20
    assert ranking.groups[0].typical_tflops["fp32 burst"] == pytest.approx(1.3 * 52, rel=0.02)
    assert "1 device ran far faster" in findings.remarks(ranking)[0]


def test_a_certain_but_small_shortfall_is_not_named():
    runs = [*healthy_runs(300, spread=0.001), gpu_run(300, 0.96)]
    assert rank(runs).exit_status == Exit.FINE
    assert named(rank(runs, min_effect=0.03)) == {"gpu037 GPU 4": "unknown"}


def test_identical_speeds_are_all_fine():
    assert rank([gpu_run(number) for number in range(5)]).exit_status == Exit.FINE


@pytest.mark.parametrize("effect", [-0.1, 1.5, float("nan")])
def test_a_senseless_smallest_effect_is_refused(effect, tmp_path):
    with pytest.raises(InputError, match="--min-effect"):
        rank_folders(tmp_path, min_effect=effect)


def test_a_slow_gpu_is_given_with_its_host_ids_and_shortfall():
    ranking = rank([*healthy_runs(41, spread=0), gpu_run(41, 0.8)])
    (slow,) = ranking.outliers
    assert (slow.host, slow.gpu_index) == ("gpu005", 1)
    assert (slow.uuid, slow.pci_id) == ("GPU-00000029-north", "00000000:28:00.0")
    assert slow.slower_by == pytest.approx(0.2, abs=0.005)
    assert (ranking.retest, ranking.exit_status) == (["gpu005"], Exit.BAD_VERDICT)


def test_a_fault_in_one_kind_of_work_is_not_averaged_away():
    sick = gpu_run(100, 0.86, only=lambda dtype, sustained: dtype == "fp16" and sustained)
    (slow,) = rank([*healthy_runs(100), sick]).outliers
    assert slow.slow_in == "fp16 sustained"
    assert slow.slower_by == pytest.approx(0.14, abs=0.01)


def test_rows_that_time_only_the_launch_neither_hide_a_fault_nor_make_one():
    runs = healthy_runs(30, sizes=(128, 256, 512, 8192))
    for row in runs[0].results:
        row.tflops *= 0.8 if row.m == 8192 else 1
    for row in runs[1].results:
        row.tflops *= 1 if row.m == 8192 else 0.5
    assert list(named(rank(runs))) == ["gpu000 GPU 0"]


@pytest.mark.parametrize(
    ("traits", "cause", "evidence"),
    [
        ({"reasons": ["software thermal"], "temperature_c": 88}, "hot", "88 °C (peers 62)"),
        ({"temperature_c": 84, "clock_mhz": 1250}, "hot", "1250 MHz (peers 1500)"),
        ({"reasons": ["power brake", "hardware slowdown"]}, "power-capped", "power brake"),
        ({"power_w": 480, "clock_mhz": 1250}, "power-capped", "480 W (peers 690)"),
        ({"clock_mhz": 1200, "power_w": 500, "reasons": []}, "low clock", "1200 MHz"),
        ({"clock_mhz": 1200}, "low clock", "690 W (peers 690)"),
        ({"other_processes": 2}, "shared", "2 other programs"),
        ({"driver": "535.1"}, "other software", "driver 535.1, not 580.65"),
        ({"temperature_c": 80}, "unknown", "nothing unusual"),
    ],
)
def test_the_cause_is_what_the_peers_do_not_share(traits, cause, evidence):
    (slow,) = rank([*healthy_runs(24), gpu_run(24, 0.8, **traits)]).outliers
    assert slow.cause == cause
    assert evidence in slow.evidence


def test_thermal_throttling_confirms_a_loss_that_chance_could_explain():
    quiet, hot = gpu_run(300, 0.935), gpu_run(301, 0.935, reasons=["hardware thermal"])
    still_fast = gpu_run(302, 0.99, reasons=["hardware thermal"])
    outliers = rank([*healthy_runs(300), quiet, hot, still_fast]).outliers
    assert [(each.name, each.verdict, each.cause) for each in outliers] == [
        ("gpu037 GPU 5", "slow", "hot"),
        ("gpu037 GPU 6", "unhealthy", "hot"),
    ]


@pytest.mark.parametrize("sick", [5, 8])
def test_gpus_that_report_thermal_throttling_are_named_however_many_they_are(sick):
    traits = {"temperature_c": 90, "reasons": ["software thermal"]}
    runs = [gpu_run(number, 0.6, **traits) for number in range(sick)]
    ranking = rank([*runs, *healthy_runs(8 - sick, first=sick)])
    assert named(ranking) == {f"gpu000 GPU {number}": "hot" for number in range(sick)}


def test_speeds_graded_from_100_to_65_percent_are_held_to_the_fastest():
    ranking = rank([gpu_run(number, 1 - 0.05 * number) for number in range(8)])
    assert {device.gpu_index for device in ranking.outliers} == set(range(2, 8))
    assert ranking.outliers[0].slower_by == pytest.approx(0.35, abs=0.02)


def test_a_large_fleet_of_evenly_falling_speeds_is_not_taken_for_a_wide_healthy_one(simulate):
    found = simulate(np.linspace(1, 0.8, 500), np.random.default_rng(0))
    assert set(range(400, 500)) <= found <= set(range(125, 500))


@pytest.mark.parametrize(("size", "sick"), [(2, 1), (4, 1), (8, 1), (8, 5), (200, 1)])
def test_a_gpu_7_percent_slower_and_20_degrees_hotter_is_hot_beside_its_peers(size, sick):
    traits = {"only": lambda dtype, sustained: sustained, "temperature_c": 82, "clock_mhz": 1395}
    runs = [gpu_run(n, 0.93, **traits) if n < sick else gpu_run(n) for n in range(size)]
    outliers = rank(runs).outliers
    assert [each.cause for each in outliers] == ["hot"] * sick
    assert outliers[0].evidence.startswith("82 °C (peers 62), 1395 MHz (peers 1500)")


def test_a_warm_gpu_at_full_speed_is_fine():
    assert rank([gpu_run(0, temperature_c=55), gpu_run(1, 0.98, temperature_c=77)]).outliers == []


def test_sick_gpus_do_not_lower_the_standard_nor_excuse_one_that_is_slower_still():
    hot = [gpu_run(number, 0.95, reasons=["software thermal"]) for number in range(7)]
    assert named(rank([*hot, gpu_run(7, 0.6)]))["gpu000 GPU 7"] == "unknown"


@pytest.mark.parametrize("default_w", [700, None])
@pytest.mark.parametrize(("sick", "size"), [(8, 32), (2, 8), (9, 512), (7, 8)])
def test_capped_gpus_are_named_and_do_not_form_a_group_of_their_own(sick, size, default_w):
    capped = [gpu_run(n, 0.7, limit_w=400, default_limit_w=default_w) for n in range(sick)]
    ranking = rank([*capped, *healthy_runs(size - sick, first=sick, default_limit_w=default_w)])
    assert [(each.verdict, each.cause) for each in ranking.outliers] == [
        ("slow", "power-capped")
    ] * sick


def test_a_lower_limit_is_named_even_where_it_costs_no_speed():
    (capped,) = rank([*healthy_runs(3), gpu_run(3, limit_w=600)]).outliers
    assert (capped.verdict, capped.cause) == ("unhealthy", "power-capped")


def test_a_fleet_that_is_capped_throughout_is_named_unless_that_was_intended(real, tmp_path):
    save(tmp_path, [like_real(real, n, limit_w=500, sustained=0.8, watts=0.71) for n in range(4)])
    assert list(named(rank_folders(tmp_path)).values()) == ["power-capped"] * 4
    assert rank_folders(tmp_path, power_limit="500W").exit_status == Exit.CANNOT_TELL
    assert rank_folders(tmp_path, power_limit="500W", trust_peers=True).exit_status == Exit.FINE


def test_a_card_whose_limit_was_raised_is_no_standard_for_those_at_their_default():
    raised = gpu_run(8, 1.15, limit_w=800, default_limit_w=700)
    assert rank([*healthy_runs(8, default_limit_w=700), raised]).outliers == []


def test_a_limit_that_was_lowered_after_a_good_run_is_named():
    runs = [*healthy_runs(8), gpu_run(0, 0.75, limit_w=400, hour=1)]
    assert named(rank(runs)) == {"gpu000 GPU 0": "power-capped"}


def test_a_full_retest_clears_a_symptom():
    sick = gpu_run(0, reasons=["software thermal"], hour=-1)
    assert rank([sick, *healthy_runs(4)]).exit_status == Exit.FINE


@pytest.mark.parametrize(("size", "not_judged"), [(8, 1), (2, 2)])
def test_a_gpu_whose_fp16_rows_were_skipped_or_have_no_peer_is_not_judged(size, not_judged):
    runs = healthy_runs(size)
    for row in runs[0].results:
        row.status = "skipped" if row.dtype == "fp16" else "ok"
    ranking = rank(runs)
    unranked = [device for device in ranking.devices if device.verdict == "unranked"]
    assert (len(unranked), ranking.exit_status) == (not_judged, Exit.CANNOT_TELL)
    assert all("fp16 burst and fp16 sustained" in device.evidence for device in unranked)


@pytest.mark.parametrize(("sensor", "status"), [("NVML", Exit.CANNOT_TELL), (None, Exit.FINE)])
def test_sustained_rows_that_all_lack_were_not_judged_if_a_sensor_could_give_them(sensor, status):
    runs = healthy_runs(4)
    for run in runs:
        run.environment.power_source = sensor
        for row in run.results:
            row.energy = None
    ranking = rank(runs)
    assert ranking.exit_status == status
    assert ranking.groups[0].not_measured == ["fp16 sustained", "fp32 sustained"]


@pytest.mark.parametrize(
    ("field", "value", "slow_in"),
    [("m", 16384, "products near 16384 cubed"), ("kernel", "split", "the split kernel")],
)
def test_a_fault_in_one_size_or_one_kernel_of_a_wide_plan_is_found(real, field, value, slow_in):
    runs = [like_real(real, number) for number in range(4)]
    for row in runs[0].results:
        ail(row, 0.7 if getattr(row, field) == value else 1)
    assert [(each.host, each.slow_in) for each in rank(runs).outliers] == [("gpu000", slow_in)]


def test_a_gpu_that_skipped_one_size_that_its_peers_ran_is_not_judged(real):
    runs = [like_real(real, number) for number in range(4)]
    for row in runs[0].results:
        row.status = "skipped" if row.m == 16384 else row.status
    ranking = rank(runs)
    assert [device.verdict for device in ranking.devices] == ["ok", "ok", "ok", "unranked"]
    assert "rows that its peers have" in ranking.devices[-1].evidence


def test_cpus_that_share_a_generic_name_are_grouped_by_their_model():
    runs = [gpu_run(number, 1 if number < 2 else 0.6, name="Xeon") for number in range(4)]
    for number, run in enumerate(runs):
        run.environment.devices["cuda:0"].cpu_model = f"model {number // 2}"
        run.environment.devices["cuda:0"].threads = 16
    assert rank(runs).exit_status == Exit.FINE


def test_a_busy_cpu_is_not_judged_rather_than_slow():
    runs = [*healthy_runs(4, name="Xeon"), gpu_run(4, 0.5, name="Xeon")]
    for run in runs:
        run.environment.devices["cuda:0"].threads = 16
        for row in run.results:
            row.threads = 8 if run is runs[-1] else 16
    busy = rank(runs).devices[-1]
    assert (busy.verdict, busy.evidence) == ("unranked", "other programs kept it busy")


@pytest.mark.parametrize(
    "trait", [{"name": "NVIDIA A100"}, {"limit_w": 400, "default_limit_w": 400}, {"setup": "old"}]
)
def test_unlike_devices_are_not_held_against_each_other(trait):
    model = {"name": "A card with no standard"}
    slower = [gpu_run(40 + number, 0.6, **model | trait) for number in range(8)]
    ranking = rank([*healthy_runs(40, **model), *slower], trust_peers=True)
    assert [group.devices for group in ranking.groups] == [40, 8]
    assert ranking.exit_status == Exit.FINE


def test_a_lone_low_power_limit_does_not_hide_in_a_group_of_its_own():
    model = {"name": "A card whose default limit is unknown"}
    (slow,) = rank([*healthy_runs(40, **model), gpu_run(40, 0.75, limit_w=400, **model)]).outliers
    assert slow.cause == "power-capped"
    assert slow.evidence == "its power limit is 400 W, where 40 like it have 700 W"


def test_a_low_power_limit_is_forgiven_once_the_gpu_has_run_at_the_usual_one():
    runs = [*healthy_runs(40), gpu_run(40, 0.75, limit_w=400), gpu_run(40, hour=1)]
    assert rank(runs).exit_status == Exit.FINE


def test_a_device_with_no_like_and_no_standard_is_not_called_fine():
    ranking = rank([gpu_run(0, name="A card with no standard")])
    assert (ranking.devices[0].verdict, ranking.exit_status) == ("unranked", Exit.CANNOT_TELL)


@pytest.mark.parametrize("size", [1, 2, 16])
@pytest.mark.parametrize(
    ("speed", "verdict", "status"),
    [(1, "ok", Exit.FINE), (0.915, "unranked", Exit.CANNOT_TELL), (0.85, "slow", Exit.BAD_VERDICT)],
)
def test_a_fleet_of_equals_is_held_to_what_its_model_reaches(
    monkeypatch, real, size, speed, verdict, status
):
    take_as_standard(monkeypatch, real)
    ranking = rank([like_real(real, number, speed) for number in range(size)])
    assert {device.verdict for device in ranking.devices} == {verdict}
    assert ranking.exit_status == status
    for device in ranking.outliers:
        assert device.slower_by == pytest.approx(0.15, abs=0.025)
        assert "against a healthy card" in findings.trouble(device)


def test_chance_names_no_device_of_a_fleet_that_is_only_a_little_low(monkeypatch, real):
    take_as_standard(monkeypatch, real)
    speeds = [0.89, 0.91, 0.915, 0.915, 0.92]
    ranking = rank([like_real(real, number, speed) for number, speed in enumerate(speeds)])
    assert (ranking.outliers, ranking.exit_status) == ([], Exit.CANNOT_TELL)


@pytest.mark.parametrize("at_700_w", [8, 0])
def test_a_capped_gpu_is_not_held_to_a_card_with_a_lower_default(at_700_w):
    capped = [gpu_run(10 + number, 0.7, limit_w=400, default_limit_w=700) for number in range(3)]
    other = gpu_run(20, 0.8, limit_w=500, default_limit_w=500)
    outliers = rank([*healthy_runs(at_700_w, default_limit_w=700), *capped, other]).outliers
    assert [device.slower_by for device in outliers] == pytest.approx([0.3] * 3, abs=0.02)


def test_a_loss_below_the_least_effect_does_not_count_against_the_standard_either(real):
    runs = [like_real(real, number, 0.85) for number in range(3)]
    assert rank(runs, min_effect=0.2).exit_status == Exit.FINE


def test_a_fleet_with_no_standard_passes_only_if_its_peers_are_trusted(tmp_path):
    save(tmp_path, healthy_runs(4, name="A card with no standard"))
    doubted, trusted = (cli("fleet", "rank", tmp_path, *more) for more in ([], ["--trust-peers"]))
    assert (doubted.code, trusted.code) == (3, 0)
    assert "--trust-peers" in doubted.out and "--trust-peers" not in trusted.out
    assert "only against each other" in trusted.out
    assert findings.remarks(rank(healthy_runs(4))) == []


@pytest.mark.parametrize(("speed", "verdict"), [(0.92, "unranked"), (0.3, "slow")])
def test_a_fleet_of_an_unknown_model_can_fail_by_its_peak_but_not_pass(real, speed, verdict):
    runs = [like_real(real, number, speed) for number in range(4)]
    for run in runs:
        run.environment.devices["cuda:0"].name = run.environment.device_name = "NVIDIA X900"
    assert {device.verdict for device in rank(runs).devices} == {verdict}


@pytest.mark.parametrize("hotter_c", [0, 20])
@pytest.mark.parametrize("trust_peers", [False, True])
def test_no_gpu_of_a_fleet_that_all_lost_a_tenth_under_load_is_ok(hotter_c, trust_peers):
    random, traits = np.random.default_rng(0), {"only": lambda dtype, sustained: sustained}
    for _ in range(15):
        runs = [
            gpu_run(
                n, random.normal(0.9, 0.02), temperature_c=random.normal(62 + hotter_c, 4), **traits
            )
            for n in range(8)
        ]
        assert "ok" not in {each.verdict for each in rank(runs, trust_peers=trust_peers).devices}


@pytest.mark.parametrize("model", [{}, {"name": "A card with no standard"}])
def test_a_few_peers_that_cannot_name_a_trailing_gpu_do_not_clear_it_either(model):
    runs = [gpu_run(number, 1 if number else 0.93, **model) for number in range(4)]
    ranking = rank(runs, trust_peers=True)
    assert [device.verdict for device in ranking.devices] == ["ok", "ok", "ok", "unranked"]


def test_a_gpu_well_below_its_model_is_not_cleared_by_peers_that_are_a_little_low(real):
    runs = [like_real(real, number, 0.965 if number else 0.915) for number in range(4)]
    assert [device.verdict for device in rank(runs).devices] == ["ok", "ok", "ok", "unranked"]


@pytest.mark.parametrize(("speed", "verdict"), [(0.94, "borderline"), (0.97, "ok")])
def test_no_fleet_is_so_large_that_a_gpu_behind_by_the_least_effect_is_ok(speed, verdict):
    odd = gpu_run(200, speed, temperature_c=74)
    # Its bursts are the furthest behind, but only a sustained load shows its heat.
    for row in odd.results:
        row.tflops *= 0.995
    ranking = rank([*healthy_runs(200), odd], trust_peers=True)
    [device] = (each for each in ranking.devices if each.name == "gpu025 GPU 0")
    assert (device.verdict, ranking.exit_status) == (verdict, Exit.FINE)
    assert ("74 °C (peers 62)" in (device.evidence or "")) == (verdict == "borderline")
    assert all(each.relative_speed > 0.95 for each in ranking.devices if each.verdict == "ok")


def test_a_gpu_below_its_model_by_the_least_effect_is_borderline_beside_peers_a_little_low(real):
    speeds = [0.94, *[0.98] * 7]
    ranking = rank([like_real(real, number, speed) for number, speed in enumerate(speeds)])
    assert [device.verdict for device in ranking.devices] == ["borderline", *["ok"] * 7]
    assert "below a healthy one" in ranking.devices[0].evidence
    assert "1 of 8 is borderline" in findings.headline(ranking)


def test_a_gpu_on_the_edge_of_throttling_is_not_ok_at_any_speed():
    (hot,) = rank([*healthy_runs(7), gpu_run(7, temperature_c=88)]).devices[-1:]
    assert (hot.verdict, "88 °C" in hot.evidence) == ("unranked", True)


def test_soaks_are_ranked_by_their_settled_rates():
    runs = [read_run(RESULTS / "soak.json") for _ in range(3)]
    for number, run in enumerate(runs):
        run.environment.host = f"gpu{number}"
    runs[0].soak.settled_tflops = scaled(runs[0].soak.settled_tflops, 0.8)
    assert [(each.host, each.slow_in) for each in rank(runs).outliers] == [
        ("gpu0", "fp16 sustained")
    ]


def test_a_lighter_retest_does_not_clear_a_lone_slow_gpu():
    slow = gpu_run(0, 0.8, only=lambda dtype, sustained: dtype == "fp16")
    lighter = gpu_run(0, hour=1)
    lighter.results = [row for row in lighter.results if row.dtype == "fp32"]
    assert [device.verdict for device in rank([slow, lighter]).devices] == ["slow"]
    assert rank([slow, gpu_run(0, hour=1)]).exit_status == Exit.FINE


def test_a_lone_device_still_shows_its_speed_and_its_readings_under_the_heaviest_load():
    run = gpu_run(0, power_w=620)
    next(row for row in run.results if row.energy and row.dtype == "fp32").power_w = 400
    ranking = rank([run])
    assert ranking.groups[0].typical_tflops["fp16 burst"] == run.results[-1].tflops
    assert ranking.devices[0].power_w == 620


def test_a_fleet_that_was_busy_throughout_is_said_to_have_been():
    ranking = rank(healthy_runs(4, other_processes=1))
    assert ranking.exit_status == Exit.CANNOT_TELL
    (remark,) = findings.remarks(ranking)
    assert remark.startswith("Other programs were on 4 devices")


@pytest.mark.parametrize("untimed", [1, 4])
def test_a_gpu_that_another_program_kept_from_being_timed_is_not_judged(untimed):
    runs = healthy_runs(4)
    for row in runs[0].results[:untimed]:
        row.status, row.reason = "skipped", SHARED_OUT
    last = rank(runs).devices[-1]
    assert (last.name, last.verdict, last.shared) == ("gpu000 GPU 0", "unranked", True)
    assert node_job._fault_of(runs[0]) == SHARED_OUT


def test_different_plans_are_compared_on_the_rows_that_they_share():
    south = healthy_runs(10, first=16, cluster="south", sizes=(2048, 4096))
    odd = gpu_run(40, sizes=(3000,))
    ranking = rank(
        [*healthy_runs(10), *south, gpu_run(32, 0.8, cluster="west", sizes=(4096,)), odd]
    )
    assert ranking.retest_by_cluster == {"west": ["gpu004"]}
    assert ranking.devices[-1].verdict == "unranked"


def test_a_retest_replaces_a_slow_run():
    ranking = rank([gpu_run(16, hour=1), *healthy_runs(16), gpu_run(16, 0.7)])
    assert (ranking.exit_status, ranking.superseded, len(ranking.devices)) == (Exit.FINE, 1, 17)


def test_a_lighter_retest_does_not_clear_a_gpu_that_is_slow_when_sustained():
    sick = gpu_run(16, 0.8, only=lambda dtype, sustained: sustained, reasons=["software thermal"])
    bursts_only = gpu_run(16, hour=1)
    for row in bursts_only.results:
        row.energy = None
    assert named(rank([*healthy_runs(16), sick, bursts_only])) == {"gpu002 GPU 0": "hot"}


def test_a_gpu_whose_sustained_rows_could_not_be_measured_is_not_called_fine():
    runs = healthy_runs(8)
    for row in runs[0].results:
        row.energy = None
    ranking = rank(runs)
    assert (ranking.devices[-1].name, ranking.exit_status) == ("gpu000 GPU 0", Exit.CANNOT_TELL)
    assert findings.remarks(ranking)[0].startswith("On 1 device only bursts")


def test_rows_of_a_power_sweep_are_not_held_against_a_gpu():
    swept = gpu_run(0, 0.5, hour=1)
    for row in swept.results:
        row.mode = "300 W"
    assert rank([*healthy_runs(8), swept]).exit_status == Exit.FINE


def test_wrong_results_everywhere_point_at_the_software():
    runs = healthy_runs(3)
    for run in runs:
        run.results[0].status = "wrong"
    assert "suspect the software" in findings.remarks(rank(runs))[0]


def test_a_wrong_result_is_named_even_alone_and_after_a_clean_retest():
    wrong = gpu_run(0)
    wrong.results[1].status, wrong.results[1].reason = "wrong", "3 entries are off"
    (device,) = rank([wrong, gpu_run(0, hour=1)]).outliers
    assert (device.verdict, device.cause) == ("wrong", "wrong results")
    assert device.evidence == "vendor fp16 at 4096 (3 entries are off)"


@pytest.mark.parametrize("status", ["wrong", "failed"])
def test_a_users_kernel_counts_against_a_gpu_only_in_a_sweep(status):
    runs = healthy_runs(8)
    runs[0].results[0] = runs[0].results[0].model_copy(update={"kernel": "my.cu", "status": status})
    assert [device.verdict for device in rank(runs).outliers] == [status]
    runs[0].fleet = None
    assert rank(runs).outliers == []


def test_failed_rows_and_unfinished_runs_are_off():
    runs = healthy_runs(8)
    runs[0].results[0].status = "failed"
    runs[1].complete, runs[1].results = False, []
    assert [device.verdict for device in rank(runs).outliers] == ["failed", "unfinished"]


@pytest.mark.parametrize(("gain", "verdict"), [(1.04, "faster"), (0.96, "slower"), (1.0, "tie")])
def test_setups_are_compared_on_the_same_devices_whatever_their_spread(gain, verdict):
    random = np.random.default_rng(0)
    runs = []
    for number, speed in enumerate(random.normal(1, 0.05, 12)):
        runs.append(gpu_run(number, speed, setup="a", noise=random))
        runs.append(gpu_run(number, speed * gain, setup="b", driver="590.1", noise=random))
    comparisons = rank(runs).setups
    assert {(each.verdict, each.devices) for each in comparisons} == {(verdict, 12)}
    assert comparisons[0].speed_ratio == pytest.approx(gain, abs=0.006)
    assert comparisons[0].changes == ["driver 590.1, not 580.65"]


@pytest.mark.parametrize(("gain", "verdict"), [(1.1, "faster"), (0.9, "slower"), (1.0, "tie")])
def test_setups_on_one_device_have_an_interval(gain, verdict):
    ranking = rank([gpu_run(0, setup="a"), gpu_run(0, gain, setup="b")])
    assert {each.verdict for each in ranking.setups} == {verdict}
    assert all(0.005 < each.interval.high / gain - 1 < 0.04 for each in ranking.setups)
    assert "recorded the same software versions" in findings.remarks(ranking)[0]


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=40))
def test_the_healthy_centre_lies_among_the_scores_and_has_a_finite_reach(scores):
    healthy = find_healthy(np.array(scores))
    assert min(scores) <= healthy.centre <= max(scores)
    assert 0 < healthy.reach(1e-4) < np.inf
