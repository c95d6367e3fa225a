"""What passes between a caller and a cluster's worker, whose systems may differ."""

import io
import pickle
from pathlib import Path, PurePath
from typing import Any


def packed(message: object) -> bytes:
    """A pickle whose paths arrive as the reader's own kind. It could not make the other."""
    _Packer(buffer := io.BytesIO()).dump(message)
    return buffer.getvalue()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (_own_path, (value.as_posix(),)) if isinstance(value, PurePath) else NotImplemented


def _own_path(text: str) -> Path:
    """Both systems read forward slashes, so a path that comes back means what it meant."""
    return Path(text)
