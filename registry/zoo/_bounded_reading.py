"""Reading a file that may be far too large, or never end."""

import os
from pathlib import Path

from zoo._errors import ZooError

_CHUNK = 1 << 20


def read_at_most(path: Path, megabytes: int, what: str, hint: str) -> bytes:
    """Raises `OSError` as `open` does. `what` names the kind of file, as in "a zoo.lock"."""
    limit = megabytes << 20
    chunks: list[bytes] = []
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        read = 0  # A pipe tells no size.
        while max(size, read) <= limit:
            if not (chunk := file.read(max(size - read, _CHUNK))):
                return b"".join(chunks)
            chunks.append(chunk)
            read += len(chunk)
    raise ZooError(f"{path} is larger than the {megabytes} MB that {what} may be", hint)
