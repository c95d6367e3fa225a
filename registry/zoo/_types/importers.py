"""What an importer plugin gives: ONNX graphs, and what the host needs to prove and run them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import onnx_ir as ir

    from zoo._types.model import DimRange, TensorInfo, ValueRange
    from zoo._types.sources import Snapshot
    from zoo._types.tasks import Item


@dataclass(frozen=True, kw_only=True)
class ImportRequest:
    snapshot: Snapshot
    scratch: Path
    """An empty folder that lasts as long as the import."""
    file: str | None = None
    """The file of the snapshot that the user chose, or a folder: then it is not among the
    snapshot's files, and those in it start with `file + "/"`."""
    task: str | None = None
    inputs: Sequence[TensorInfo] = ()
    """The user's `--input` declarations, for formats that record none."""
    trusted: bool = False
    """Whether a format that is a program may run: the source is local, or `--trust` was given."""
    trusted_explicitly: bool = False
    """Whether `--trust` itself was given, which a repository's own modelling code needs."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """An importer's acceptance of a snapshot."""

    files: Sequence[str]
    """Every file that `convert` reads, the main one first. They are all that it may fetch.

    The host looks for a bundle and for preprocessing files beside the main one."""
    task: str | None = None
    """The Hub's name for what the model does, as asked for or inferred."""


@dataclass(frozen=True, kw_only=True)
class NeededBase:
    """The model that a source is only a change to, as a LoRA adapter is."""

    source: str
    revision: str | None = None
    named_by: str
    """The file that says so."""


@dataclass(frozen=True, kw_only=True)
class Decline:
    """An importer's refusal of a snapshot. The next importer is asked."""

    reason: str
    hint: str | None = None
    recognised: bool = False
    """The format is this importer's, so this is the reason to show if nobody else accepts."""
    base: NeededBase | None = None
    """The host lays its files beside `named_by`, pins them, and asks again with that file."""


@dataclass(frozen=True, kw_only=True)
class Graph:
    """One ONNX graph, with the inputs that make sense for it."""

    model: ir.Model
    dims: Mapping[str, DimRange] = field(default_factory=dict)
    """The valid sizes of symbolic dimensions, by name."""
    conditions: Sequence[str] = ()
    """What several of them have to meet together, each a comparison: `queries <= keys`."""
    values: Mapping[str, ValueRange] = field(default_factory=dict)
    """The values to draw for an input when the host makes cases, by name."""
    thresholds: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By dimension, the sizes at which the source changes what it does: a window, a block, the
    start of sparse attention. Verification tries both sides of each."""
    traced_at: Mapping[str, int] = field(default_factory=dict)
    """The sizes of the run that the graph was recorded from, if it was. Such a graph may hold only
    near them, so the host compares it with `original` at other sizes. It narrows `dims` to what
    holds, and fixes a dimension that holds at no other size."""
    witnesses: Sequence[dict[str, Any]] = ()
    """Inputs at which verification has to compare it with `original` too, such as one for each
    way through the source's code."""
    route: str | None = None
    """What made the graph, where the importer has several ways. `zoo show` prints it."""


@dataclass(frozen=True, kw_only=True)
class Conversion:
    graphs: Mapping[str, Graph]
    """By role. A model of one graph calls it `model`."""
    labels: Sequence[str] = ()
    """The names of the classes, in the order of the logits."""
    assets: Mapping[str, bytes] = field(default_factory=dict)
    """Preprocessing files to store, beyond the usual ones that the host finds by itself."""
    already_onnx: bool = False
    """Nothing was converted, so the ONNX reference evaluator may vouch for the graphs."""
    has_fallback: bool = False
    """If a graph differs from the original at any size, the host asks the importer's `fallback`."""


class OriginalTask(Protocol):
    """The source's own way from an item to its answer. It shares no code with zoo's task.

    Either method raises a `ZooError` for an item that it has no word on. One whose answers depend
    on the day sets `is_dated`, and they are then not kept.
    """

    name: str

    def answer(self, item: Item, settings: Mapping[str, Any]) -> Any:
        """In the form of the task's answer. Keys that a dict leaves out are not compared."""

    def tokens(self, item: Item, settings: Mapping[str, Any]) -> Mapping[str, Sequence[int]]:
        """The ids that its model is first fed, by input and without padding. Empty for no text."""


class Importer(Protocol):
    """Turns one format into ONNX, in a worker.

    It may also have `original(request, plan, graph: str) -> Session`, which runs the source in
    its own framework with the input and output names of that graph. The session's `name`, such as
    "transformers 5.27.0", becomes the verdict's reference. Raise `Unavailable` where the framework
    is not installed. With `original_task(request, plan) -> OriginalTask` as well, the proof covers
    the answers. One whose spec names `objects` has `capture(value, example, folder) -> Path`, which
    runs in the caller's process and writes a file that `inspect` accepts.

    One that sets a conversion's `has_fallback` has `fallback(request, plan) -> Conversion`.
    """

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        """Accept or decline, fetching as little as it takes. A `ZooError` stops the import."""

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        """Build the graphs. Lazy and external tensors keep the weights out of memory."""
