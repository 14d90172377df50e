"""A child process for work that may crash, hang or corrupt a CUDA context.

The parent never imports PyTorch: it names a function as "module:function", or hands over anything
that cloudpickle can carry. The child is a fresh interpreter, so the user's script is not run again.
"""

import contextlib
import fcntl
import gc
import inspect
import logging
import mmap
import os
import pickle
import pkgutil
import signal
import struct
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cloudpickle

from gemmeter.devices.cpu import unpinned
from gemmeter.devices.variables import UNSET_FOR_MEASURING
from gemmeter.records.errors import InputError

Task = str | Callable[..., Any]

# The package is loaded by its path, so that a worker in another Python runs this same code.
_START = """
import importlib.util, sys
sys.path[:] = sys.argv[5:] or filter(None, sys.path)
spec = importlib.util.spec_from_file_location("gemmeter", sys.argv[4])
sys.modules["gemmeter"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["gemmeter"])
from gemmeter.measure.worker import _serve
_serve(*map(int, sys.argv[1:4]))
"""
_PACKAGE = Path(__file__).parents[1] / "__init__.py"

_MARK = struct.Struct("Qdq")
"""The shared page holds a count of marks, the extra seconds allowed, and the culprit."""
_NOBODY = -1
_POLL_S = 0.1
_LOADING_S = 300
"""Importing a task may take this long, since a cluster's file system can be slow."""

_marks: mmap.mmap | None = None
_parent: Connection | None = None
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class WorkerError(Exception):
    """The task did not finish. The worker is gone, and the next task starts a fresh one."""

    kind: Literal["raised", "crashed", "hung"]
    cause: str
    """What happened, for people to read. Code should use the other fields."""
    exception_types: tuple[str, ...] = ()
    """The names of the raised exception's class and of its base classes."""
    traceback: str | None = None
    signal: int | None = None
    """The signal that ended a crashed process."""
    culprit: int | None = None
    """What the task last passed to `mark`."""

    def __str__(self) -> str:
        return self.cause if self.kind == "raised" else f"{self.kind}: {self.cause}"


def mark(culprit: int | None = None, allow_s: float = 0.0) -> None:
    """Restart the running task's time-out, with `allow_s` extra, and name whom to blame.

    It writes to shared memory and wakes nobody, so it can stand between timed samples.
    """
    if _marks is not None:
        count = _MARK.unpack_from(_marks)[0]
        _MARK.pack_into(_marks, 0, count + 1, allow_s, _NOBODY if culprit is None else culprit)


def keep_alive() -> None:
    """Restart the running task's time-out, and leave its last mark as it is."""
    if _marks is not None:
        count, *rest = _MARK.unpack_from(_marks)
        _MARK.pack_into(_marks, 0, count + 1, *rest)


def ask(question: object) -> Any:
    """Have the running task yield a value from any depth, and wait for `Worker.answer`."""
    assert _parent
    _parent.send_bytes(cloudpickle.dumps(("value", question)))
    return pickle.loads(_parent.recv_bytes())


class _Child(NamedTuple):
    process: "subprocess.Popen[bytes]"
    connection: Connection
    marks: mmap.mmap
    lifeline: int


class Worker:
    """A worker runs one task at a time. Its process starts on first use, and is then kept.

    `python` is a command that ends in an interpreter, which then finds its own libraries. By
    default the worker has this process's interpreter and libraries.
    """

    def __init__(self, python: Sequence[str] = ()) -> None:
        self._python = python
        self._child: _Child | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def call(self, task: Task, *arguments: Any, timeout_s: float = 300) -> Any:
        [value] = self.stream(task, *arguments, timeout_s=timeout_s)
        return value

    def stream(self, task: Task, *arguments: Any, timeout_s: float = 300) -> Iterator[Any]:
        """Run a function in the worker, and yield its result, or each value that it yields.

        `timeout_s` is the longest wait for the next value or `mark`. An InputError is raised here
        as itself, and any other failure as a WorkerError. Leaving early stops the worker.
        """
        job = cloudpickle.dumps((task, arguments))
        child = self._child = self._child or _spawn(self._python)
        _MARK.pack_into(child.marks, 0, 0, _LOADING_S, _NOBODY)
        kind = None
        try:
            with contextlib.suppress(BrokenPipeError):  # The wait below reports how it died.
                child.connection.send_bytes(job)
            while True:
                kind, value = _receive(child, timeout_s)
                if kind == "done":
                    return
                if kind == "refused":
                    raise InputError(value)
                if kind == "failed":
                    culprit = _MARK.unpack_from(child.marks)[2]
                    value.culprit = None if culprit == _NOBODY else culprit
                    _log.debug("The worker failed: %s", value.traceback or value)
                    raise value
                yield value
        finally:
            if kind != "done" and self._child is child:
                self.stop()

    def answer(self, value: object) -> None:
        """Reply to the task's `ask`."""
        assert self._child
        with contextlib.suppress(BrokenPipeError):  # The stream reports how it died.
            self._child.connection.send_bytes(cloudpickle.dumps(value))

    def send_signal(self, number: int) -> None:
        """Signal the process, if there is one, and whatever it started."""
        if self._child:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.process.pid, number)

    def stop(self) -> None:
        """End the process and whatever it started. A later task starts a fresh one."""
        self.send_signal(signal.SIGKILL)
        if child := self._child:
            self._child = None
            # A process stuck in the driver cannot be killed, and must not take the run with it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(30)
            child.connection.close()
            child.marks.close()
            os.close(child.lifeline)


def _spawn(python: Sequence[str]) -> _Child:
    command, path = (python, []) if python else ([sys.executable], sys.path)
    ours, theirs = Pipe()
    watched, lifeline = os.pipe()
    with theirs, os.fdopen(watched, "rb"), tempfile.TemporaryFile() as page, unpinned():
        # Written out, since a full disk would answer a write to a mapped hole with SIGBUS.
        os.write(page.fileno(), bytes(_MARK.size))
        shared = (theirs.fileno(), page.fileno(), watched)
        process = subprocess.Popen(
            [*command, "-u", "-c", _START, *map(str, (*shared, _PACKAGE, *path))],
            stdin=subprocess.DEVNULL,
            stdout=2,  # What a kernel prints must not mix with our results.
            pass_fds=shared,
            start_new_session=True,
            env={name: os.environ[name] for name in os.environ if name not in UNSET_FOR_MEASURING},
        )
        return _Child(process, ours, mmap.mmap(page.fileno(), _MARK.size), lifeline)


def _receive(child: _Child, timeout_s: float) -> tuple[Any, Any]:
    # Counting polls, not clock time, forgives a spell in which both processes were suspended.
    last_count, silent_s = None, 0.0
    while not child.connection.poll(_POLL_S):
        if child.process.poll() is not None and not child.connection.poll():
            return "failed", _crash(child.process.returncode)
        count, allow_s, _ = _MARK.unpack_from(child.marks)
        last_count, silent_s = count, (silent_s if count == last_count else 0) + _POLL_S
        if silent_s > timeout_s + allow_s:
            return "failed", WorkerError("hung", f"no answer within {timeout_s + allow_s:.0f} s")
    try:
        message: tuple[Any, Any] = pickle.loads(child.connection.recv_bytes())
    except (EOFError, OSError):
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(30)
        return "failed", _crash(child.process.returncode)
    return message


def _crash(status: int | None) -> WorkerError:
    if status is None:
        return WorkerError("crashed", "the process stopped answering")
    if status >= 0:
        return WorkerError("crashed", f"the process exited with status {status}")
    hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
    cause = f"signal {-status} ({signal.strsignal(-status)}){hint}"
    return WorkerError("crashed", cause, signal=-status)


def describe(error: BaseException) -> str:
    """Word an exception for a row, without the advice that PyTorch appends to CUDA's errors."""
    text = str(error).strip()
    if text.startswith("CUDA error"):
        return text.splitlines()[0]
    if type(error).__module__.startswith("gemmeter."):
        return text
    return traceback.format_exception_only(error)[-1].strip()


def class_names(error: BaseException) -> tuple[str, ...]:
    """Name an exception's class and its bases, or those of the one that a worker raised."""
    if isinstance(error, WorkerError):
        return error.exception_types
    return tuple(base.__name__ for base in type(error).__mro__)


def _serve(connection_fd: int, marks_fd: int, lifeline_fd: int) -> None:
    global _marks, _parent
    _marks = mmap.mmap(marks_fd, _MARK.size)
    tie_to_lifeline(os.getpid(), lifeline_fd)
    del sys.argv[1:]
    connection = _parent = Connection(connection_fd)

    def send(kind: str, value: object = None) -> None:
        connection.send_bytes(cloudpickle.dumps((kind, value)))

    loading: contextlib.AbstractContextManager[None] = _never_collected()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while job := connection.recv_bytes():
            try:
                with loading:
                    task, arguments = pickle.loads(job)
                    task = pkgutil.resolve_name(task) if isinstance(task, str) else task
                loading = contextlib.nullcontext()
                mark()
                outcome = task(*arguments)
                for value in outcome if inspect.isgenerator(outcome) else [outcome]:
                    send("value", value)
                del task, arguments, outcome
                send("done")
            except InputError as error:
                send("refused", str(error))
            except BaseException as error:  # noqa: BLE001 - a kernel may raise anything.
                types, stack = class_names(error), traceback.format_exc()
                send("failed", WorkerError("raised", describe(error), types, stack))


@contextlib.contextmanager
def _never_collected() -> Iterator[None]:
    """Hide all objects so far from the garbage collector. The first task loads PyTorch this way.

    Scanning its modules slows their import by a fifth, and later stalls the sampling.
    """
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def tie_to_lifeline(group: int, lifeline_fd: int) -> None:
    """Have Linux kill a process group, which holds this end of a pipe, when the other end closes.

    Unlike a watching thread, this works while a hung kernel holds the interpreter's lock.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline_fd, fcntl.F_SETOWN, -group)
        fcntl.fcntl(lifeline_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline_fd, fcntl.F_SETFL, os.O_ASYNC)
