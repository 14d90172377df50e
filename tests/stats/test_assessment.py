from pathlib import Path

import pytest
from fakes.fleet import ail, like_real, take_as_standard
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmeter import assess
from gemmeter.measure.planning import quick_plan
from gemmeter.records.energy import Telemetry
from gemmeter.records.environment import Device, PcieLink
from gemmeter.records.errors import InputError
from gemmeter.records.result import SHARED_OUT, Result
from gemmeter.records.runfile import read_run
from gemmeter.stats import standards
from gemmeter.stats.joules import scaled
from gemmeter.stats.peaks import peak_tflops

RESULTS = Path(__file__).parents[2] / "results"
UNKNOWN = "NVIDIA X900"


@pytest.fixture(scope="module", params=["default-h100", "default-h200"])
def real(request):
    return read_run(RESULTS / f"{request.param}.json")


def copy_of(real, speed=1.0, *, name=None, card=None, **sickness):
    run = like_real(real, 0, speed, **sickness)
    device = run.environment.devices["cuda:0"]
    device.name = run.environment.device_name = name or device.name
    for field, value in (card or {}).items():
        setattr(device, field, value)
    return run


def told(run):
    found = assess(run)
    return found.verdict, found.cause


def test_real_cards_are_normal(real):
    found = assess(real)
    assert found and found.exit_status == 0
    assert "memory bandwidth" in found.not_checked


@pytest.mark.parametrize("names", [("default-h200", "default"), ("default-h100", "h100/default")])
def test_a_real_card_is_normal_by_a_table_made_from_another_card(monkeypatch, names):
    first, other = (read_run(RESULTS / f"{name}.json") for name in names)
    assert first.environment.device_uuid != other.environment.device_uuid
    take_as_standard(monkeypatch, first)
    found = assess(other)
    # The first card's run has no row for memory, which is thus held to its peak.
    bases = {(check.regime, check.basis) for check in found.checks}
    assert found and bases == {("burst", "own"), ("sustained", "own"), ("memory", "peak")}


def test_a_card_counts_once_in_the_table_however_often_it_ran():
    first, other = (read_run(RESULTS / f"{name}.json") for name in ("default-h100", "h100/default"))
    make = standards.make_own_standards
    assert make([first, other, other]) == make([first, other]) != make([other])


@pytest.mark.parametrize("name", ["quick", "h100/quick"])
def test_a_real_card_whose_memory_alone_lost_15_percent_is_slow(name):
    run = read_run(RESULTS / f"{name}.json")
    assert assess(run)
    [thin] = (row for row in run.results if not row.is_square)
    ail(thin, 0.85)
    found = assess(run)
    assert (found.verdict, "memory bandwidth" in found.summary) == ("slow", True)


def test_a_run_of_fp32_alone_says_that_the_tensor_cores_were_not_checked(real):
    run = copy_of(real)
    run.results = [row for row in run.results if row.dtype == "fp32"]
    assert "the tensor cores" in assess(run).not_checked


def test_real_cards_are_normal_by_others_figures_alone(real, monkeypatch):
    monkeypatch.setattr(standards, "_own_standards", dict)
    found = assess(copy_of(real))
    assert found and "unchecked, from zzc0721" in found.standard
    assert not assess(copy_of(real, 0.85))


def test_real_cards_are_normal_by_physics_alone(real):
    found = assess(copy_of(real, name=UNKNOWN))
    assert found and {check.basis for check in found.checks} == {"peak"}
    assert "MHz that it held" in found.standard


@pytest.mark.parametrize("name", [None, UNKNOWN])
@pytest.mark.parametrize(
    ("sickness", "cause"),
    [
        ({"limit_w": 400, "sustained": 0.7, "watts": 0.57}, "power-capped"),
        ({"limit_w": 650}, "power-capped"),
        ({"sustained": 0.7, "watts": 0.6}, "power-capped"),
        ({"hotter_c": 32}, "hot"),
        ({"sustained": 0.8, "reasons": ["software thermal"]}, "hot"),
        ({"speed": 0.6, "clock": 0.6, "reasons": []}, "low clock"),
        ({"speed": 0.3}, "unknown"),
    ],
)
def test_sick_copies_are_slow_and_say_why(real, name, sickness, cause):
    assert told(copy_of(real, name=name, **sickness)) == ("slow", cause)


@pytest.mark.parametrize(
    ("sickness", "cause"),
    [
        ({"speed": 0.85}, "unknown"),
        ({"speed": 0.85, "clock": 0.85}, "low clock"),
        ({"speed": 0.85, "dtype": "fp16"}, "other software"),
        ({"sustained": 0.83}, "unknown"),
    ],
)
def test_a_known_card_that_is_15_percent_slow_is_slow(real, sickness, cause):
    assert told(copy_of(real, **sickness)) == ("slow", cause)


def test_a_warm_card_is_normal_unless_it_is_slow_too(real):
    hottest_c = max(row.energy.telemetry.temperature_c for row in real.results if row.energy)
    assert told(copy_of(real, hotter_c=84 - hottest_c)) == ("normal", None)
    assert told(copy_of(real, hotter_c=84 - hottest_c, sustained=0.93)) == ("slow", "hot")
    assert told(copy_of(real, sustained=0.93)) == ("cannot tell", None)


def test_a_card_on_the_edge_of_throttling_is_normal_only_once_a_soak_has_settled(real):
    hottest_c = max(row.energy.telemetry.temperature_c for row in real.results if row.energy)
    assert "may make it throttle" in assess(copy_of(real, hotter_c=88 - hottest_c)).evidence
    run = read_run(RESULTS / "soak.json")
    run.soak.points[-1].temperature_c, run.soak.settled = 88, True
    assert told(run) == ("normal", None)
    run.soak.settled = False
    assert told(run) == ("cannot tell", None)


def test_a_soak_is_judged_by_the_rate_that_it_settles_at():
    run = read_run(RESULTS / "soak.json")
    assert told(run) == ("normal", None)
    run.soak.settled_tflops = scaled(run.soak.settled_tflops, 0.8)
    assert assess(run).verdict == "slow"


@pytest.mark.parametrize(("speed", "verdict"), [(0.8, "slow"), (0.92, "cannot tell")])
def test_one_size_that_is_slow_is_not_outvoted(real, speed, verdict):
    run = copy_of(real)
    for row in run.results:
        ail(row, speed if row.m == 16384 else 1)
    assert assess(run).verdict == verdict


@pytest.mark.parametrize("name", [UNKNOWN, "NVIDIA A100-SXM4-80GB"])
@pytest.mark.parametrize(
    ("sickness", "evidence"),
    [
        ({"sustained": 0.8, "clock": 1.25, "dtype": "fp32"}, "its clock does not explain"),
        ({"sustained": 0.97, "watts": 0.85}, "though it drew only"),
        ({"sustained": 0.97, "hotter_c": None}, "heat may be holding it back"),
    ],
)
def test_with_no_table_the_readings_must_explain_a_sustained_speed(real, name, sickness, evidence):
    if "hotter_c" in sickness:
        hottest_c = max(row.energy.telemetry.temperature_c for row in real.results if row.energy)
        sickness = sickness | {"hotter_c": 84 - hottest_c}
    run = copy_of(real, name=name, **sickness)
    for row in run.results:
        if row.telemetry:
            row.telemetry.clock_mhz = 1980
    assert told(copy_of(real, name=name)) == ("normal", None)
    assert (assess(run).verdict, evidence in assess(run).evidence) == ("cannot tell", True)


def test_an_unknown_card_that_holds_little_of_its_clock_or_its_fp32_is_not_normal(real):
    assert "its clock fell" in assess(copy_of(real, name=UNKNOWN, sustained=0.85)).evidence
    assert "sustained fp32" in assess(copy_of(real, 0.5, name=UNKNOWN, dtype="fp32")).evidence


def test_rows_that_another_program_left_untimed_do_not_pass_a_card(real):
    run = copy_of(real)
    run.results[0].status, run.results[0].reason = "skipped", SHARED_OUT
    assert assess(run).evidence == "another program was using the GPU"


@pytest.mark.parametrize("clock", [1, 0.85])
def test_an_unknown_card_that_is_15_percent_slow_is_not_normal(real, clock):
    assert told(copy_of(real, 0.85, name=UNKNOWN, clock=clock)) == ("cannot tell", None)


def test_a_capped_card_is_found_in_a_run_that_lacks_its_default_limit(real):
    run = copy_of(real, limit_w=500, card={"default_power_limit_w": None})
    assert told(run) == ("slow", "power-capped")


def test_a_card_that_is_meant_to_draw_less_is_judged_by_physics(real):
    capped = copy_of(real, 0.95, limit_w=500, clock=0.95, sustained=0.8, watts=0.71)
    found = assess(capped, intended_limit_w=500)
    assert found and {check.basis for check in found.checks} == {"peak"}
    assert assess(capped, intended_limit_w="500W") == found


@pytest.mark.parametrize("limit", [-500, 0, float("nan"), True, "lots"])
def test_an_intended_limit_that_is_no_power_cannot_excuse_a_cap(real, limit):
    with pytest.raises(InputError, match="intended_limit_w"):
        assess(copy_of(real, limit_w=500), intended_limit_w=limit)


@pytest.mark.parametrize("field", ["peak_tflops", "power_limit_w", "default_power_limit_w"])
def test_an_unknown_card_is_not_normal_without_its_limits(real, field):
    card = {field: {} if field == "peak_tflops" else None}
    assert told(copy_of(real, name=UNKNOWN, card=card)) == ("cannot tell", None)


@pytest.mark.parametrize("field", ["clock_mhz", "temperature_c", "throttle_reasons"])
def test_an_unknown_card_is_not_normal_without_a_reading(real, field):
    run = copy_of(real, name=UNKNOWN)
    for row in run.results:
        for seen in filter(None, (row.telemetry, row.energy and row.energy.telemetry)):
            setattr(seen, field, None)
    assert told(run) == ("cannot tell", None)


@pytest.mark.parametrize(
    "keep",
    [
        lambda row: row.m < 4096,
        lambda row: row.kernel != "vendor",
        lambda row: row.dtype == "int8",
        lambda row: False,
    ],
)
def test_rows_that_say_little_of_the_card_do_not_pass_it(real, keep):
    run = copy_of(real)
    run.results = list(filter(keep, run.results))
    assert told(run) == ("cannot tell", None)


def test_inputs_that_flatter_a_card_and_unfinished_runs_do_not_pass_it(real):
    zeros = real.model_copy(update={"plan": real.plan.model_copy(update={"inputs": "zeros"})})
    assert "zeros inputs" in assess(zeros).summary
    assert told(real.model_copy(update={"complete": False})) == ("cannot tell", None)


@pytest.mark.parametrize(
    ("kernel", "status", "verdict"),
    [
        ("vendor", "wrong", "wrong"),
        ("vendor", "failed", "cannot tell"),
        ("tensor", "wrong", "cannot tell"),
        ("tensor", "failed", "cannot tell"),
        ("mine.py:f", "wrong", "normal"),
    ],
)
def test_whose_result_was_wrong_decides_the_blame(real, kernel, status, verdict):
    run = copy_of(real)
    run.results[0].kernel, run.results[0].status = kernel, status
    assert assess(run).verdict == verdict


def test_another_program_is_named_as_the_cause(real):
    run = copy_of(real, 0.5)
    for row in run.results:
        if row.telemetry:
            row.telemetry.other_processes = 1
    assert told(run) == ("slow", "shared")
    for row in run.results:
        if row.telemetry:
            row.telemetry.taken_share = 0
    assert told(run) == ("slow", "unknown")


@pytest.mark.parametrize(
    ("name", "link", "copies_gb_s", "is_fault"),
    [
        (None, (5, 16, 16), 50, False),
        (None, (5, 8, 16), 27, True),
        (None, (5, 1, 16), 50, False),  # It was read while the link was resting.
        (None, (5, 16, 16), 3.4, True),
        (None, None, 1, True),
        (None, (1, 16, 16), 3.3, True),
        (None, (3, 1, 1), 0.8, True),  # The driver gives the slot's lanes as the most.
        (None, (5, 1, 1), 400, False),  # A Grace CPU copies over NVLink.
        (UNKNOWN, (4, 8, 16), 13, True),
    ],
)
def test_a_link_is_judged_by_its_lanes_and_its_copies(real, name, link, copies_gb_s, is_fault):
    pcie = link and PcieLink(generation=link[0], lanes=link[1], most_lanes=link[2])
    run = copy_of(real, name=name, card={"pcie": pcie})
    for row in run.results:
        row.transfer_s = (row.operand_bytes + row.result_bytes) / copies_gb_s / 1e9
    assert told(run) == (("slow", "slow link") if is_fault else ("normal", None))


@pytest.mark.parametrize(("lanes", "is_fault"), [(8, False), (4, True)])
def test_a_small_card_may_have_eight_lanes(real, lanes, is_fault):
    link = PcieLink(generation=3, lanes=lanes, most_lanes=16)
    run = copy_of(real, name="Tesla T4", card={"pcie": link, "default_power_limit_w": 70})
    for row in run.results:
        row.transfer_s = (row.operand_bytes + row.result_bytes) / (0.8 * lanes) / 1e9
    assert [each.cause for each in assess(run).symptoms] == ["slow link"] * is_fault


@pytest.mark.parametrize(
    ("sickness", "cause"),
    [({"hotter_c": 32}, "hot"), ({"speed": 0.6, "clock": 0.6, "reasons": []}, "low clock")],
)
def test_heat_and_a_low_clock_count_where_the_power_limit_is_unknown(real, sickness, cause):
    limits = {"power_limit_w": None, "default_power_limit_w": None}
    assert told(copy_of(real, name=UNKNOWN, card=limits, **sickness)) == ("slow", cause)


def test_a_geforce_at_its_usual_clock_has_no_hidden_cap(real):
    run = copy_of(real, name="NVIDIA GeForce X900", watts=0.7)
    for row in run.results:
        if row.energy:
            row.energy.telemetry.clock_mhz = 0.87 * 1980
    assert not assess(run).symptoms


@pytest.mark.parametrize(
    ("sizes", "speed", "verdict"),
    [
        ((4096,), 1, "normal"),
        ((4096,), 0.75, "cannot tell"),
        ((4096,), 0.45, "slow"),
        ((4096, 8192), 0.75, "slow"),
    ],
)
def test_others_best_over_sizes_does_not_condemn_one_size(real, monkeypatch, sizes, speed, verdict):
    monkeypatch.setattr(standards, "_own_standards", dict)
    run = copy_of(real, speed, dtype="bf16")
    run.results = [row for row in run.results if row.m in sizes]
    found = assess(run)
    assert (found.verdict, "lacks size 8192" in found.summary) == (verdict, verdict[0] == "c")


def test_what_others_figures_leave_out_is_said_and_a_collapse_is_doubted(real, monkeypatch):
    monkeypatch.setattr(standards, "_own_standards", dict)
    said = assess(copy_of(real)).sentences[-1]
    assert all(each in said for each in ("fp64", "fp8", "sustained speed", "heat over minutes"))
    assert "its clock fell" in assess(copy_of(real, sustained=0.45)).evidence


def test_a_card_without_tensor_cores_is_not_judged_in_fp16(real):
    name = "NVIDIA GeForce GTX 1650"
    card = {"peak_tflops": peak_tflops(name, (7, 5), 14, 1980), "sm_count": 14}
    run = copy_of(real, name=name, card=card)
    assert [case.dtype for case in quick_plan(run.environment.devices["cuda:0"]).cases] == ["fp32"]
    probe = dict(standards.streaming_product(8192), kernel="vendor", device="cuda:0")
    run.results = [Result(**probe, status="ok", tflops=0.1)]
    assert not assess(run).checks


@pytest.mark.parametrize(
    ("name", "share", "expected"),
    [
        (UNKNOWN, 0.87, ("normal", None)),
        (UNKNOWN, 0.5, ("cannot tell", None)),
        (UNKNOWN, 0.3, ("slow", "slow memory")),
        (None, 0.87, ("normal", None)),
        (None, 0.7, ("slow", "slow memory")),
    ],
)
def test_memory_is_held_to_its_peak(real, name, share, expected):
    run = copy_of(real, name=name)
    device = run.environment.devices["cuda:0"]
    case = quick_plan(device).cases[0]
    time_s = (case.operand_bytes + case.result_bytes) / (share * device.peak_bandwidth_gb_s * 1e9)
    run.results.append(Result(**dict(case), status="ok", tflops=case.flops / time_s / 1e12))
    assert told(run) == expected
    assert "memory bandwidth" not in assess(run).not_checked


def test_a_real_quick_run_is_normal_until_its_memory_is_15_percent_slow():
    run = read_run(RESULTS / "quick.json")
    assert (told(run), assess(run).not_checked) == (("normal", None), ["heat over minutes"])
    assert told(copy_of(run, name=UNKNOWN)) == ("normal", None)
    run.results[0].tflops *= 0.85
    assert told(run) == ("slow", "slow memory")


def orin(real, mode_mhz, held_mhz=None, speed=1.0, reasons=()):
    """An Orin Nano in a mode, at the share of its peak that others report."""
    name, held_mhz = "NVIDIA Jetson Orin Nano Developer Kit", held_mhz or mode_mhz
    device = Device(id="cuda:0", name=name, sm_count=8, max_clock_mhz=1020, memory_bytes=2**33)
    device.mode_clock_mhz, device.peak_tflops = mode_mhz, peak_tflops(name, (8, 7), 8, 1020)
    seen = Telemetry(clock_mhz=held_mhz, temperature_c=92, throttle_reasons=list(reasons))
    plan = quick_plan(device)
    rows = [
        Result(
            **dict(case),
            status="ok",
            tflops=0.62 * speed * device.peak_tflops[case.dtype] * held_mhz / 1020,
            telemetry=seen,
        )
        for case in plan.cases[1:]
    ]
    names = {"device_name": name, "devices": {"cuda:0": device}, "power_mode": "15W"}
    environment = real.environment.model_copy(update=names)
    return real.model_copy(update={"plan": plan, "results": rows, "environment": environment})


def test_a_jetson_is_judged_within_its_mode(real):
    assert "in its 15W mode" in assess(orin(real, 612)).summary
    assert told(orin(real, 612)) == told(orin(real, 1020)) == ("normal", None)
    assert told(orin(real, 1020, held_mhz=612)) == ("slow", "low clock")
    assert told(orin(real, 612, reasons=["instant over-current"])) == ("slow", "power-capped")
    assert not assess(orin(real, 612, speed=0.85))
    assert told(orin(real, None, held_mhz=612)) == ("cannot tell", None)


def test_a_cpu_cannot_be_told():
    assert told(read_run(RESULTS / "cpu" / "default.json")) == ("cannot tell", None)


@pytest.mark.parametrize(
    "name",
    [
        "NVIDIA H100 80GB HBM3 MIG 3g.40gb",
        "NVIDIA H100 PCIe",
        "NVIDIA H200 NVL",
        "NVIDIA GeForce RTX 4090 Laptop GPU",
        "NVIDIA GeForce RTX 4090 D",
        "NVIDIA GH200 480GB MIG 1g.12gb",
        "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    ],
)
def test_a_smaller_relative_is_not_held_to_a_cards_figures(name):
    device = Device(id="cuda:0", name=name)
    assert (standards.own_standard(device), standards.reported_standard(device)) == (None, None)


@pytest.mark.parametrize(
    ("name", "capability", "sms", "clock_mhz", "gib"),
    [
        ("NVIDIA H100 80GB HBM3", (9, 0), 132, 1980, 80),
        ("NVIDIA A100 80GB PCIe", (8, 0), 108, 1410, 80),
        ("Tesla T4", (7, 5), 40, 1590, 15),
        ("NVIDIA GeForce RTX 4090", (8, 9), 128, 3105, 24),
    ],
)
def test_the_quick_plan_has_rows_that_can_judge_the_card(
    real, name, capability, sms, clock_mhz, gib
):
    peaks = peak_tflops(name, capability, sms, clock_mhz)
    run = copy_of(real, name=name, card={"peak_tflops": peaks, "memory_bytes": gib << 30})
    device = run.environment.devices["cuda:0"]
    device.sm_count = sms
    run.plan = quick_plan(device)
    run.results = [Result(**dict(case), status="ok", tflops=1) for case in run.plan.cases]
    assert {case.kernel for case in run.plan.cases} == {"vendor"}
    assert standards.own_standard(device) or standards.reported_sides(device) <= {
        case.m for case in run.plan.cases
    }
    checks = assess(run).checks
    assert any(check.regime == "memory" for check in checks)
    if standards.own_standard(device):
        assert [(check.dtype, check.basis) for check in checks if check.regime == "burst"] == [
            ("fp32", "own"),
            ("fp16", "own"),
        ]
    assert any(check.basis != "peak" and check.dtype in ("fp16", "bf16") for check in checks)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.2, 1.05), min_size=2, max_size=2), st.sampled_from([None, UNKNOWN]))
def test_a_slower_copy_never_gets_a_better_verdict(real, speeds, name):
    order = ["slow", "cannot tell", "normal"]
    slower, faster = (assess(copy_of(real, speed, name=name)).verdict for speed in sorted(speeds))
    assert order.index(slower) <= order.index(faster)
