"""All that a plugin imports: the hook marker, the specs, and the types that targets exchange."""

from zoo._contract.backends import Backend, Session
from zoo._contract.exporters import Exporter, ExportRequest
from zoo._contract.graphs import load_graph
from zoo._contract.hooks import ZOO_API, hookimpl
from zoo._contract.importers import Conversion, Decline, Graph, Importer, ImportRequest, Plan
from zoo._contract.sources import FileInfo, Location, Snapshot, Source
from zoo._contract.specs import BackendSpec, ExporterSpec, ImporterSpec, PassSpec, SourceSpec
from zoo._cpus import thread_limit
from zoo._errors import Unavailable, UsageError, ZooError
from zoo._events import note, progress
from zoo._model import DimRange, TensorInfo, ValueRange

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
