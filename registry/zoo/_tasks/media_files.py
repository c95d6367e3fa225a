"""Opens the file that a picture or sound comes in."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from zoo._base.errors import UsageError, ZooError

_LONGEST_STREAM = 2**31


@contextmanager
def opened(source: Any, what: str) -> Iterator[tuple[IO[bytes], str]]:
    """A path, bytes or an open file as a file that can seek, and its name for messages."""
    if isinstance(source, str | os.PathLike):
        with _open_path(os.fsdecode(source), what) as file:
            yield _checked(file if file.seekable() else _buffered(file, what), os.fsdecode(source))
    else:
        file = _buffered(source, what) if isinstance(source, io.IOBase) else io.BytesIO(source)
        yield _checked(file, f"the {what}")


def _open_path(path: str, what: str) -> IO[bytes]:
    if path.startswith(("http://", "https://", "data:")):
        raise UsageError(f"the {what} is a URL, and zoo reads files", "save it, and give its path")
    try:
        return Path(path).expanduser().open("rb")
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ZooError(f"{path[:200]}: {reason}", f"give the path of a {what} file") from error


def _buffered(stream: Any, what: str) -> IO[bytes]:
    if isinstance(stream, io.TextIOBase) or stream.closed or not stream.readable():
        raise UsageError(f"the {what}'s file is not open for reading bytes", 'open it with "rb"')
    buffer = io.BytesIO()
    while block := stream.read(2**20):
        buffer.write(block)
        if buffer.tell() > _LONGEST_STREAM:
            raise ZooError(f"the {what} is a stream of more than 2 GiB", "give it as a file")
    buffer.seek(0)
    return buffer


def _checked(file: IO[bytes], name: str) -> tuple[IO[bytes], str]:
    start = file.read(64)
    file.seek(0)
    if not start:
        raise ZooError(f"{name} is empty", "copy or download it again")
    if start.startswith(b"version https://git-lfs"):
        raise ZooError(f"{name} is a Git LFS pointer", "run `git lfs pull` in that repository")
    return file, name
