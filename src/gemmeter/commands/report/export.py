"""Writing runs as a report, in the form that the file's name asks for."""

import re
from pathlib import Path
from urllib.parse import quote

from gemmeter.commands.report.options import HTML, ReportOptions
from gemmeter.parsing.options import takes
from gemmeter.records.files import write_atomically
from gemmeter.records.gather import gather
from gemmeter.records.home import user_path
from gemmeter.records.outputs import require_replaceable, signed, signed_as
from gemmeter.render.blocks import Figure
from gemmeter.render.console import say
from gemmeter.render.markdown import report_text
from gemmeter.render.spreadsheet import csv_text, is_our_csv


@takes(ReportOptions)
def write_report(options: ReportOptions) -> Path:
    """Write one or many runs as an offline HTML page, as Markdown with plots, or as CSV.

    A run is a path, a label, `latest`, a Run, or a folder of run files. Markdown's plots, `png`
    or `svg`, go into a folder beside it.
    """
    path = user_path(options.out)
    suffix = path.suffix.lower()
    found = gather(options.runs)
    is_ours = is_our_csv if suffix == ".csv" else signed_as("report")
    require_replaceable(path, "report", is_ours, options.overwrite)
    for message in found.unreadable:
        say(f"Left out: {message}", "yellow")
    if suffix == ".csv":
        write_atomically(path, csv_text(found.runs))
        return path

    # Only pages need the chart libraries, which are slow to import.
    from gemmeter.commands.report.compose import compose
    from gemmeter.render.page import page_text
    from gemmeter.render.theme import is_our_picture, picture

    folder = path.with_name(f"{path.stem}-plots")
    plots: dict[Path, Figure] = {}

    def place(figure: Figure) -> str:
        words = re.findall("[a-z0-9]+", figure.title.lower())
        name = f"{len(plots) + 1:02}-{'-'.join(words)[:60]}.{options.plots}"
        require_replaceable(folder / name, "plot", is_our_picture, options.overwrite)
        plots[folder / name] = figure
        return f"{quote(folder.name, errors='replace')}/{name}"

    report = compose(found, options.title, options)
    text = page_text(report) if suffix in HTML else report_text(report, place)
    for plot, figure in plots.items():
        write_atomically(plot, picture(figure, options.plots))
    write_atomically(path, signed(text, "report"))
    return path
