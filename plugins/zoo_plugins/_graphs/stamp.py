"""What an exported file says about itself in its `metadata_props`, so that it imports again."""

from collections.abc import Mapping, MutableMapping

import msgspec

from zoo.plugin import DimRange, ZooError

_TASK, _LABELS, _DIMS = "zoo.task", "zoo.labels", "zoo.dims"


class Stamp(msgspec.Struct, frozen=True):
    task: str | None = None
    labels: tuple[str, ...] = ()
    dims: dict[str, DimRange] = {}


def write_stamp(stamp: Stamp, metadata: MutableMapping[str, str]) -> None:
    for key in (_TASK, _LABELS, _DIMS):
        metadata.pop(key, None)
    if stamp.task:
        metadata[_TASK] = stamp.task
    if stamp.labels:
        metadata[_LABELS] = msgspec.json.encode(stamp.labels).decode()
    if stamp.dims:
        metadata[_DIMS] = msgspec.json.encode(stamp.dims).decode()


def read_stamp(metadata: Mapping[str, str], file: str) -> Stamp:
    try:
        labels = msgspec.json.decode(metadata.get(_LABELS, "[]"), type=tuple[str, ...])
        dims = msgspec.json.decode(metadata.get(_DIMS, "{}"), type=dict[str, DimRange])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ZooError(
            f"{file} has a damaged {_LABELS} or {_DIMS} in its metadata: {error}",
            "export the model again, or remove that entry from its metadata_props",
        ) from error
    return Stamp(metadata.get(_TASK) or None, labels, dims)
