"""The small JSON files of a checkpoint, and the refusal that reading them may end in."""

from typing import TypeVar

import msgspec

from zoo.plugin import Decline, Snapshot, ZooError
from zoo_importers._json_files import load_json

T = TypeVar("T")


class Declined(ZooError):
    """The files may be sound, but are not for this importer. Another may take them."""

    def __init__(self, message: str, hint: str | None = None, *, recognised: bool = True) -> None:
        super().__init__(message, hint)
        self.recognised = recognised

    def as_decline(self) -> Decline:
        return Decline(reason=self.message, hint=self.hint, recognised=self.recognised)


def read_json(snapshot: Snapshot, name: str, kind: type[T]) -> T:
    try:
        return msgspec.convert(load_json(snapshot.fetch(name)), kind)
    except ValueError as error:
        raise ZooError(
            f"{name} cannot be read: {error}", "correct the file, or download or save it again"
        ) from None
