"""The history of runs: where new ones go, and how a path, a label or `latest` finds one.

Under the home folder, `runs/` holds run files, `elsewhere/` holds the paths of runs that were
saved with --out, and `index.cache` remembers what listing needs of each, so that it need not read
them all again. The index may be deleted at any time.
"""

import hashlib
import os
import secrets
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gemmeter.records.base import Record
from gemmeter.records.errors import InputError
from gemmeter.records.files import require_writable, write_atomically
from gemmeter.records.home import home, user_path
from gemmeter.records.run import Kind, Run
from gemmeter.records.runfile import Claim, RunFile, read_run

RunRef = Run | str | os.PathLike[str]
"""A run, its file, its label, or `latest`."""

LATEST = "latest"


class Entry(Record):
    """Holds what the list of stored runs shows about one run."""

    path: Path
    kind: Kind
    created: datetime
    label: str | None
    note: str | None
    git_commit: str | None
    host: str
    device_name: str
    rows: int
    complete: bool
    stamp: tuple[int, int, int]
    """The file's inode, size and time of change when it was read."""


class History(Record):
    runs: list[Entry]
    """Newest first."""
    unreadable: list[str]
    """For each file that would not open, a message that names it and says why."""


def require_free(out: Path | None, overwrite: bool = False, can_resume: bool = False) -> None:
    """Refuse an output that cannot be written, or that would replace something unasked."""
    if out is None:
        try:
            require_writable(home() / "runs" / "run.json")
        except InputError as error:
            raise InputError(f"{error}. Give --out, or set GEMMETER_HOME.") from error
        return
    require_writable(out)
    if not overwrite and out.exists() and out.stat().st_size:
        resume = " finish it with --resume," * can_resume
        raise InputError(
            f"{out} already exists: choose another name,{resume} or replace it with --overwrite"
        )


def create(
    run: Run,
    out: Path | None = None,
    *,
    overwrite: bool = False,
    in_history: bool = True,
    private: bool = False,
) -> RunFile:
    """Save a new run, in the store or at `out`, and hold its file. Use it in a `with` block."""
    name = f"{run.created:%Y%m%d-%H%M%S}-{run.kind}-{secrets.token_hex(3)}.json"
    path = out or home() / "runs" / name
    with ExitStack() as undo:
        claim = undo.enter_context(Claim(path))
        require_free(path, overwrite)
        file = RunFile(run, path, claim, private=private)
        file.save()
        undo.pop_all()
    if out and in_history:
        _remember(out)
    return file


def reopen(ref: str | os.PathLike[str]) -> RunFile:
    """Hold an existing run's file, to add to it. Use it in a `with` block."""
    path = find(ref)
    with ExitStack() as undo:
        claim = undo.enter_context(Claim(path))
        file = RunFile(read_run(path), path, claim, is_saved=True)
        undo.pop_all()
    return file


def open_run(ref: RunRef = LATEST) -> Run:
    """Open the run at a path, the newest one with a label, or the `latest` of all."""
    return ref if isinstance(ref, Run) else read_run(find(ref))


def find(ref: str | os.PathLike[str]) -> Path:
    """Find the file that a path, a label, a stored file's name or `latest` stands for."""
    name = os.fspath(ref)
    path = user_path(name)
    if name != LATEST and os.path.isfile(path):  # noqa: PTH113 - pathlib's raises on a long label.
        return path
    stored = history()
    for entry in stored.runs:
        if name in (LATEST, entry.label):
            return entry.path
    for candidate in _stored_paths():
        if name in (candidate.name, candidate.stem) and candidate.parent == home() / "runs":
            return candidate
    if name == LATEST:
        raise InputError(f"there are no runs in {home()} yet: `gemmeter run` makes one")
    if name and os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{name} is a folder, not a run file")
    raise InputError(f"no file and no stored run is named {name!r}: `gemmeter list` shows the runs")


def history() -> History:
    """List every run in the store, and every run saved elsewhere whose file is still there."""
    index = home() / "index.cache"
    entries_type = TypeAdapter(list[Entry])
    known: dict[Path, Entry] = {}
    with suppress(OSError, ValidationError):
        known = {entry.path: entry for entry in entries_type.validate_json(index.read_bytes())}

    entries: dict[Path, Entry] = {}
    unreadable = []
    for path in _stored_paths():
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            unchanged = path in known and known[path].stamp == stamp
            entries[path] = known[path] if unchanged else _summarise(path, stamp)
        except FileNotFoundError:
            continue
        except OSError as error:
            unreadable.append(f"cannot read {path}: {error.strerror}")
        except InputError as error:
            unreadable.append(str(error))
    if entries != known:
        with suppress(InputError):  # A read-only store is only slower to list.
            write_atomically(index, entries_type.dump_json(list(entries.values())))
    newest_first = sorted(entries.values(), key=lambda e: e.created.timestamp(), reverse=True)
    return History(runs=newest_first, unreadable=unreadable)


def _summarise(path: Path, stamp: tuple[int, int, int]) -> Entry:
    run = read_run(path)
    # An entry's other fields have the names that the run and its environment give them.
    fields = dict(run) | dict(run.environment)
    rows = run.workload.results if run.workload else run.results
    return Entry(**fields, path=path, rows=len(rows), stamp=stamp)


def _stored_paths() -> list[Path]:
    paths = sorted((home() / "runs").glob("*.json"))
    for pointer in sorted((home() / "elsewhere").glob("*.path")):
        with suppress(OSError):
            paths.append(Path(os.fsdecode(pointer.read_bytes())))
    return paths


def _remember(out: Path) -> None:
    target = out.resolve()
    if target.parent == (home() / "runs").resolve() and target.suffix == ".json":
        return
    name = hashlib.sha256(os.fsencode(target)).hexdigest()[:24]
    with suppress(InputError):  # The run itself is safe, and a cluster's home may be read-only.
        write_atomically(home() / "elsewhere" / f"{name}.path", os.fsencode(target))
