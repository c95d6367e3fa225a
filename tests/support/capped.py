"""Caps on memory and processor time, so that a guard which is missing fails its test."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.command_line import Finished

MEMORY = 1 << 30
SECONDS = 20


@contextmanager
def capped():
    """In this process, on top of what it has used so far."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    handler = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("it ran past the cap on time"))
    resource.setrlimit(resource.RLIMIT_AS, (mapped + MEMORY, before[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, before)


def capped_zoo(*arguments):
    """The real command. Its workers inherit the caps."""
    caps = f'ulimit -v {4 * MEMORY >> 10} -t {SECONDS}; exec "$@"'
    command = ["bash", "-c", caps, "-", sys.executable, "-m", "zoo", *map(str, arguments)]
    # Each thread reserves address space, and there would be one for each core.
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    assert "Traceback" not in done.stderr, done.stderr
    return Finished(done.returncode, done.stdout, done.stderr)
