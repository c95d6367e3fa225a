"""A worker's process, from the caller's side: starting it, its pipes, and its end."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any, Literal, Protocol

from zoo._base.cpus import thread_limit
from zoo._base.errors import ZooError
from zoo._base.scratch import scratch_folder
from zoo._worker import forks
from zoo._worker.loop import Request, command_for, serve_standard_streams

_QUIET_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONFAULTHANDLER": "",
    # Under RUST_BACKTRACE, each of tract's errors takes 70 ms for a trace that is never shown.
    "RUST_LIB_BACKTRACE": "0",
}
_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


Start = Literal["fresh", "forked", "converting"]
"""How a worker's process is made.

`fresh` is a new interpreter: for measuring memory, and for work that imports nothing heavy. On
Linux, `forked` comes from a server that has imported what such workers needed before. `converting`
has the frameworks among those, beside which no runtime is measured.
"""


class _Child(Protocol):
    pid: int
    returncode: int | None

    def wait(self) -> int: ...


class Process:
    """`module` is that of the first function that it will run."""

    def __init__(
        self, environment: Mapping[str, str], start: Start, module: str, plugins: frozenset[str]
    ) -> None:
        self._files = ExitStack()
        try:
            scratch = self._files.enter_context(scratch_folder())
            self._log = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        except OSError as error:
            self._files.close()
            raise ZooError(
                f"cannot write to the temporary folder: {error}",
                "free some space there, or point TMPDIR at another folder",
            ) from error
        # torch and numpy's BLAS read this, and know of no cgroup.
        threads = {"OMP_NUM_THREADS": str(limit)} if (limit := thread_limit()) else {}
        environment = threads | os.environ | _QUIET_ENVIRONMENT | dict(environment)
        self._setting = forks.setting_of(environment)
        self._forgotten, self._ended = 0, threading.Event()
        self._kind = (
            None if start == "fresh" else forks.Kind(module, start == "converting", plugins)
        )
        (stdin, requests), (replies, stdout), (theirs, lifeline) = os.pipe(), os.pipe(), os.pipe()
        self._requests, from_it = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        self._files.callback(os.close, lifeline)
        stderr = 2 if os.environ.get("ZOO_DEBUG") else self._log.fileno()
        try:
            self._child = self._started(environment, (stdin, stdout, stderr, theirs), str(scratch))
        except BaseException:
            for opened in (self._requests, from_it, self._files):
                opened.close()
            raise
        finally:
            for descriptor in (stdin, stdout, theirs):
                os.close(descriptor)
        self.replies: queue.SimpleQueue[tuple[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._read_replies, args=(from_it,), daemon=True).start()
        threading.Thread(target=self._end_the_group_after_it, daemon=True).start()

    def send(self, request: Request) -> None:
        # Twice, so that a function which cannot be imported there is an error and no crash.
        self._write(pickle.dumps(request))

    def forget_its_words(self) -> None:
        """What finished work printed, perhaps another plugin's, explains no later crash."""
        self._forgotten = os.fstat(self._log.fileno()).st_size

    @property
    def was_killed(self) -> bool:
        return sys.platform != "win32" and self._child.returncode == -signal.SIGKILL

    def cause_of_death(self) -> str:
        self._ended.wait(timeout=5)
        code = self._child.returncode
        if code is not None and code < 0:
            cause = f"{signal.strsignal(-code)} ({_SIGNAL_NAMES.get(-code, -code)})"
            if self.was_killed:
                cause += ", perhaps for lack of memory"
        else:
            cause = f"the process exited with status {code}"
        self._log.seek(max(self._forgotten, self._log.seek(0, os.SEEK_END) - 300))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{cause}, after printing: {last_words[-1]}" if last_words else cause

    def stop(self) -> None:
        if self._child.returncode is None:  # Or else its number may be another's by now.
            self._kill_the_group()
        self._ended.wait(timeout=60)
        with suppress(BrokenPipeError):
            self._requests.close()
        self._files.close()

    def _started(
        self, environment: Mapping[str, str], descriptors: tuple[int, int, int, int], scratch: str
    ) -> _Child:
        if self._kind and (forked := forks.fork(self._kind, environment, descriptors, scratch)):
            return forked
        stdin, stdout, stderr, lifeline = descriptors
        child = subprocess.Popen(
            command_for(serve_standard_streams),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=environment,
            pass_fds=[lifeline] if sys.platform == "linux" else [],
            # In a group of its own, Ctrl-C reaches only the caller, which then ends the group.
            start_new_session=True,
        )
        self._write(sys.path)
        self._write((lifeline, scratch))
        return child

    def _write(self, message: object) -> None:
        with suppress(BrokenPipeError):  # The reader reports the death.
            self._requests.write(pickle.dumps(message))
            self._requests.flush()

    def _kill_the_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                if self._child.returncode is None:
                    os.kill(self._child.pid, signal.SIGTERM)
            else:
                os.killpg(self._child.pid, signal.SIGKILL)

    def _end_the_group_after_it(self) -> None:
        # A process that it forked would keep the pipe open, and a crash would look like a hang.
        self._child.wait()
        self._kill_the_group()
        self._ended.set()

    def _read_replies(self, replies: IO[bytes]) -> None:
        imported: list[str] = []
        with replies:
            try:
                while True:
                    if (reply := pickle.load(replies))[0] != "imported":
                        self.replies.put(reply)
                    elif self._kind is not None:
                        imported += reply[1]
                        forks.learn(self._setting, self._kind, imported)
            except (EOFError, pickle.UnpicklingError):
                self.replies.put(None)
            except Exception as error:  # A plugin gave an object that only its worker can make.
                self.replies.put(("unreadable", f"{type(error).__name__}: {error}"))
