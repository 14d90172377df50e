"""The environment that a user's shell line makes: its variables and its Python."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gemmeter import formatting
from gemmeter.commands.compare.comparison import Difference
from gemmeter.records.errors import InputError

# With -e, a command that fails ends the line. With -a, an assignment needs no `export`.
_SCRIPT = """gemmeter_command=("${@:2}"); set -ea; eval "set --; $1" >&2
exec "${gemmeter_command[@]}"
"""
# That does not hold before && or inside $(...), but there bash's own errors still show.
_BASH_ERROR = re.compile(r"(?m)^bash: (eval: )?line \d+: (?!warning)")
_NAME_PYTHON = "import sys; print(sys.executable)"
_LONGEST_S = 300
_PACKAGES = ("torch", "numpy", "pydantic", "cloudpickle", "lazy_loader", "psutil")
_LIST_ABSENT = (
    "import sys; from importlib.util import find_spec; "
    "print(*(name for name in sys.argv[1:] if not find_spec(name)))"
)
_BOOKKEEPING = ("_", "SHLVL", "PWD", "OLDPWD", "PS1", "BASH_FUNC_", "VIRTUAL_ENV", "CONDA_")


class ShellEnvironment(NamedTuple):
    line: str
    variables: dict[str, str]
    python: str

    @property
    def command(self) -> list[str]:
        """The command that starts Python here. Limits and affinity that the line sets hold too."""
        return _after(self.line, self.python)


def enter(side: str, line: str) -> ShellEnvironment:
    """Run the line, and refuse it if it fails or leaves no Python that can measure."""
    what = f"the {side} line, {line!r},"
    listed = _output(what, _after(line, shutil.which("env") or "env", "-0"))
    if not listed:
        raise InputError(f"{what} ends the shell: it must only set up an environment")
    variables = dict(item.partition("=")[::2] for item in listed.split("\0") if item)
    shell = ShellEnvironment(line, variables, _python_of(line, variables))
    if absent := _output(what, [*shell.command, "-c", _LIST_ABSENT, *_PACKAGES]).split():
        raise InputError(
            f"{what} gives {shell.python}, which lacks {formatting.listing(absent, most=7)}: "
            "install gemmeter there"
        )
    return shell


def differences(old: ShellEnvironment, new: ShellEnvironment) -> Iterator[Difference]:
    """List what the lines made differently. A variable's value may be secret, and is left out."""
    if old.python != new.python:
        yield Difference(name="Python program", base=old.python, new=new.python)
    folders = [side.variables.get("PWD", "") for side in (old, new)]
    if folders[0] != folders[1]:
        yield Difference(name="working directory", base=folders[0], new=folders[1])
    names = sorted(n for n in {*old.variables, *new.variables} if not n.startswith(_BOOKKEEPING))
    unlike = [name for name in names if old.variables.get(name) != new.variables.get(name)]
    if unlike:
        base, now = (
            formatting.listing([name for name in unlike if name in side.variables]) or "none"
            for side in (old, new)
        )
        yield Difference(name="set differently", base=base, new=now)


def _after(line: str, *command: str) -> list[str]:
    return ["bash", "-c", _SCRIPT, "bash", line, *command]


def _output(what: str, command: list[str]) -> str:
    # Files, unlike pipes, do not wait for a daemon that the line has started.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, timeout=_LONGEST_S
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{what} did not end within {_LONGEST_S} s") from None
        except OSError as error:
            raise InputError(f"{what} could not be run by bash: {error.strerror}") from None
        out.seek(0)
        err.seek(0)
        said = err.read().decode(errors="replace").strip()
        if status or _BASH_ERROR.search(said):
            failed = f"failed with status {status}" if status else "failed"
            raise InputError(f"{what} {failed}{': ' * bool(said)}{said[-1000:]}")
        return os.fsdecode(out.read())


def _python_of(line: str, variables: Mapping[str, str]) -> str:
    """Choose the Python that the line put first on the PATH or switched, or else our own."""
    before, after = (each.get("PATH", "").split(os.pathsep) for each in (os.environ, variables))
    was, now = _first_python(before), _first_python(after)
    if not now:
        return sys.executable
    python = str(Path(variables.get("PWD", ""), *now))
    # The line may activate a Python that was first already, and that is not the one we run in.
    is_put_first = now != was or after.count(now[0]) > before.count(now[0])
    is_chosen = is_put_first or _started_by(python, line) != _started_by(python, "")
    return python if is_chosen else sys.executable


def _started_by(python: str, line: str) -> str | None:
    """Name the interpreter behind a shim, such as pyenv's, which follows variables and folders."""
    try:
        return _output(python, _after(line, python, "-c", _NAME_PYTHON))
    except InputError:
        return None


def _first_python(folders: list[str]) -> tuple[str, str] | None:
    places = ((folder, name) for folder in folders for name in ("python3", "python"))
    return next((place for place in places if shutil.which(Path(*place).absolute())), None)
