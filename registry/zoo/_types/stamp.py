"""What an exported file says about itself in its metadata, so that it imports again."""

from collections.abc import Mapping, MutableMapping
from typing import Self

import msgspec

from zoo._base.errors import ZooError
from zoo._types.model import DimRange

_TASK, _LABELS, _DIMS = "zoo.task", "zoo.labels", "zoo.dims"
_CONDITIONS = "zoo.conditions"


class Stamp(msgspec.Struct, frozen=True):
    """An exporter writes it into any mapping of texts that its format keeps."""

    task: str | None = None
    labels: tuple[str, ...] = ()
    dims: dict[str, DimRange] = {}
    conditions: tuple[str, ...] = ()

    @classmethod
    def read(cls, metadata: Mapping[str, str], file: str) -> Self:
        """An empty one, for a file that zoo did not write."""
        try:
            labels = msgspec.json.decode(metadata.get(_LABELS, "[]"), type=tuple[str, ...])
            dims = msgspec.json.decode(metadata.get(_DIMS, "{}"), type=dict[str, DimRange])
            conditions = msgspec.json.decode(metadata.get(_CONDITIONS, "[]"), type=tuple[str, ...])
        except (msgspec.DecodeError, RecursionError) as error:
            raise ZooError(
                f"{file} has a damaged {_LABELS}, {_DIMS} or {_CONDITIONS} in its metadata: "
                f"{error}",
                "export the model again, or remove that entry from its metadata_props",
            ) from error
        return cls(metadata.get(_TASK) or None, labels, dims, conditions)

    def write(self, metadata: MutableMapping[str, str]) -> None:
        for key in (_TASK, _LABELS, _DIMS, _CONDITIONS):
            metadata.pop(key, None)
        if self.task:
            metadata[_TASK] = self.task
        if self.labels:
            metadata[_LABELS] = msgspec.json.encode(self.labels).decode()
        if self.dims:
            metadata[_DIMS] = msgspec.json.encode(self.dims).decode()
        if self.conditions:
            metadata[_CONDITIONS] = msgspec.json.encode(self.conditions).decode()
