"""Gathering run files from folders, and ranking the devices in them."""

import gc
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from gemmeter.commands.fleet.analysis.groups import rank_summaries
from gemmeter.commands.fleet.analysis.summary import Summary, is_rankable, summarise
from gemmeter.commands.fleet.jobs import find_missing
from gemmeter.commands.fleet.rank_options import RankOptions
from gemmeter.commands.fleet.ranking import MIN_EFFECT, Ranking
from gemmeter.parsing.options import PathLike
from gemmeter.parsing.units import Amount
from gemmeter.records.errors import InputError
from gemmeter.records.gather import read_found, search
from gemmeter.records.home import user_path
from gemmeter.records.run import Run
from gemmeter.records.runfile import read_run
from gemmeter.records.store import find

FILES_PER_TASK = 200
MAX_READERS = 8


def rank(
    *folders: PathLike,
    min_effect: Amount = MIN_EFFECT,
    power_limit: Amount | None = None,
    trust_peers: bool = False,
) -> Ranking:
    """Judge every device that has a run file in or below the folders. It needs no scheduler.

    A device is slow if it trails its peers by at least the share `min_effect`, and by more than
    chance explains in a fleet of this size and spread. One that reports heat, throttling or a
    power limit below its default is named in any case. `power_limit` is one set on purpose.
    With `trust_peers`, GPUs for which no healthy speed is known pass if they match each other.
    """
    options = RankOptions(min_effect=min_effect, power_limit=power_limit, trust_peers=trust_peers)
    run_files, sweep_folders, unreadable = search(map(_place_of, folders))
    if not run_files and not sweep_folders:
        places = ", ".join(map(str, folders)) or "the folders given"
        raise InputError("; ".join([f"there are no run files (*.json) in {places}", *unreadable]))

    summaries: list[Summary] = []
    # Thousands of devices share a few plans and versions. One copy of each will do.
    shared: dict[Any, Any] = {}
    for found in _read_all(run_files, options.power_limit):
        if isinstance(found, str):
            unreadable.append(found)
        elif found:
            found.row_keys = shared.setdefault(found.row_keys, found.row_keys)
            found.versions = shared.setdefault(found.versions, found.versions)
            found.planned = shared.setdefault(found.planned, found.planned)
            summaries.append(found)

    if not summaries and not sweep_folders:
        raise InputError("; ".join(["there is no run to rank", *unreadable[:3]]))
    whole = {summary.file for summary in summaries}
    missing, damaged = find_missing(sweep_folders, lambda f: str(f) in whole or read_run(f))
    unreadable += damaged
    return rank_summaries(summaries, missing, unreadable, options.min_effect, options.trust_peers)


def _place_of(name: PathLike) -> Path:
    """A name that is not a path may be a stored run's label, or `latest`."""
    if not os.path.exists(path := user_path(name)):  # noqa: PTH110 - pathlib's raises on a long one.
        try:
            return find(name)
        except InputError as error:
            raise InputError(f"there is no folder {path}, and {error}") from None
    return path


def _read_all(paths: Sequence[Path], limit_w: float | None) -> Iterator[Summary | str | None]:
    read = partial(_read, limit_w=limit_w)
    readers = min(MAX_READERS, os.cpu_count() or 1, len(paths) // (2 * FILES_PER_TASK))
    if readers < 2:
        yield from map(read, paths)
        return
    # The readers are forked, since spawning would run a caller's unguarded script again. Runs
    # hold no reference cycles, and the collector's search for some takes a sixth of the time.
    with ProcessPoolExecutor(readers, get_context("fork"), initializer=gc.disable) as pool:
        yield from pool.map(read, paths, chunksize=FILES_PER_TASK)


def _read(path: Path, limit_w: float | None) -> Summary | str | None:
    found = read_found(path)
    if not isinstance(found, Run):
        return found
    return summarise(found, str(path), limit_w) if is_rankable(found) else None
