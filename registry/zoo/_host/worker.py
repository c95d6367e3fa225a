"""A child process that runs converters and runtimes, so that their crashes are only results."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal, Self

from zoo._cpus import thread_limit
from zoo._errors import BUG_HINT, SPACE_HINT, ZooError, tells_of_a_full_disk
from zoo._events import emit
from zoo._scratch import scratch_folder

_QUIET_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONFAULTHANDLER": "",
}
# -P keeps the working directory, which may be a downloaded repository, off the import path.
_BOOTSTRAP = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from zoo._host.worker_loop import serve; serve()"
)

_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}

_Request = tuple[str, str, tuple[Any, ...]]


class WorkerDied(ZooError):
    """The worker is gone. `cause` says how, without saying what it was doing."""

    status: Literal["crashed", "timeout"] = "crashed"

    def __init__(self, message: str, hint: str | None = None, cause: str = "") -> None:
        super().__init__(message, hint)
        self.cause = cause


class WorkerTimedOut(WorkerDied):
    status = "timeout"


class Worker:
    """Starts at the first call, and again at the next one after a crash.

    Functions are named as `module:function`, so that the caller does not pay for their imports.
    """

    def __init__(self, timeout: float, environment: dict[str, str] | None = None) -> None:
        self.timeout = timeout
        self._environment = environment or {}
        self._child: _Child | None = None
        self._held: _Request | None = None
        self._turn = threading.Lock()

    def call(self, doing: str, function: str, /, *arguments: Any) -> Any:
        """Run a function. `doing` opens the error if it fails: "converting the model"."""
        return self._request(doing, ("call", function, arguments))

    def hold(self, doing: str, factory: str, /, *arguments: Any) -> None:
        """Make the object that `ask` then speaks to. A restarted worker makes it again."""
        self._request(doing, held := ("hold", factory, arguments))
        self._held = held

    def ask(self, doing: str, method: str, /, *arguments: Any) -> Any:
        return self._request(doing, ("ask", method, arguments))

    @contextmanager
    def limited_to(self, seconds: float) -> Iterator[None]:
        """A shorter time limit, for work that is known to be small."""
        usual = self.timeout
        self.timeout = min(usual, seconds)
        try:
            yield
        finally:
            self.timeout = usual

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, doing: str, request: _Request) -> Any:
        with self._turn:
            try:
                kind = "result"
                if self._child is None and request[0] == "ask":
                    kind, payload = self._exchange(doing, self._held)
                if kind == "result":
                    kind, payload = self._exchange(doing, request)
            except BaseException:
                # After Ctrl-C the child would answer the next request with this one's reply.
                self.close()
                raise
        if kind == "error":
            raise payload
        if kind == "exception":
            hint = SPACE_HINT if tells_of_a_full_disk(payload) else BUG_HINT
            raise ZooError(f"{doing} failed: {payload}", hint)
        if kind == "unplaced":
            raise ZooError(f"{doing} failed: {payload.message}", payload.hint)
        return payload

    def _exchange(self, doing: str, request: object) -> tuple[str, Any]:
        child = self._child = self._child or _Child(self._environment)
        child.send(request)
        while True:
            try:
                # Each event restarts the clock: a download that advances has not hung.
                reply = child.replies.get(timeout=self.timeout)
            except queue.Empty:
                cause = f"no answer within {self.timeout:g} s"
                raise WorkerTimedOut(
                    f"{doing} timed out: {cause}", "allow more seconds with --timeout", cause
                ) from None
            if reply is None:
                cause = child.cause_of_death()
                raise WorkerDied(f"{doing} crashed: {cause}", "ZOO_DEBUG=1 shows its output", cause)
            if reply[0] == "unreadable":
                raise ZooError(f"{doing} gave a result that cannot be read: {reply[1]}", BUG_HINT)
            if reply[0] != "event":
                child.forget_its_words()
                return reply
            emit(reply[1])


def _thread_environment() -> dict[str, str]:
    """torch and numpy's BLAS read this, and know of no cgroup."""
    return {"OMP_NUM_THREADS": str(limit)} if (limit := thread_limit()) else {}


class _Child:
    def __init__(self, environment: dict[str, str]) -> None:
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
        self._forgotten = 0
        theirs, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOTSTRAP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("ZOO_DEBUG") else self._log,
            env=_thread_environment() | os.environ | _QUIET_ENVIRONMENT | environment,
            pass_fds=[theirs] if sys.platform == "linux" else [],
            # In a group of its own, Ctrl-C reaches only the caller, which then ends the group.
            start_new_session=True,
        )
        os.close(theirs)
        self.replies: queue.SimpleQueue[tuple[str, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._read_replies, daemon=True).start()
        threading.Thread(target=self._end_the_group_after_it, daemon=True).start()
        self.send(sys.path)
        self.send((theirs, str(scratch)))

    def send(self, message: object) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # The reader reports the death.
            self._process.stdin.write(pickle.dumps(message))
            self._process.stdin.flush()

    def forget_its_words(self) -> None:
        """What finished work printed, perhaps another plugin's, explains no later crash."""
        self._forgotten = os.fstat(self._log.fileno()).st_size

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        code = self._process.returncode
        if code is not None and code < 0:
            cause = f"{signal.strsignal(-code)} ({_SIGNAL_NAMES.get(-code, -code)})"
            if -code == signal.SIGKILL:
                cause += ", perhaps for lack of memory"
        else:
            cause = f"the process exited with status {code}"
        self._log.seek(max(self._forgotten, self._log.seek(0, os.SEEK_END) - 300))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{cause}, after printing: {last_words[-1]}" if last_words else cause

    def stop(self) -> None:
        if self._process.returncode is None:  # Or else its number may be another's by now.
            self._kill_the_group()
        self._process.wait()
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        os.close(self._lifeline)
        self._files.close()

    def _kill_the_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _end_the_group_after_it(self) -> None:
        # A process that it forked would keep the pipe open, and a crash would look like a hang.
        self._process.wait()
        self._kill_the_group()

    def _read_replies(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as replies:
            try:
                while True:
                    self.replies.put(pickle.load(replies))
            except (EOFError, pickle.UnpicklingError):
                self.replies.put(None)
            except Exception as error:  # A plugin gave an object that only its worker can make.
                self.replies.put(("unreadable", f"{type(error).__name__}: {error}"))
