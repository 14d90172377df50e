"""Opening several runs at once: paths, labels, `latest`, and whole folders of run files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json

from gemmeter.records.errors import InputError
from gemmeter.records.fleet import SWEEP_FILE
from gemmeter.records.home import user_path
from gemmeter.records.run import Run
from gemmeter.records.runfile import MAX_FILE_BYTES, read_run
from gemmeter.records.store import RunRef, open_run

RunRefs = RunRef | Iterable[RunRef]


# These fields mark a ranking, a sweep's status and a comparison.
_OUTPUTS = ({"groups", "devices"}, {"folder", "jobs"}, {"verdict", "rows"})
_STANDARD_OUTPUT = 1


class Gathered(NamedTuple):
    runs: list[Run]
    folders: list[Path]
    unreadable: list[str]
    """For each file in a folder that would not open, a message that names it and says why."""


def gather(refs: RunRefs) -> Gathered:
    """Open the runs in the order given, and a folder's runs oldest first."""
    found = Gathered([], [], [])
    for ref in [refs] if isinstance(refs, Run | str | os.PathLike) else refs:
        if isinstance(ref, Run):
            found.runs.append(ref)
            continue
        try:
            found.runs.append(open_run(ref))
        except InputError:
            # Folders come last, so that one named `docs` does not hide a run with that label.
            # pathlib's own methods raise on a very long label.
            if not os.path.isdir(folder := user_path(ref)):  # noqa: PTH112
                raise
            _add_folder(folder, found)
    if not found.runs:
        raise InputError("no runs were given")
    return found


def _add_folder(folder: Path, found: Gathered) -> None:
    files, _, unreadable = search([folder])
    contents = list(map(read_found, files))
    runs = [each for each in contents if isinstance(each, Run)]
    unreadable += [each for each in contents if isinstance(each, str)]
    if not runs:
        raise InputError("; ".join([f"the folder {folder} holds no run files", *unreadable[:3]]))
    found.runs.extend(sorted(runs, key=lambda run: run.created.timestamp()))
    found.folders.append(folder)
    found.unreadable.extend(unreadable)


class Contents(NamedTuple):
    run_files: list[Path]
    sweeps: list[Path]
    unreadable: list[str]
    """For each folder that would not open, a message that names it."""


def search(places: Iterable[Path]) -> Contents:
    """Find run files and sweeps at any depth, following links but entering no folder twice."""
    files: list[Path] = []
    sweeps: list[Path] = []
    refusals: list[OSError] = []
    visited: set[Path] = set()
    for place in places:
        if not place.is_dir():
            files.append(place)
            continue
        for parent, children, names in os.walk(place, onerror=refusals.append, followlinks=True):
            if (real := Path(parent).resolve()) in visited:
                children.clear()
                continue
            visited.add(real)
            # Hidden files are drafts, editors' copies and macOS's ._ twins.
            children[:] = sorted(name for name in children if not name.startswith("."))
            files += [
                Path(parent, name)
                for name in sorted(names)
                if name.lower().endswith(".json") and not name.startswith(".")
            ]
            if SWEEP_FILE in names:
                sweeps.append(Path(parent))
    unreadable = [f"cannot read {error.filename}: {error.strerror}" for error in refusals]
    return Contents(files, sweeps, unreadable)


def read_found(path: Path) -> Run | str | None:
    """Give the run in a file that `search` found, why it has none, or None for our own output."""
    if not path.is_file():
        return f"{path} is not an ordinary file"
    try:
        return read_run(path)
    except InputError as error:
        return None if _is_own_output(path) else str(error)


def _is_own_output(path: Path) -> bool:
    """`fleet rank DIR --json > DIR/ranking.json` must not count as damage, now or next time."""
    with suppress(OSError, ValueError):
        if os.path.samestat(path.stat(), os.fstat(_STANDARD_OUTPUT)):
            return True
        content = from_json(path.read_bytes()) if path.stat().st_size < MAX_FILE_BYTES else None
        return isinstance(content, dict) and any(fields <= content.keys() for fields in _OUTPUTS)
    return False
