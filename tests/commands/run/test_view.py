import re
from pathlib import Path

import pytest
from fakes.sweeps import gpu_sweep, row, run_of, unmeasured

from gemmeter import write_report
from gemmeter.commands.check.findings import speed_sentences
from gemmeter.commands.run.view import view
from gemmeter.records.base import Estimate
from gemmeter.records.check import Verdict
from gemmeter.records.runfile import read_run
from gemmeter.render import console
from gemmeter.render.progress import progress_bar
from gemmeter.render.terminal import show

RESULTS = Path(__file__).parents[3] / "results"
EVERY_FIGURE = ["time", "±", "TFLOP/s", "GB/s", "peak", "vendor", "naive", "error", "bits", "bound"]


@pytest.fixture
def printed(capsys, monkeypatch):
    def print_and_read(run, width=100, **options):
        monkeypatch.setattr(console.out, "_width", width)
        show(view(run, **options))
        return capsys.readouterr().out.splitlines()

    return print_and_read


def test_the_default_gpu_sweep_fits_a_screen_and_explains_its_kernels(printed):
    lines = printed(read_run(RESULTS / "default-h200.json"))
    assert max(map(len, lines)) <= 100
    assert len(lines) <= 60
    assert "vendor  cuBLAS 13.1, NVIDIA's own library" in lines
    start = lines.index("Kernels") + 1
    described = {line.split()[0] for line in lines[start : lines.index("", start)]}
    assert described == {"vendor", "naive", "tiled", "tensor", "split"}
    assert "In fp32, split has another peak: 357 TFLOP/s" in " ".join(lines)
    assert lines[lines.index("Verdict") + 1].startswith("- Normal: this NVIDIA H200")


def test_the_row_that_reads_the_memory_is_judged_and_takes_no_column(printed):
    run = read_run(RESULTS / "default.json")
    lines = printed(run)
    assert len(lines) <= 60
    assert not any("16x16384" in line for line in lines)
    assert "reads its memory at" in " ".join(" ".join(lines).split())
    [thin] = (row for row in run.results if not row.is_square)
    thin.status, thin.reason = "wrong", "far off"
    assert "16x16384x16384 rc: far off" in " ".join(printed(run))


def test_all_rows_has_every_figure(printed):
    lines = printed(gpu_sweep(), width=110, all_rows=True)
    assert any(line.split()[3:] == EVERY_FIGURE for line in lines)
    assert any("transfer" in line.split() for line in lines)


def test_the_short_view_hides_no_wrong_row(printed):
    run = read_run(RESULTS / "default-h200.json")
    for each in run.results:
        if each.dtype == "fp32" and each.kernel == "naive" and each.m == 512:
            each.status, each.reason = "wrong", "far off"
    assert "naive and cpu naive in fp32 at 512: far off" in " ".join(printed(run))


def test_a_cpus_rates_are_in_gflops(printed):
    text = " ".join(printed(read_run(RESULTS / "cpu" / "default.json")))
    assert "GFLOP/s" in text and "TFLOP" not in text
    assert "vendor  MKL" in text
    lines = printed(run_of([row(), row(device="cpu", time_s=0.02)]))
    assert any(
        line.split()[:4] == ["1024", "fp32", "cpu", "vendor"] and "107" in line.split()
        for line in lines
    )


def test_all_rows_gives_each_row_a_line(printed):
    run = gpu_sweep(with_cpu=False)
    assert sum("1.1e-06 21.3" in line for line in printed(run, all_rows=True)) == len(run.results)


def test_a_narrow_terminal_loses_columns_and_never_digits(printed):
    lines = printed(gpu_sweep(sizes=4096, dtypes="fp32"), width=48)
    assert max(map(len, lines[1:])) <= 48
    assert any(
        " ".join(line.split()).startswith("4096 fp32 vendor 2.94 ms 1.0% 46.8") for line in lines
    )


def test_rows_skipped_for_one_cause_are_told_once(printed):
    rows = [
        unmeasured("skipped", f"one call would take {time}", "naive", size)
        for size, time in ((8192, "220 ms"), (16384, "1.8 s"))
    ]
    text = " ".join(" ".join(printed(run_of([row(), *rows]))).split())
    assert text.count("would take") == 1
    assert "naive in fp32 at 8192 and 16384: one call would take 220 ms (figures for" in text


def test_a_folded_remark_accuses_no_row_that_was_fine(printed):
    wrong = [unmeasured("wrong", "off", *case) for case in (("naive", 64), ("tiled", 128))]
    text = " ".join(printed(run_of([row("tiled", 64), *wrong])))
    assert "naive fp32 at 64 and tiled fp32 at 128: off" in text


def test_a_long_kernel_path_keeps_its_folder_only_to_tell_two_apart(printed):
    paths = [f"/a/long/way/down/{end}" for end in ("x/one.py:f", "x/two.py:f", "y/two.py:f")]
    lines = printed(run_of([row(path) for path in paths]))
    names = [line.split()[2] for line in lines if line.split()[:2] == ["1024", "fp32"]]
    assert [name[-10:] for name in names] == ["one.py:f", "x/two.py:f", "y/two.py:f"]


def test_how_sampling_ended_is_marked(printed):
    lines = printed(run_of([row(stop="time cap", settled=False), row("tiled", stop="time cap")]))
    assert re.findall(r"(\S*)1\.0%", " ".join(lines)) == ["?", "~"]
    assert any("time cap" in line and "never settled" in line for line in lines)


def test_the_margin_covers_a_lopsided_interval_and_is_never_zero(printed):
    lopsided = row(spread=0).model_copy(update={"time_high_s": 1.08e-3})
    text = " ".join(" ".join(printed(run_of([lopsided, row("tiled", spread=1e-5)]))).split())
    assert "vendor 1.00 ms 8.0%" in text
    assert "tiled 1.00 ms 0.1%" in text


def test_a_narrow_types_error_says_what_it_leaves_out(printed):
    assert "Errors leave out rounding the operands to fp8." in " ".join(
        printed(run_of([row(error=1e-6), row(dtype="fp8", error=1.7e-3)]))
    )
    assert "leave out" not in " ".join(printed(run_of([row(error=1e-6)])))


def test_users_text_stays_text(printed):
    text = "\n".join(printed(run_of([unmeasured("failed", "[/b] :fire: \x1b[2J", "[red]k.py:f")])))
    assert "[red]k.py:f" in text
    assert "[/b] :fire: \\x1b[2J" in text


def test_progress_in_a_log_is_a_plain_line_on_standard_error(capsys):
    with progress_bar(3) as bar:
        for step in ("first", "second"):
            bar.describe(step)
            bar.advance()
    assert capsys.readouterr() == ("", "[0/3] first\n")


@pytest.mark.slow
def test_a_wide_interval_is_a_tie_in_no_view(printed, tmp_path):
    wide = row("tiled", time_s=2e-3, spread=0.6, vs_vendor=Estimate(value=0.5, low=0.2, high=1.1))
    run = run_of([row(), wide])
    page = write_report(run, tmp_path / "page.html").read_text()
    for text in ("\n".join(printed(run)), page[page.index("<main>") : page.index("</main>")]):
        assert "(0.50x)" in text and "cannot tell" in text and "too noisy to tell" in text
        assert "=0.50x" not in text and "= a tie" not in text and '"text":"tie"' not in text
    run.check = Verdict(kernel="tiled", outcome="right")
    assert "is too noisy to tell from the vendor" in speed_sentences(run)[0]


def test_vendors_call_is_named_without_widening_the_table(printed):
    run = gpu_sweep(sizes="4096", dtypes="fp32,fp16,bf16,int8", with_cpu=False)
    before = printed(run)
    for each in run.results:
        if each.kernel == "vendor":
            each.call = "cuBLASLt's algorithm 2" if each.dtype == "int8" else "PyTorch's call"
    added = " ".join(line for line in printed(run) if line not in before)
    assert added.startswith("cuBLASLt's algorithm was the fastest for vendor in int8 at")
    assert added.endswith("Elsewhere, vendor is PyTorch's call.")
    assert any(line.endswith("algorithm 2") for line in printed(run, width=160, all_rows=True))
