"""Other programs that keep the CPU busy."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

_SPIN = """
import os, sys, time
os.sched_setaffinity(0, {int(sys.argv[1])})
end_s = time.monotonic() + float(sys.argv[2])
print(os.getpid(), flush=True)
while time.monotonic() < end_s: pass
"""


@contextmanager
def busy_cpu(longest_s=300):
    """Run a busy loop on each of our cores."""
    with ExitStack() as loops:
        for cpu in os.sched_getaffinity(0):
            # The shell ends at once, so that the loop is another program and not this one's child.
            loop = [sys.executable, "-c", _SPIN, str(cpu), str(longest_s)]
            with subprocess.Popen(["/bin/sh", "-c", '"$@" &', "sh", *loop], stdout=-1) as shell:
                loops.callback(os.kill, int(shell.stdout.readline()), signal.SIGKILL)
        yield
