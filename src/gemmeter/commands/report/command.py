"""`gemmeter report`."""

from typing import Any

from gemmeter.commands.options import command
from gemmeter.commands.report.options import ReportOptions


@command(ReportOptions)
def main(**given: Any) -> None:
    """Write one or many runs as an offline HTML page, as Markdown with plots, or as CSV.

    A RUN is a path, a label, a folder of run files, or `latest`, which is the default.
    A fleet is ranked as by `gemmeter fleet rank`, with the same options.
    """
    from gemmeter.commands.report.export import write_report

    print(write_report(**given))
