"""What an exporter plugin gives: a stored model's graphs as files in another format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from zoo._types.model import DimRange, Model
from zoo._types.tasks import Item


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


@dataclass(frozen=True, kw_only=True)
class FolderRequest:
    models: Mapping[str, Model]
    """By precision: `float32`, `float16`, `int8` or `int4`. The first is the one that the user
    named, and the others are its stored variants."""
    folder: Path
    """Where to write. It has the preprocessing files, which may be changed or removed."""

    @property
    def model(self) -> Model:
        return next(iter(self.models.values()))


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a `FolderExporter` wrote."""

    graphs: Mapping[str, Mapping[str, Path]]
    """By precision and then by graph, the ONNX files. A variant may be left out. zoo's own task
    has to be able to run them, since that is how the folder imports again."""
    library: str
    """The loader, as a model card's `library_name` has it."""
    snippet: str
    """A program that opens the folder and prints an answer. It runs inside the folder."""
    language: str
    """The snippet's, as Markdown names it."""
    setup: str
    """The command that installs what the snippet needs."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of the task under which zoo answers as the loader does, such as `num_beams=1`."""


class FolderExporter(Protocol):
    """Writes a whole model for one loader. Its spec says `for_loader=True`."""

    def write(self, request: FolderRequest) -> Layout:
        """A model that the loader cannot take is a `ZooError` that says why."""

    def loader(self) -> str:
        """Its name and version. Raises `Unavailable`, with the command that installs it."""

    def answers(
        self,
        request: FolderRequest,
        precision: str,
        items: Sequence[Item],
        settings: Mapping[str, Any],
    ) -> Sequence[Any]:
        """What the real loader answers from the folder, each in the form of the task's answer.

        A dict may lack keys that the loader does not give. None stands for an item of a kind
        that the loader does not take.
        """
