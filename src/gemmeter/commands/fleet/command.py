"""`gemmeter fleet` and its subcommands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gemmeter.commands.fleet.options import CancelOptions, StatusOptions, SweepOptions
from gemmeter.commands.fleet.rank_options import RankOptions
from gemmeter.commands.options import JSON, command, debug_flag
from gemmeter.parsing.options import Option
from gemmeter.records.errors import Exit, InputError

if TYPE_CHECKING:
    from gemmeter.commands.fleet.folder import FleetStatus


@command(
    SweepOptions,
    dry_run=Option("--dry-run", "Print the job scripts, and submit nothing."),
    as_json=JSON,
)
def run(dry_run: bool = False, as_json: bool = False, **given: Any) -> int:
    """Submit a job to each node. Run it again to submit only what is missing.

    The default plan is the vendor's FP32 and FP16 products at 4096 and 8192, in bursts and
    sustained, on all of a node's GPUs at once.
    """
    from gemmeter.commands.fleet import submitting
    from gemmeter.render.console import say

    if dry_run:
        scripts = submitting.scripts(**given)
        print("\n".join(scripts.values()), end="")
        if not scripts:
            say("There is nothing to submit: each node is done, under way or unavailable.")
        return Exit.FINE
    found = submitting.run(**given)
    _show(found, as_json)
    # Jobs that are merely under way are what was asked for.
    is_bad = found.exit_status == Exit.BAD_VERDICT and (given.get("wait") or not found.under_way)
    return Exit.BAD_VERDICT if is_bad else Exit.FINE


@command(StatusOptions, as_json=JSON)
def status(as_json: bool = False, **given: Any) -> int:
    """Show each node's state.

    Exit status: 0 all done, 1 some node ended otherwise or gave wrong results, 3 not ended yet.
    """
    from gemmeter.commands.fleet import tracking

    found = tracking.status(**given, progress=True)
    _show(found, as_json)
    return found.exit_status


@command(CancelOptions, as_json=JSON)
def cancel(as_json: bool = False, **given: Any) -> None:
    """Withdraw the jobs that have not ended. Results are kept."""
    from gemmeter.commands.fleet import tracking

    _show(tracking.cancel(**given), as_json)


@command(
    RankOptions,
    folders=Option("DIR...", repeatable=True),
    every_device=Option("--all", "List every device."),
    retest=Option("--retest", "Print only the nodes to retest, for --nodes."),
    as_json=JSON,
)
def rank(
    folders: Sequence[str],
    every_device: bool = False,
    retest: bool = False,
    as_json: bool = False,
    **given: Any,
) -> int:
    """Name the devices that are slow or wrong, and the nodes that never reported.

    Each DIR holds run files, at any depth. A run's path or label, or `latest`, may stand for one.

    Exit status: 0 all is well, 1 something is off, 3 a device could not be ranked.
    """
    from gemmeter.commands.fleet import collecting
    from gemmeter.commands.fleet.view import view
    from gemmeter.render.console import say
    from gemmeter.render.terminal import show

    if retest and as_json:
        raise InputError("give --retest or --json: the JSON has the list as `retest`")
    ranking = collecting.rank(*folders, **given)
    if as_json:
        print(ranking.model_dump_json(indent=2))
    elif retest:
        print(",".join(ranking.retest))
        for message in ranking.unreadable:
            say(message, "yellow")
        if len(ranking.retest_by_cluster) > 1:
            say(
                "These nodes are on several clusters. Without --retest, each has its list.",
                "yellow",
            )
    else:
        show(view(ranking, every_device))
    return ranking.exit_status


@click.group("fleet", commands=[run, status, cancel, rank])
@debug_flag
def main() -> None:
    """Run one plan on every GPU of a cluster, and name the slow ones."""


def _show(found: "FleetStatus", as_json: bool) -> None:
    import shlex

    from gemmeter.commands.fleet.view import status_view
    from gemmeter.render.console import say
    from gemmeter.render.terminal import show

    if as_json:
        print(found.model_dump_json(indent=2))
        return
    show(status_view(found))
    folder = shlex.quote(str(found.folder))
    if found.under_way:
        say(f"To follow them: gemmeter fleet status --wait {folder}")
    elif any(job.state == "done" for job in found.jobs):
        say(f"To rank them: gemmeter fleet rank {folder}")
    if any(job.id and job.state in ("failed", "timed out", "lost") for job in found.jobs):
        say(f"The jobs' logs are in {shlex.quote(str(found.folder / 'jobs'))}")
