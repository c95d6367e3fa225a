"""Import a model into ONNX, prove the result right, and see where it runs."""

from zoo._api import Zoo
from zoo._benchmarking.result import Benchmark, Measurement
from zoo._errors import UsageError, VerificationError, ZooError
from zoo._model import Accuracy, GraphInfo, Model, TensorInfo, Verification
from zoo._report import CoverageReport
from zoo._results import (
    BackendInfo,
    Diff,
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
    "ExportResult",
    "GraphInfo",
    "Listing",
    "LockResult",
    "Measurement",
    "Model",
    "PluginInfo",
    "Removal",
    "RunResult",
    "Session",
    "TensorInfo",
    "TuneResult",
    "TuneTrial",
    "UsageError",
    "Verification",
    "VerificationError",
    "Zoo",
    "ZooError",
]
