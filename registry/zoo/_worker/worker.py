"""A child process that runs converters and runtimes, so that their crashes are only results."""

import atexit
import json
import os
import queue
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Generic, Literal, Self, TypeVar, TypeVarTuple
from weakref import WeakSet

from zoo._base.errors import BUG_HINT, SPACE_HINT, Trouble, ZooError, trouble_in
from zoo._base.events import emit, warn
from zoo._worker.loop import Request
from zoo._worker.process import Process, Start

T = TypeVar("T")
R = TypeVar("R")
Ts = TypeVarTuple("Ts")

FATAL = "_ZOO_FATAL_PLUGINS"
"""The variable that tells a worker which plugins ended its predecessors, and how."""


class WorkerDied(ZooError):
    """The worker is gone. `cause` says how, without saying what it was doing."""

    status: Literal["crashed", "timeout"] = "crashed"

    def __init__(
        self, message: str, hint: str | None = None, cause: str = "", killed: bool = False
    ) -> None:
        super().__init__(message, hint, trouble=Trouble.KILLED if killed else None)
        self.cause = cause


class WorkerTimedOut(WorkerDied):
    status = "timeout"


class Stopped(BaseException):
    """As Ctrl-C is to the main thread: nothing may take it for a result."""


class Worker:
    """Starts at the first call, and again at the next one after a crash.

    If it dies inside a plugin that it has named as a suspect, the call is made again without that
    plugin. Once `stopped` is set, every call raises `Stopped`. The packages in `plugins` may be
    imported before it is forked.
    """

    def __init__(
        self,
        timeout: float,
        environment: Mapping[str, str] | None = None,
        *,
        start: Start = "forked",
        plugins: frozenset[str] = frozenset(),
        stopped: threading.Event | None = None,
    ) -> None:
        self.timeout = timeout
        self._environment, self._start, self._plugins = dict(environment or {}), start, plugins
        self._stopped = stopped or threading.Event()
        self._process: Process | None = None
        self._held: Request | None = None
        self._suspect = ""
        self._fatal: dict[str, str] = {}
        self._turn = threading.Lock()
        _workers.add(self)

    def call(self, doing: str, function: Callable[[*Ts], R], /, *arguments: *Ts) -> R:
        """Run a module's function. `doing` opens the error if it fails: "converting the model"."""
        result: R = self.request(doing, Request("call", function, arguments))
        return result

    def hold(self, doing: str, factory: Callable[[*Ts], T], /, *arguments: *Ts) -> "Held[T]":
        """Make an object there, in place of the last one. A restarted worker makes it again."""
        self.request(doing, held := Request("hold", factory, arguments))
        self._held = held
        return Held(self)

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
        process, self._process = self._process, None
        if process is not None:
            process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def request(self, doing: str, request: Request) -> Any:
        with self._turn:
            kind, payload = self._reply_despite_plugins(doing, request)
        if kind == "error":
            raise payload
        if kind == "exception":
            hint = SPACE_HINT if trouble_in(payload) else BUG_HINT
            raise ZooError(f"{doing} failed: {payload}", hint)
        if kind == "unplaced":
            raise ZooError(f"{doing} failed: {payload.message}", payload.hint)
        return payload

    def _reply_despite_plugins(self, doing: str, request: Request) -> tuple[str, Any]:
        while True:
            try:
                return self._reply(doing, request)
            except WorkerDied as death:
                suspect, self._suspect = self._suspect, ""
                if not suspect or suspect in self._fatal:
                    raise
                tell_of_failure(suspect, death.cause)
                self._fatal[suspect] = death.cause

    def _reply(self, doing: str, request: Request) -> tuple[str, Any]:
        try:
            self._check_not_stopped()
            is_lost = self._process is None and request.verb == "ask"
            if (
                is_lost
                and self._held
                and (reply := self._exchange(doing, self._held))[0] != "result"
            ):
                return reply
            return self._exchange(doing, request)
        except BaseException:
            # After Ctrl-C the child would answer the next request with this one's reply.
            self.close()
            raise
        finally:
            # A process that we ended has not crashed, and must not be recorded as if it had.
            self._check_not_stopped()

    def _check_not_stopped(self) -> None:
        if self._stopped.is_set():
            raise Stopped

    def _exchange(self, doing: str, request: Request) -> tuple[str, Any]:
        if (process := self._process) is None:
            environment = self._environment | {FATAL: json.dumps(self._fatal)}
            process = self._process = Process(
                environment, self._start, request.module, self._plugins
            )
            self._check_not_stopped()
        process.send(request)
        while True:
            try:
                # Each event restarts the clock: a download that advances has not hung.
                reply = process.replies.get(timeout=self.timeout)
            except queue.Empty:
                cause = f"no answer within {self.timeout:g} s"
                raise WorkerTimedOut(
                    f"{doing} timed out: {cause}", "allow more seconds with --timeout", cause
                ) from None
            if reply is None:
                cause = process.cause_of_death()
                hint = "ZOO_DEBUG=1 shows its output"
                raise WorkerDied(f"{doing} crashed: {cause}", hint, cause, process.was_killed)
            kind, payload = reply
            if kind == "unreadable":
                raise ZooError(f"{doing} gave a result that cannot be read: {payload}", BUG_HINT)
            if kind != "event":
                process.forget_its_words()
                return reply
            if payload.kind == "suspect":
                self._suspect = payload.text
            else:
                emit(payload)


class Held(Generic[T]):
    """An object that lives in a worker."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def call(self, doing: str, method: Callable[[T, *Ts], R], /, *arguments: *Ts) -> R:
        result: R = self.worker.request(doing, Request("ask", method, arguments))
        return result


class StandingWorker:
    """One that is kept between calls, for work that is too small to start a process for.

    It is replaced when the import path or the environment changes, but for `ignored`.
    """

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self._setting: object = None
        self._worker = Worker(timeout=0, start="fresh")
        self._turn = threading.Lock()
        atexit.register(self.close)

    def call(self, timeout: float, function: Callable[[*Ts], R], /, *arguments: *Ts) -> R:
        variables = {name: text for name, text in os.environ.items() if name not in self._ignored}
        with self._turn:
            if (setting := (list(sys.path), variables)) != self._setting:
                self.close()
            self._setting, self._worker.timeout = setting, timeout
            return self._worker.call("it", function, *arguments)

    def close(self) -> None:
        self._worker.close()


_workers: WeakSet[Worker] = WeakSet()
_parents: list[Process] = []


def _leave_the_parents_processes() -> None:
    """After a fork, as by `multiprocessing`, each worker starts a process of its own."""
    for worker in _workers:
        if worker._process is not None:
            # It is kept, since threads that are gone may hold the locks of its pipes.
            _parents.append(worker._process)
        worker._process, worker._turn = None, threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_leave_the_parents_processes)


def tell_of_failure(title: str, cause: str) -> None:
    warn(f"{title} failed, and is passed over: {cause}")
