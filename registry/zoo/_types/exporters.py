"""What an exporter plugin gives: a stored model's graphs as files in another format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from zoo._types.model import DimRange


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    graph: Path
    """The ONNX file to export. Its weights may be external data beside it."""
    folder: Path
    """Where to write. The host adds io.npz, the preprocessing files and a README."""
    name: str = "model"
    """The graph's role, which is the stem of the file to write."""
    dims: Mapping[str, DimRange] = field(default_factory=dict)
    """The sizes that the dimensions which are still symbolic have to cover.

    With `fixed_sizes`, one that has no name is called `INPUT_dimAXIS`.
    """
    task: str | None = None
    labels: Sequence[str] = ()
    conditions: Sequence[str] = ()
    """What the sizes have to meet together, such as `queries <= keys`."""


class Exporter(Protocol):
    def export(self, request: ExportRequest) -> Path:
        """Write one graph, and give the file or package that holds it.

        The host runs an `.onnx` file on a backend before it hands the folder over. For another
        format it calls the exporter's `evaluate(path) -> Session`, if there is one, and names
        that session's `name` as what checked the export. The session's `precision`, if it has one
        (float16, int8), widens the tolerance. Where the file's inputs and outputs are not the
        graph's, `signature(path) -> Mapping[str, TensorInfo]` gives those that it has, by the
        graph's names for them, and the session takes and gives the file's own.
        """
