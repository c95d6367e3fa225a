"""Import a model into ONNX, prove the result right, and see where it runs."""

from zoo._api import Zoo
from zoo._base.errors import Unavailable, UsageError, VerificationError, ZooError
from zoo._report.comparison import CompareResult
from zoo._report.report import (
    CoverageReport,
    ModelCoverage,
    ModelResult,
    OperatorCoverage,
    OperatorResult,
    OperatorTypes,
)
from zoo._runtime.session import Session
from zoo._types.benchmark import Benchmark, Measurement
from zoo._types.model import (
    Accuracy,
    DifferingItem,
    DimRange,
    GraphInfo,
    Model,
    TensorInfo,
    ValueRange,
    Verification,
)
from zoo._types.results import (
    BackendInfo,
    BatchResult,
    Diff,
    DiffNode,
    ExportResult,
    Listing,
    LockResult,
    PluginInfo,
    Removal,
    RunResult,
    TuneResult,
    TuneTrial,
)

__all__ = [
    "Accuracy",
    "BackendInfo",
    "BatchResult",
    "Benchmark",
    "CompareResult",
    "CoverageReport",
    "Diff",
    "DiffNode",
    "DifferingItem",
    "DimRange",
    "ExportResult",
    "GraphInfo",
    "Listing",
    "LockResult",
    "Measurement",
    "Model",
    "ModelCoverage",
    "ModelResult",
    "OperatorCoverage",
    "OperatorResult",
    "OperatorTypes",
    "PluginInfo",
    "Removal",
    "RunResult",
    "Session",
    "TensorInfo",
    "TuneResult",
    "TuneTrial",
    "Unavailable",
    "UsageError",
    "ValueRange",
    "Verification",
    "VerificationError",
    "Zoo",
    "ZooError",
]
