"""The small JSON files of a checkpoint, and the refusal that reading them may end in."""

import json
from typing import Any, TypeVar

import msgspec

from zoo.plugin import Snapshot, ZooError

T = TypeVar("T")

_MAX_BYTES = 64 << 20


class Declined(ZooError):
    """The files may be sound, but are not for this importer. Another may take them."""

    def __init__(self, message: str, hint: str | None = None, *, recognised: bool = True) -> None:
        super().__init__(message, hint)
        self.recognised = recognised


def read_json(snapshot: Snapshot, name: str, kind: type[T]) -> T:
    if name in snapshot.files and snapshot.files[name].size > _MAX_BYTES:
        raise ZooError(
            f"{name} is larger than the limit of {_MAX_BYTES >> 20} MB",
            "check that it is the right file",
        )
    try:
        # Python's own parser, since transformers writes NaN and Infinity.
        document: Any = json.loads(snapshot.fetch(name).read_bytes())
        return msgspec.convert(document, kind)
    except (ValueError, RecursionError) as error:
        raise ZooError(
            f"{name} cannot be read: {error}", "correct the file, or download or save it again"
        ) from None
