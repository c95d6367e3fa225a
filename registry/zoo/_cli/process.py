"""What the command changes in its own process: the signals, and who may write to stdout."""

import io
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SECONDS_TO_CLEAN_UP = 2


class Interruptions:
    """Makes each request to stop a `KeyboardInterrupt`, so that workers and folders are removed."""

    def __init__(self) -> None:
        self.exit_code = 128 + signal.SIGINT
        self._deaf_until = 0.0
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number is not None and signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
                signal.signal(number, self._interrupt)

    def _interrupt(self, number: int, _frame: object) -> None:
        # People press Ctrl-C twice and `timeout` signals twice, which would stop the clean-up.
        if time.monotonic() >= self._deaf_until:
            self._deaf_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            self.exit_code = 128 + number
            raise KeyboardInterrupt


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Keep stdout for results: what native code prints, now or at exit, goes to stderr."""
    if not (
        isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout is sys.__stdout__ and sys.stderr
    ):
        yield
        return
    original = sys.stdout
    results = os.fdopen(os.dup(1), "w", encoding=original.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = results
    try:
        yield
    finally:
        sys.stdout = original
        with suppress(OSError):  # The reader may have left, as `head` does.
            results.close()
