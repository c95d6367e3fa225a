"""The worker's side: answer requests until the caller goes away."""

import io
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, NamedTuple, cast

from zoo._base.errors import ZooError, from_os_error, portable, print_traceback
from zoo._base.events import listen_to_every_thread


class Request(NamedTuple):
    verb: Literal["call", "hold", "ask"]
    """`hold` keeps the result, and `ask` gives that to the function as its first argument."""
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    @property
    def module(self) -> str:
        return getattr(self.function, "__module__", None) or ""


def command_for(main: Callable[[], object]) -> list[str]:
    """A Python that reads its import path from stdin, and then runs this function."""
    # -P keeps the working directory, which may be a downloaded repository, off the import path.
    code = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    return [
        sys.executable,
        "-P",
        "-c",
        f"{code}from {main.__module__} import {main.__name__} as m; m()",
    ]


def serve_standard_streams() -> None:
    serve(cast("io.BufferedReader", sys.stdin.buffer), *pickle.load(sys.stdin.buffer))


def serve(requests: io.BufferedReader, lifeline: int, scratch: str) -> None:
    tempfile.tempdir = scratch
    _die_with_the_caller(lifeline)
    # Runtimes print and prompt, so the two pipes are moved out of their reach.
    sys.stdin = open(os.devnull)  # noqa: SIM115, PTH123
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # Unbuffered, so that a crash does not swallow the last words.
    sending = threading.Lock()
    held: Any = None
    told = set(sys.modules)

    def send(kind: str, payload: object) -> None:
        message = pickle.dumps((kind, payload))
        with sending:
            replies.write(message)
            replies.flush()

    def answer(message: bytes) -> object:
        nonlocal held
        verb, function, arguments = pickle.loads(message)
        try:
            result = function(*[held] * (verb == "ask"), *arguments)
        finally:
            if len(sys.modules) != len(told) and (
                new := [m for m in list(sys.modules) if m not in told]
            ):
                told.update(new)
                send("imported", new)
        if verb == "hold":
            held, result = result, None
        return result

    listen_to_every_thread(lambda event: send("event", event))
    while requests.peek(1):
        message = pickle.load(requests)
        try:
            send("result", answer(message))
        except ZooError as error:
            send("error", portable(error))
        except OSError as error:
            _log_the_error()
            send("error" if error.filename else "unplaced", from_os_error(error))
        except MemoryError:
            _log_the_error()
            send("error", ZooError("out of memory", "use smaller sizes, or fewer --jobs"))
        except Exception as error:
            _log_the_error()
            send("exception", f"{type(error).__name__}: {error}")


def _log_the_error() -> None:
    with suppress(OSError):  # The log may be on the very disk that is full.
        print_traceback()


def _die_with_the_caller(lifeline: int) -> None:
    """Have the kernel kill this process group when the caller's end of the pipe closes.

    That works after `kill -9`, and while native code holds the GIL. Elsewhere than on Linux the
    worker leaves when it next reads a request.
    """
    if sys.platform == "linux":
        import fcntl
        import select
        import signal

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        # The caller may have died while this process started, leaving a request in the pipe.
        closed = select.poll()
        closed.register(lifeline)
        if closed.poll(0):
            sys.exit()
