"""All that a plugin imports: the hook marker, the specs, and the types that targets exchange."""

from zoo._base.cpus import thread_limit
from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import note, progress
from zoo._graph.load import load_graph
from zoo._types.backends import Backend, Session
from zoo._types.exporters import Exporter, ExportRequest
from zoo._types.hooks import ZOO_API, hookimpl
from zoo._types.importers import Conversion, Decline, Graph, Importer, ImportRequest, Plan
from zoo._types.model import DimRange, TensorInfo, ValueRange
from zoo._types.sources import FileInfo, Location, Snapshot, Source
from zoo._types.specs import BackendSpec, ExporterSpec, ImporterSpec, PassSpec, SourceSpec

__all__ = [
    "ZOO_API",
    "Backend",
    "BackendSpec",
    "Conversion",
    "Decline",
    "DimRange",
    "ExportRequest",
    "Exporter",
    "ExporterSpec",
    "FileInfo",
    "Graph",
    "ImportRequest",
    "Importer",
    "ImporterSpec",
    "Location",
    "PassSpec",
    "Plan",
    "Session",
    "Snapshot",
    "Source",
    "SourceSpec",
    "TensorInfo",
    "Unavailable",
    "UsageError",
    "ValueRange",
    "ZooError",
    "hookimpl",
    "load_graph",
    "note",
    "progress",
    "thread_limit",
]
