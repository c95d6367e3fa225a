"""Import a model into ONNX, prove the result right, and see where it runs."""

from zoo._api import Zoo
from zoo._benchmarking.result import Benchmark, Measurement
from zoo._errors import Unavailable, UsageError, VerificationError, ZooError
from zoo._model import Accuracy, DimRange, GraphInfo, Model, TensorInfo, ValueRange, Verification
from zoo._report import (
    CoverageReport,
    ModelCoverage,
    ModelResult,
    OperatorCoverage,
    OperatorResult,
    OperatorTypes,
)
from zoo._results import (
    BackendInfo,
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
from zoo._running.session import Session

__all__ = [
    "Accuracy",
    "BackendInfo",
    "Benchmark",
    "CoverageReport",
    "Diff",
    "DiffNode",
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
