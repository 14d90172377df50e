"""The manual's examples run, its links lead somewhere, and its figures are the stored ones."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import click
import pytest

from gemmeter.commands.program import COMMANDS
from gemmeter.stats.standards import OWN_TABLE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(?ms)^```(\w+)\n(# On any machine\n.*?)^```")


def name_of(page):
    return page.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=name_of)
def test_the_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    for language, code in EXAMPLE.findall(page.read_text()):
        script = tmp_path / "the_example"
        script.write_text(code)
        command = [sys.executable, script] if language == "python" else ["bash", "-e", script]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, code + done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def commands_shown(page):
    """Yield the words after `gemmeter` in each command of a page, even one that needs a GPU."""
    text = page.read_text().replace("\\\n", " ")
    lines = re.findall(r"`gemmeter ([^`]+)`", text)
    for language, code in re.findall(r"(?ms)^```(sh|console|yaml)\n(.*?)^```", text):
        start = r"^\$ .*?" if language == "console" else r"^[^#\n]*?"
        lines += re.findall(rf"(?m){start}\bgemmeter (.*)", code)
    for line in lines:
        if not line.startswith("COMMAND"):
            yield shlex.split(re.split(r" (?:\|\||>|--) ", line)[0], comments=True)


def command_named(words):
    name = "run" if words[0].startswith("-") else words[0]
    command = import_module(f"gemmeter.commands.{COMMANDS[name][0]}.command").main
    return command.commands[words[1]] if name == "fleet" and words[1:] else command


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_commands_shown_have_the_options_shown(page):
    for words in commands_shown(page):
        command = command_named(words)
        options = [each for each in command.params if isinstance(each, click.Option)]
        known = {flag for each in options for flag in each.opts + each.secondary_opts}
        given = {word.partition("=")[0] for word in words if word.startswith("--")}
        # What follows the program's name belongs to the program.
        assert given <= {*known, "--help"} or words[0] == "accelerate", words


def test_every_command_is_shown():
    assert set(COMMANDS) <= {words[0] for page in PAGES for words in commands_shown(page)}


@pytest.mark.parametrize("name", ["kernels.md", "contributing.md"])
def test_the_source_files_named_exist(name):
    source = ROOT / "src" / "gemmeter"
    for path in re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs" / name).read_text()):
        assert any((folder / path).exists() for folder in (ROOT, source, source / "kernels")), path


def test_published_figures_follow_from_the_stored_results():
    publish = runpy.run_path(str(ROOT / "benchmarks" / "publish.py"))
    assert OWN_TABLE.read_text() == publish["own_standards"](), "run benchmarks/publish.py"
    for path, text in publish["pages"]().items():
        assert path.read_text() == text, "run benchmarks/publish.py"


def test_the_readmes_output_is_real():
    shown = re.search(r"(?s)```text\n(.*?)```", PAGES[0].read_text())[1].splitlines()
    assert set(shown) <= set((ROOT / "results" / "default.txt").read_text().splitlines())
