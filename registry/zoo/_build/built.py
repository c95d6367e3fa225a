"""A model's folder before it has a verdict and a name in the store."""

from dataclasses import dataclass
from zoo._types.model import GraphInfo
from zoo._store.record import Record
from zoo._store.record import StoredFile





@dataclass(frozen=True, kw_only=True)
class Built:
    graphs: tuple[GraphInfo, ...]
    base: tuple[GraphInfo, ...]
    """The graphs before the user's pins and passes, where those were kept for the check."""
    contents: dict[str, StoredFile]
    labels: tuple[str, ...]
    already_onnx: bool
    repairs: tuple[str, ...]
    notes: tuple[str, ...]


def as_built(record: Record) -> Built:
    model = record.model
    return Built(
        graphs=model.graphs,
        base=model.graphs,
        contents=record.contents,
        labels=model.labels,
        already_onnx=record.already_onnx,
        repairs=model.repairs,
        notes=model.notes,
    )
