"""What an exported file says about itself in its metadata, so that it imports again."""

from collections.abc import Mapping, MutableMapping
from typing import Self

import msgspec

from zoo._base.errors import ZooError
from zoo._types.model import DimRange

_TASK, _LABELS, _DIMS = "zoo.task", "zoo.labels", "zoo.dims"


class Stamp(msgspec.Struct, frozen=True):
    """An exporter writes it into any mapping of texts that its format keeps."""

    task: str | None = None
    labels: tuple[str, ...] = ()
    dims: dict[str, DimRange] = {}

    @classmethod
    def read(cls, metadata: Mapping[str, str], file: str) -> Self:
        """An empty one, for a file that zoo did not write."""
        try:
            labels = msgspec.json.decode(metadata.get(_LABELS, "[]"), type=tuple[str, ...])
            dims = msgspec.json.decode(metadata.get(_DIMS, "{}"), type=dict[str, DimRange])
        except (msgspec.DecodeError, RecursionError) as error:
            raise ZooError(
                f"{file} has a damaged {_LABELS} or {_DIMS} in its metadata: {error}",
                "export the model again, or remove that entry from its metadata_props",
            ) from error
        return cls(metadata.get(_TASK) or None, labels, dims)

    def write(self, metadata: MutableMapping[str, str]) -> None:
        for key in (_TASK, _LABELS, _DIMS):
            metadata.pop(key, None)
        if self.task:
            metadata[_TASK] = self.task
        if self.labels:
            metadata[_LABELS] = msgspec.json.encode(self.labels).decode()
        if self.dims:
            metadata[_DIMS] = msgspec.json.encode(self.dims).decode()
