"""All that a plugin imports: the hook marker, the specs, and the types that targets exchange."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from zoo._base.cpus import thread_limit
from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import note, progress, warn
from zoo._base.expansion import check_expansion, check_zip_expansion, check_zip_methods
from zoo._graph.calibration import calibration_inputs
from zoo._plugins.tokenizer_classes import tokenizer_class_of
from zoo._runtime.cuts import report_cut
from zoo._types import kv_cache
from zoo._types.backends import Backend, Session
from zoo._types.exporters import Exporter, ExportRequest, FolderExporter, FolderRequest, Layout
from zoo._types.hooks import ZOO_API, hookimpl
from zoo._types.importers import (
    Conversion,
    Decline,
    Graph,
    Importer,
    ImportRequest,
    NeededBase,
    OriginalTask,
    Plan,
)
from zoo._types.measures import Figure, Findings, Measure
from zoo._types.model import DimRange, GraphInfo, Model, TensorInfo, ValueRange, described
from zoo._types.sources import FileInfo, Location, Snapshot, Source
from zoo._types.specs import BackendSpec, ExporterSpec, ImporterSpec, PassSpec, SourceSpec, TaskSpec
from zoo._types.stamp import Stamp
from zoo._types.tasks import Batch, Example, Item, OnText, Run, Samples, Task, TaskContext

if TYPE_CHECKING:
    import onnx
    import onnx_ir

__all__ = [
    "ZOO_API",
    "Backend",
    "BackendSpec",
    "Batch",
    "Conversion",
    "Decline",
    "DimRange",
    "Example",
    "ExportRequest",
    "Exporter",
    "ExporterSpec",
    "Figure",
    "FileInfo",
    "Findings",
    "FolderExporter",
    "FolderRequest",
    "Graph",
    "GraphInfo",
    "ImportRequest",
    "Importer",
    "ImporterSpec",
    "Item",
    "Layout",
    "Location",
    "Measure",
    "Model",
    "NeededBase",
    "OnText",
    "OriginalTask",
    "PassSpec",
    "Plan",
    "Run",
    "Samples",
    "Session",
    "Snapshot",
    "Source",
    "SourceSpec",
    "Stamp",
    "Task",
    "TaskContext",
    "TaskSpec",
    "TensorInfo",
    "Unavailable",
    "UsageError",
    "ValueRange",
    "ZooError",
    "calibration_inputs",
    "check_expansion",
    "check_zip_expansion",
    "check_zip_methods",
    "described",
    "hookimpl",
    "kv_cache",
    "load_graph",
    "note",
    "progress",
    "report_cut",
    "thread_limit",
    "tokenizer_class_of",
    "warn",
]


def load_graph(source: Path | onnx.ModelProto) -> onnx_ir.Model:
    """Like `onnx_ir.load`, and it also holds map types. External weights stay on disk."""
    from zoo._graph import files  # It imports onnx, which a plugin's module must not wait for.

    return files.load_graph(source)
