"""Reports as Markdown and CSV."""

import csv
import html
import io
import re
from types import SimpleNamespace
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from fakes.cli import gemmeter
from fakes.h100 import STEADY, make_run, spoil
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gemmeter import load, write_report
from gemmeter.commands.report import compose, export
from gemmeter.records.errors import InputError
from gemmeter.render import page
from gemmeter.render.blocks import Bullets, Cell, Column, Table
from gemmeter.render.markdown import markdown
from gemmeter.render.spreadsheet import csv_text

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
awkward = st.text("ab1 .,;:\t\n\r\"'=+-@<>&*_`~#![]()|\\/", min_size=1, max_size=12)


@pytest.mark.parametrize("plots", ["png", "svg"])
@pytest.mark.slow
def test_markdown_links_to_the_plots_beside_it(tmp_path, plots):
    path = tmp_path / "my report (1).md"
    write_report(make_run(kernels=STEADY, energy=True), path, plots=plots)
    page = MARKDOWN.render(path.read_text())
    assert page.index("The fastest row is vendor fp32 at 4096") < page.index("<img")
    pictures = [tmp_path / unquote(link) for link in re.findall('<img src="(.*?)"', page)]
    assert len(pictures) == 9
    for picture in pictures:
        if plots == "png":
            assert picture.read_bytes().startswith(b"\x89PNG")
        else:
            drawing = ElementTree.parse(picture)
            assert any("role-mark" in part.get("class", "") for part in drawing.iter())
            assert 'font-size="0px"' not in picture.read_text()


@given(awkward.filter(str.strip))
def test_any_text_reads_the_same_in_markdown(text):
    def shown(source, tag):
        inner = re.search(f"<{tag}>(.*?)</{tag}>", MARKDOWN.render(source), re.DOTALL)[1]
        assert "<" not in inner
        return html.unescape(inner)

    plain = " ".join(text.split())
    assert shown(markdown([text]), "p") == plain
    assert shown(markdown([Bullets("", [text])]), "li") == plain
    assert shown(markdown([Table("", [Column("name", [Cell(text)])])]), "td") == plain


def test_csv_has_the_data_frames_rows_at_full_precision(tmp_path):
    runs = [make_run(energy=True), make_run(label="second")]
    runs[0].results[0] = spoil(runs[0].results[0], "skipped", "too large")
    runs[0].results[1].drift = -0.25
    with write_report(runs, tmp_path / "rows.CSV").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert (len(rows), list(rows[0])) == (60, list(load(runs).columns))
    assert (rows[0]["reason"], rows[0]["time_s"], rows[1]["drift"]) == ("too large", "", "-0.25")
    assert (float(rows[-1]["time_s"]), rows[-1]["label"]) == (runs[1].results[-1].time_s, "second")


@given(awkward, st.sampled_from(",;\t"))
def test_no_text_becomes_a_formula_whatever_the_spreadsheets_separator(text, separator):
    run = make_run([64], [(text, "fp32")], label=text, note=text)
    run.results[0].warnings = [text, text]
    for row in csv.reader(io.StringIO(csv_text([run]), newline=""), delimiter=separator):
        assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in row)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--out", "page.pdf"], ".html, .md or .csv"),
        (["--out", "page.md", "--plots", "gif"], "png or svg"),
        (["--out", "run.json/page.html"], "not a folder"),
        (["nothing"], "gemmeter list"),
    ],
)
def test_bad_requests_are_refused_with_the_cause(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.json").write_text(make_run().model_dump_json())
    told = gemmeter("report", "run.json", *words)
    assert told.code == 2 and cause in told.err


@pytest.mark.parametrize("name", ["shapes.csv", "README.md", "index.html"])
def test_a_users_file_is_replaced_only_when_asked(tmp_path, no_figures, name):
    path = tmp_path / name
    path.write_bytes(b"m,n,k\r\n1,2,3\r\n")
    with pytest.raises(InputError, match="--overwrite"):
        write_report(make_run(), path)
    assert path.read_bytes() == b"m,n,k\r\n1,2,3\r\n"
    write_report(make_run(), path, overwrite=True)
    write_report(make_run(label="second"), path)
    assert "second" in path.read_text()
    path.write_bytes(b"My remarks," + path.read_bytes())
    with pytest.raises(InputError, match="--overwrite"):
        write_report(make_run(), path)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(compose, "compose", lambda found, *_: SimpleNamespace(found=found))
    monkeypatch.setattr(page, "page_text", lambda report: str(report.found.runs[0].label))
    monkeypatch.setattr(export, "report_text", lambda report, _: str(report.found.runs[0].label))


@pytest.mark.slow
@pytest.mark.parametrize("plots", ["png", "svg"])
def test_only_our_own_plots_are_replaced_and_any_label_can_be_drawn(tmp_path, plots):
    runs = [make_run(kernels=[("vendor", "fp32")], label=f"{name}\x1b[31m\uffff") for name in "ab"]
    path = write_report(runs, tmp_path / "r.md", plots=plots)
    assert "\x1b" not in write_report(runs, path, plots=plots).read_text()
    path.unlink()
    mine = max((tmp_path / "r-plots").iterdir())
    mine.write_bytes(b"my drawing")
    with pytest.raises(InputError, match=mine.name):
        write_report(runs, path, plots=plots)
    assert (mine.read_bytes(), path.exists()) == (b"my drawing", False)


@pytest.mark.parametrize(
    ("name", "option"), [("a.html", {"plots": "svg"}), ("a.csv", {"title": "t"})]
)
def test_an_option_that_the_form_cannot_use_is_refused(name, option):
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        write_report(make_run(), name, **option)
