import pytest
from fakes.h100 import make_run
from fakes.sweeps import gpu_sweep, row, run_of, unmeasured

from gemmeter import formatting
from gemmeter.commands.run.findings import findings
from gemmeter.records.base import Estimate
from gemmeter.records.energy import Telemetry
from gemmeter.records.plan import Step, Weight
from gemmeter.records.problem import Problem


def told(*rows, **fields):
    return " ".join(findings(run_of(rows, **fields)))


def test_a_clear_lead_is_given_with_its_interval():
    text = told(row("vendor", time_s=3e-3), row("split", time_s=1e-3))
    assert "The fastest row is split fp32 at 1024" in text
    assert "has 3.00x the speed of vendor (2.94x to 3.06x)" in text
    assert "tie" not in text


def test_overlapping_intervals_are_a_tie():
    text = told(row("vendor", time_s=1.015e-3), row("tiled", time_s=1e-3))
    assert "tiled fp32 at 1024 ties with vendor" in text
    assert "It ties with vendor fp32 at 1024" in text


def test_an_interval_too_wide_to_mean_anything_is_no_tie():
    text = told(row("vendor"), row("tiled", time_s=1.5e-3, spread=0.6))
    assert "tiled fp32 at 1024 is too noisy to tell from vendor" in text
    assert "It is too noisy to tell from tiled fp32 at 1024" in text
    assert "ties" not in text


def test_a_paired_ratio_outranks_the_rows_own_intervals():
    paired = Estimate(value=1.015, low=1.01, high=1.02)
    text = told(row("vendor", time_s=1.015e-3), row("tiled", vs_vendor=paired))
    assert "the speed of vendor" in text


def test_a_gap_under_one_percent_is_a_tie_however_tight_its_interval():
    rows = []
    for dtype, gain in {"bf16": 1.003, "fp16": 0.995, "tf32": 0.96, "int8": 1.5}.items():
        paired = Estimate(value=gain, low=gain - 0.001, high=gain + 0.001)
        rows += [row("vendor", dtype=dtype), row("tensor", dtype=dtype, vs_vendor=paired)]
    assert (
        "beats vendor in int8 (1.50x); ties with vendor in bf16 and fp16; trails vendor in tf32"
    ) in told(*rows)


def test_a_sustained_clock_is_not_told_as_a_bursts():
    run = make_run(sizes=[4096], energy=True)
    for each in run.results:
        each.telemetry = Telemetry(clock_mhz=1980, throttle_reasons=[])
        each.energy.telemetry = Telemetry(clock_mhz=1275, throttle_reasons=["power cap"])
    run.results[0].telemetry = Telemetry(clock_mhz=1900, throttle_reasons=["power cap"])
    *_, burst, sustained = findings(run)
    assert "in the bursts of 1 row, to 1900 MHz" in burst
    assert "in the sustained load of 10 rows, to 1275 MHz" in sustained


def test_a_wrong_row_comes_first_and_wins_nothing():
    wrong = row("tiled", time_s=1e-9).model_copy(update={"status": "wrong"})
    sentences = findings(run_of([row("vendor"), row("naive", time_s=1), wrong]))
    assert sentences[0] == "1 row gave a wrong result: tiled fp32 at 1024."
    assert not any("tiled" in sentence for sentence in sentences[1:])


def test_a_run_of_nothing_but_skips_says_so():
    assert told(unmeasured("skipped", "no room")) == "Nothing was measured: every row was skipped."


def test_a_cliff_is_shown_between_neighbours_only():
    assert "Size cliff: vendor fp32 at 4097" in told(row(size=4096), row(size=4097, time_s=5e-3))
    assert "cliff" not in told(row(size=4096), row(size=2048))
    assert "Layout cliff" in told(row(layout="rc"), row(time_s=7e-3))
    assert "TFLOP" not in told(row(dtype="int8", layout="rc"), row(dtype="int8", time_s=7e-3))


def test_a_workload_is_judged_by_its_weighted_total():
    rows = [row(kernel, size) for size in range(100, 1400, 100) for kernel in ("vendor", "auto")]
    rows[0] = row("vendor", 100, time_s=4e-3)
    run = run_of(rows)
    run.plan.weights = [Weight(m=100, n=100, k=100, dtype="fp32", count=12)]
    assert "over 13 shapes, auto fp32 has 2.50x the speed of vendor" in " ".join(findings(run))


def test_a_short_shapes_file_gets_each_whole_kernels_total():
    rows = [row(kernel, 100, time_s=1e-3) for kernel in ("vendor", "naive")]
    rows += [row("tiled", 100, time_s=2e-3), row("tiled", 200, time_s=1e-3)]
    run = run_of([*rows, row("vendor", 200, time_s=2e-3)])
    small, large = (Problem(m=size, n=size, k=size, dtype="fp32") for size in (100, 200))
    run.plan.passes = [[Step(calls=10, problems=[small]), Step(calls=1, problems=[large])]]
    run.plan.weights = [Weight(**dict(small), count=10)]
    said = findings(run)
    assert said[0] == (
        "The shapes file, 11 products in fp32, takes 12.0 ms with vendor and 21.0 ms with tiled."
    )
    assert "over 2 shapes, tiled fp32 has 0.57x the speed of vendor" in " ".join(said)


def test_the_gpu_is_set_against_the_cpu_with_transfers_apart():
    text = told(
        row(time_s=1e-3, transfer_s=3e-3),
        row(time_s=0.02, device="cpu"),
        row("naive", time_s=1, device="cpu"),
    )
    assert "20.0x the speed of the CPU's BLAS" in text
    assert "5.00x counting 3.00 ms of transfers" in text
    assert "1000x the speed of the CPU's naive loop" in text


def test_disturbances_are_told():
    readings = Telemetry(clock_mhz=1410, throttle_reasons=["power cap"], other_processes=1)
    text = told(row(telemetry=readings))
    assert "Another program" in text
    assert "(power cap) in the bursts of 1 row, to 1410 MHz" in text


@pytest.mark.parametrize(
    "disturbance", [{"queued_share": 0.5}, {"telemetry": Telemetry(other_processes=1)}]
)
def test_a_neighbour_is_told_of_before_the_speeds_that_it_spoils(disturbance):
    sentences = findings(run_of([row("vendor", time_s=9e-3, **disturbance), row("split")]))
    assert "ratios wrong" in sentences[0]


def test_a_long_sweep_has_few_findings():
    assert 4 <= len(findings(gpu_sweep())) <= 10


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (formatting.number(0.0045), "0.00450"),
        (formatting.number(99.97), "100"),
        (formatting.number(1253.4), "1253"),
        (formatting.duration(0.0009997), "1.00 ms"),
        (formatting.duration(3600), "60.0 min"),
        (formatting.quantity(0, "J"), "0 J"),
        (formatting.memory(50 << 20), "50.0 MiB"),
        (formatting.ratio(0.9996), "1.00x"),
        (formatting.percent(0.042), "4.2%"),
        (formatting.percent(None), "-"),
        (formatting.listing("abcd", most=3), "a, b and 2 more"),
    ],
)
def test_figures_round_across_unit_boundaries(text, expected):
    assert text == expected
