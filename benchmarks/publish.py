"""Write all that follows from the runs in results/.

That is their text, the table of healthy cards, docs/results.md, the README's figures and the plots.

Usage: python benchmarks/publish.py. It needs no GPU.
"""

import json
import re
import shutil
import statistics
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import jinja2

import gemmeter
from gemmeter import formatting
from gemmeter.commands.run.tables import ratio_cell
from gemmeter.commands.run.view import view
from gemmeter.commands.soak.view import view as soak_view
from gemmeter.records.base import Estimate
from gemmeter.records.plan import VENDOR
from gemmeter.records.result import SHARED_OUT, Result
from gemmeter.records.run import Run
from gemmeter.render.blocks import Block
from gemmeter.render.console import WIDTH
from gemmeter.render.terminal import as_text
from gemmeter.stats import standards
from gemmeter.stats.intervals import paired_speedup

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
SAMPLE = re.compile(r"(?s)(?<=```text\n).*?(?=```)")
HEADLINES = re.compile(r"(?s)(?<=<!-- headlines -->\n).*(?=<!-- /headlines -->)")


class Pair(NamedTuple):
    """Two rows of one problem, timed in turns."""

    ours: Result
    peer: Result

    @property
    def gain(self) -> Estimate:
        return paired_speedup(self.ours.samples_s, self.peer.samples_s)

    @property
    def sustained_gain(self) -> float:
        return self.ours.energy.sustained_tflops.value / self.peer.energy.sustained_tflops.value

    @property
    def gain_per_joule(self) -> float:
        return self.peer.energy_j / self.ours.energy_j


@cache
def run(name: str) -> Run:
    return gemmeter.open_run(RESULTS / f"{name}.json")


def data(name: str) -> dict:
    return json.loads((RESULTS / f"{name}.json").read_text())


def card(*names: str) -> str:
    """Name the models of GPU that these files were measured on."""
    stored = (each[0] if isinstance(each, list) else each for each in map(data, names))
    devices = (
        each.get("device") or each.get("gpu") or each["environment"]["device_name"]
        for each in stored
    )
    return formatting.listing(dict.fromkeys(device.split()[1] for device in devices))


def pairs(name: str, ours: str, peer: str = VENDOR, **wanted: object) -> list[Pair]:
    """Pair the two kernels' rows that have the `wanted` fields. A list means any of its items."""
    found = run(name)
    rows = {row.case: row for row in found.results if row.device == found.plan.device}
    faults = [r for r in rows.values() if r.status in ("wrong", "failed") or r.reason == SHARED_OUT]
    assert found.complete and not faults, f"{name} is not fit to publish"
    chosen = []
    for case, row in rows.items():
        rival = rows.get(case.model_copy(update={"kernel": peer}))
        if case.kernel == ours and row.time_s and rival and rival.time_s and _has(row, wanted):
            chosen.append(Pair(row, rival))
    assert chosen, f"{name} has no {ours} beside {peer} with {wanted}"
    return chosen


def _has(row: Result, wanted: dict[str, object]) -> bool:
    return all(
        getattr(row, field) in (value if isinstance(value, list) else [value])
        for field, value in wanted.items()
    )


def gains(name: str, ours: str, peer: str = VENDOR, **wanted: object) -> list[float]:
    return [pair.gain.value for pair in pairs(name, ours, peer, **wanted)]


def render(template: str) -> str:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    pages.globals |= {each.__name__: each for each in (run, data, card, pairs, gains)}
    for name in ("number", "duration", "error", "ratio", "listing"):
        pages.filters[name] = getattr(formatting, name)
    pages.filters |= {
        "span": span,
        "geomean": statistics.geometric_mean,
        "median": statistics.median,
        "percent": lambda share: f"{100 * share:.1f}%",
        "marked": lambda gain: ratio_cell(gain).text,
        "speedups": lambda timed: [each["torch_s"] / each["time_s"] for each in timed],
    }
    return pages.get_template(template).render()


def span(ratios: Collection[float]) -> str:
    return " to ".join(dict.fromkeys(formatting.ratio(pick(ratios)) for pick in (min, max)))


def own_standards() -> str:
    """Make the table of what healthy cards reach, from every plain run in results/."""
    paths = sorted([*RESULTS.glob("*.json"), *RESULTS.glob("h100/*.json")])
    stored = (json.loads(path.read_text()) for path in paths)
    runs = [Run.model_validate(each) for each in stored if "plan" in each and each["kind"] == "run"]
    table = {name: each.model_dump() for name, each in standards.make_own_standards(runs).items()}
    return json.dumps(table, indent=1) + "\n"


def printed(blocks: Iterable[Block]) -> str:
    """Give what a command prints into a file, however wide this terminal is."""
    return as_text(blocks, WIDTH) + "\n"


def sample(output: str) -> str:
    """Cut the default run's output down to a few rows of its table, and its verdict."""
    lines = output.splitlines()
    rule = next(at for at, line in enumerate(lines) if line.startswith("---"))
    rows = [line for line in lines[rule:] if line.startswith("fp32 ")]
    verdict = lines[lines.index("Verdict") :]
    return "\n".join([*lines[rule - 3 : rule + 1], *rows, "", *verdict, ""])


def pages() -> dict[Path, str]:
    readme = (ROOT / "README.md").read_text()
    outputs = {name: printed(view(run(name))) for name in ("default", "cpu/default")}
    readme = SAMPLE.sub(lambda _: sample(outputs["default"]), readme, count=1)
    return {
        **{RESULTS / f"{name}.txt": text for name, text in outputs.items()},
        RESULTS / "soak.txt": printed(soak_view(run("soak"))),
        ROOT / "docs" / "results.md": render("results.md.j2"),
        ROOT / "README.md": HEADLINES.sub(lambda _: render("headlines.md.j2"), readme),
    }


def draw(name: str, title: str, measured: Run) -> None:
    """Keep one plot of the run's report."""
    with TemporaryDirectory() as folder:
        gemmeter.write_report(measured, Path(folder, "report.md"))
        [picture] = Path(folder, "report-plots").glob(f"*-{title}.png")
        shutil.copy(picture, ROOT / "docs" / f"{name}.png")


def draw_plots() -> None:
    whole = run("default")
    draw("speed", "speed-against-size", whole)
    draw("error", "error-against-speed", whole)
    on_gpu = (row for row in whole.results if row.device == whole.plan.device)
    few = [row for row in on_gpu if row.dtype in ("fp32", "bf16", "int8")]
    draw("headline", "speed-against-size", whole.model_copy(update={"results": few}))


if __name__ == "__main__":
    # The verdicts in the pages depend on this table.
    standards.OWN_TABLE.write_text(own_standards())
    for path, text in pages().items():
        path.write_text(text)
    draw_plots()
