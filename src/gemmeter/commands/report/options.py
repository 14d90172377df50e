"""The options of `gemmeter report`."""

from gemmeter.commands.fleet.rank_options import RankOptions
from gemmeter.parsing.options import Argument, Option, Overwriting, PathLike, one_of
from gemmeter.records.errors import InputError
from gemmeter.records.gather import RunRefs
from gemmeter.records.home import user_path
from gemmeter.records.store import LATEST

HTML, MARKDOWN = (".html", ".htm"), (".md", ".markdown")


class ReportOptions(RankOptions, Overwriting):
    runs: Argument[RunRefs] = Argument("[RUN]...", default=LATEST, repeatable=True, kw_only=False)
    out: Argument[PathLike] = Argument(
        "--out FILE", "Ending in .html, .md or .csv.", default="gemmeter-report.html", kw_only=False
    )
    title: Option[str | None] = Option("--title TEXT", "The heading. Default: the device.")
    plots: Option[str] = Option(
        "--plots png|svg", "The form of Markdown's plots.", one_of("png", "svg"), default="png"
    )

    def validate(self) -> None:
        super().validate()
        suffix = user_path(self.out).suffix.lower()
        if suffix not in (*HTML, *MARKDOWN, ".csv"):
            raise InputError(
                f"a report's name must end in .html, .md or .csv, and {self.out} does not"
            )
        if self.plots != "png" and suffix not in MARKDOWN:
            raise InputError("--plots is for a Markdown report: end --out in .md")
        if self.title and suffix == ".csv":
            raise InputError("a CSV file has no heading: leave out --title")
        if suffix == ".csv" and self.ranking_flags:
            raise InputError(f"a CSV file ranks no devices: leave out {self.ranking_flags[0]}")
