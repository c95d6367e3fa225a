"""Getting files onto the disk before their name is, so that a power cut leaves no empty model."""

import errno
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path


def flush_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        flush(path)


def flush_ahead(folder: Path) -> None:
    """Start on a folder while it is being verified, so that publishing has little to wait for."""

    def work() -> None:
        with suppress(OSError):
            flush_tree(folder)

    if sys.platform == "win32":
        work()  # It flushes only what it opens for writing, which would keep the runtimes out.
    else:
        threading.Thread(target=work, daemon=True).start()


def flush(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    try:
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    except PermissionError:
        if sys.platform == "win32":
            return  # It is read-only, or a runtime or a virus scanner holds it.
        raise
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot.
            raise
    finally:
        os.close(descriptor)
