"""What a report says and draws."""

import re
from pathlib import Path

import pytest
from fakes.fleet import gpu_run, healthy_runs
from fakes.h100 import GPU, STEADY, make_run, spoil

from gemmeter import InputError, compare, write_report
from gemmeter.commands.report.compose import compose
from gemmeter.records.gather import gather
from gemmeter.records.problem import Fused
from gemmeter.render.subject import Subject

RESULTS = Path(__file__).parents[3] / "results"
TWIN = GPU.model_copy(update={"uuid": "GPU-2"})


def blocks(report):
    return {b.title: b for s in report.sections for b in s.blocks if b and not isinstance(b, str)}


def drawn(figure, field):
    """The values of a field among the figure's marks."""
    found = set()
    for chart in figure.panels.values():
        for part in [chart, *getattr(chart, "layer", [])]:
            if isinstance(part.data, dict):
                found |= {point[field] for point in part.data["values"] if field in point}
    return found


def small_rows_halved(case):
    return 2 if (case.m, case.dtype) == (1024, "fp32") else 1


def small_run(**settings):
    return make_run([1024], STEADY, **settings)


def test_a_wrong_row_among_many_runs_is_the_first_finding():
    runs = [small_run(label=f"night {number}") for number in range(6)]
    runs[1].results[0] = spoil(runs[1].results[0], "wrong")
    assert compose(gather(runs)).findings[0] == "Some rows were wrong or failed in night 1."


def test_runs_that_differ_by_less_than_runs_usually_do_are_a_tie():
    def finding(factor):
        runs = [small_run(label="a"), small_run(label="b", device=TWIN, slowed=lambda _: factor)]
        return compose(gather(runs)).findings[0]

    assert "a and b tie" in finding(1.01)
    assert "a ran at 1.50x the speed of b" in finding(1.5)


def test_runs_are_named_by_what_tells_them_apart():
    runs = [small_run(), small_run(), small_run(label="mine")]
    runs[1].environment.host = "node2"
    assert list(Subject.of(runs).runs) == ["node1", "node2", "mine"]
    assert list(Subject.of([runs[2]] * 2).runs) == ["mine", "mine (2)"]


def test_a_repeated_run_opens_with_the_verdict_of_compare_and_the_changed_rows():
    old, new = make_run(label="old"), make_run(label="new", seed=1, slowed=small_rows_halved)
    verdict, *said = compose(gather([old, new])).findings
    assert verdict.startswith("Regression: of 30 rows, 4 slower")
    assert verdict == f"{compare(old, new).summary} That is new, against old as the baseline."
    assert {line.partition(" (")[0] for line in said[:4]} == {
        f"{kernel} fp32 1024: slower" for kernel in ("naive", "tiled", "vendor", "split")
    }
    assert not any(" tie " in line for line in said)


def test_a_tie_between_two_cards_does_not_hide_the_rows_that_differ():
    runs = [make_run(label="a"), make_run(label="b", device=TWIN, slowed=small_rows_halved)]
    first = compose(gather(runs)).findings[0]
    assert first.startswith("The runs differ in 4 of the 30 rows")
    assert first.endswith("a ran at 2.00x the speed of b.")


def test_a_narrower_run_is_not_accused_of_the_rows_that_it_never_planned():
    report = compose(gather([make_run(), small_run()]))
    assert "Comparison" not in [section.title for section in report.sections]


def test_a_real_card_opens_with_whether_it_is_normal():
    assert compose(gather(RESULTS / "default.json")).findings[0].startswith("Normal: ")


def test_a_fleet_features_every_suspect_and_no_healthy_device():
    sick = [gpu_run(16 + number, 0.7 - number / 100) for number in range(7)]
    report = compose(gather([*sick, *healthy_runs(16, hour=1)]))
    names = {f"gpu002 GPU {number}" for number in range(7)}
    assert set(re.findall(r"gpu\d+ GPU \d", " ".join(report.findings))) == names
    assert drawn(blocks(report)["The outliers' speeds"], "Device") == names
    featured = {title.partition(": ")[2] for title in blocks(report) if " GPU " in title}
    assert featured == {f"gpu002 GPU {number}" for number in (3, 4, 5, 6)}
    healthy = blocks(compose(gather(healthy_runs(16))))
    assert not any(" GPU " in title for title in healthy)
    assert any("580.65" in cell.text for row in healthy["Environment"].rows for cell in row)


def test_a_fleets_report_takes_the_options_that_its_ranking_does(tmp_path):
    capped = healthy_runs(8, spread=0, limit_w=500, default_limit_w=700)

    def page(runs, **options):
        return write_report(runs, tmp_path / "fleet.md", **options).read_text()

    assert "8 of 8 devices are outliers" in page(capped)
    assert "nothing shows that they are all healthy" in page(capped, power_limit="500W")
    assert "None of 8 devices is" in page(capped, power_limit="500W", trust_peers=True)
    uneven = [*healthy_runs(8, spread=0), gpu_run(8, 0.85)]
    assert "1 of 9 devices" in page(uneven)
    assert "1 of 9 devices" not in page(uneven, min_effect="20%")


@pytest.mark.parametrize(("out", "cause"), [("a.html", "is for a fleet"), ("a.csv", "ranks no")])
def test_a_report_with_no_ranking_refuses_the_options_of_one(tmp_path, out, cause):
    with pytest.raises(InputError, match=cause):
        write_report(make_run(), tmp_path / out, trust_peers=True)
    assert not (tmp_path / out).exists()


def test_a_gpu_that_is_like_no_other_is_still_drawn():
    alone = gpu_run(8, 0.8, limit_w=500, default_limit_w=500)
    report = compose(gather([*healthy_runs(8, default_limit_w=700), alone]))
    devices = drawn(blocks(report)["Every device"], "Device")
    assert len(devices) == 9 and "gpu001 GPU 0" in devices


@pytest.mark.parametrize(
    ("kernels", "baseline"),
    [(["auto", "torch.matmul"], "torch.matmul"), (["a.py:f", "b.py:f"], "a.py:f")],
)
def test_a_run_without_vendor_has_speed_ups_too(kernels, baseline):
    def slowed(case):
        return 3 if case.kernel == baseline else 1

    run = make_run([1024], [(kernel, "fp32") for kernel in kernels], slowed=slowed, row_noise=0)
    (text,) = drawn(blocks(compose(gather(run)))[f"Speed-up over {baseline}"], "text")
    assert float(text) == pytest.approx(3, rel=0.01)


def test_fused_rows_are_drawn_apart_from_plain_ones():
    run = make_run(kernels=[("vendor", "complex64")], energy=True)
    run.results += [row.model_copy(update={"fused": Fused(bias=True)}) for row in run.results]
    figures = blocks(compose(gather(run)))
    assert list(figures["Speed against size"].panels) == ["complex64", "complex64 bias"]
    for title in ("Highest speed of each kernel", "Work per joule"):
        assert drawn(figures[title], "name") == {"complex64 · vendor", "complex64 bias · vendor"}


def test_a_bar_of_two_layers_names_both():
    figure = blocks(compose(gather(RESULTS / "model-llama-8b.json")))["Share of a pass"]
    assert any("mlp.gate_proj and mlp.up_proj" in name for name in drawn(figure, "Shape"))


def test_a_page_explains_the_terms_that_it_uses_and_shows_no_field_names():
    shown = blocks(compose(gather(RESULTS / "default.json")))
    kinds = ("Kernels", "Number types", "Figures and methods")
    explained = {name.text for kind in kinds for name, _ in shown[kind].rows}
    assert explained >= {"vendor", "split", "tf32", "cold cache", "bits", "bound", "GFLOP/J"}
    assert not explained & {"auto", "complex64", "warm cache", "outlier"}
    assert not any("_" in figure.text for figure, _ in shown["What was not measured"].rows)
