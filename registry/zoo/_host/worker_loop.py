"""The worker's side: answer requests until the caller goes away."""

import io
import os
import pickle
import pkgutil
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any, cast

from zoo._errors import ZooError, from_os_error, portable, print_traceback
from zoo._events import listen_to_every_thread


def serve() -> None:
    lifeline, tempfile.tempdir = pickle.load(sys.stdin.buffer)
    _die_with_the_caller(lifeline)
    # Runtimes print and prompt, so the two pipes are moved out of their reach.
    requests = cast("io.BufferedReader", sys.stdin.buffer)
    sys.stdin = open(os.devnull)  # noqa: SIM115, PTH123
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr  # Unbuffered, so that a crash does not swallow the last words.
    sending = threading.Lock()

    def send(kind: str, payload: object) -> None:
        message = pickle.dumps((kind, payload))
        with sending:
            replies.write(message)
            replies.flush()

    held: Any = None
    listen_to_every_thread(lambda event: send("event", event))
    while requests.peek(1):
        verb, name, arguments = pickle.load(requests)
        try:
            if verb == "ask":
                send("result", getattr(held, name)(*arguments))
            elif verb == "hold":
                held = pkgutil.resolve_name(name)(*arguments)
                send("result", None)
            else:
                send("result", pkgutil.resolve_name(name)(*arguments))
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
