"""`gemmeter run`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from gemmeter.commands.options import command
from gemmeter.commands.run.options import RunOptions
from gemmeter.parsing.options import Option
from gemmeter.records.errors import Exit, InputError
from gemmeter.records.run import Run


@command(
    RunOptions,
    more_bases=Option("[BASE]...", repeatable=True),
    all_rows=Option("--all-rows", "Print every row of a long sweep.", alias="--all"),
    as_json=Option("--json", "With --against, print JSON in place of a table."),
)
def main(
    more_bases: Sequence[str] = (), all_rows: bool = False, as_json: bool = False, **given: Any
) -> Exit:
    """Check and time matrix products, from a naive kernel to tensor cores.

    Every row is verified against FP64 before it is timed, and saved as it finishes. The exit
    status is 1 if a row was wrong or failed. With --against, it prints and exits as `compare` does.
    """
    from gemmeter.commands.run import study

    if "against" in given:
        given["against"] += tuple(more_bases)
        return _gate(RunOptions(**given), all_rows, as_json)
    if more_bases:
        raise InputError(f"unexpected {more_bases[0]!r}: it can only follow --against")
    if as_json:
        raise InputError("--json needs --against. The run itself is saved as JSON: see --out")
    with ThreadPoolExecutor(1) as beside:
        # These take up to a second to load, and can do so while the worker loads PyTorch.
        beside.map(import_module, ("gemmeter.commands.run.view", "filelock"))
        run = study.run(**given)
    return _show(run, all_rows, is_quick=bool(given.get("quick")))


def _show(run: Run, all_rows: bool, is_quick: bool) -> Exit:
    from gemmeter.commands.run.view import view
    from gemmeter.measure.study import conclude
    from gemmeter.render.terminal import show
    from gemmeter.stats.assessment import assess

    if run.model:
        from gemmeter.commands.model.view import view as model_view

        show(model_view(run))
    else:
        show(view(run, all_rows))
    status = conclude(run)
    return assess(run).exit_status if is_quick and status != Exit.BAD_VERDICT else status


def _gate(options: RunOptions, all_rows: bool, as_json: bool) -> Exit:
    from gemmeter.commands.compare.export import announce
    from gemmeter.commands.run.against import run_against
    from gemmeter.render.console import say

    run, comparison = run_against(options)
    status = announce(comparison, all_rows, as_json)
    say(f"\nSaved as {run.path}", "dim")
    return status
