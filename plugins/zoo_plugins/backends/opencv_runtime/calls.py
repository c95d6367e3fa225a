"""A call into OpenCV, whose settings are the whole process's, and whose log tells of faults."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import cv2

from zoo.plugin import ZooError
from zoo_plugins.backends.opencv_runtime.messages import readable

_TURN = threading.Lock()
_STDERR = 2
_LOGGED = re.compile(rb"\[(?: WARN|ERROR):.*\n(?:\t.*\n|\r?\n)*")
_CLAMPED = re.compile(rb"Shape mismatch detected at dimension (\d+) \((\d+) vs (\d+)\)")


@contextmanager
def calling(threads: int) -> Iterator[None]:
    """The caller may use OpenCV too, so each setting is put back."""
    with _TURN, _watching_the_log():
        usual = cv2.getNumThreads()
        if changes := threads not in (0, usual):
            cv2.setNumThreads(threads)
        try:
            yield
        except cv2.error as error:
            raise ZooError(readable(str(error))) from error
        finally:
            if changes:
                cv2.setNumThreads(usual)


@contextmanager
def _watching_the_log() -> Iterator[None]:
    """OpenCV cuts shapes that do not broadcast to the smaller one, and says so only on stderr."""
    logging = cv2.utils.logging
    with tempfile.TemporaryFile() as log:
        level, stderr = logging.setLogLevel(logging.LOG_LEVEL_WARNING), os.dup(_STDERR)
        try:
            os.dup2(log.fileno(), _STDERR)
            yield
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
            logging.setLogLevel(level)
            log.seek(0)
            if of_others := _LOGGED.sub(b"", printed := log.read()):
                with suppress(OSError):
                    os.write(_STDERR, of_others)
    if found := _CLAMPED.search(printed):
        axis, one, other = map(int, found.groups())
        raise ZooError(f"the sizes {one} and {other} of axis {axis} do not broadcast")
