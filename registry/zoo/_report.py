"""A coverage report: which models and operators run on which backends."""

from typing import Literal

from msgspec import Struct

from zoo._documents import FORMAT
from zoo._results import BackendInfo, Status

BLOCKING: tuple[Status, ...] = ("crashed", "timeout", "unsupported", "mismatch", "fallback")
"""The statuses that are a backend's fault, the gravest first."""


class OperatorResult(Struct, frozen=True):
    status: Status
    detail: str | None = None
    nodes: tuple[str, ...] = ()
    """The nodes that the status is about, where it is not `ok`."""


class OperatorTypes(Struct, frozen=True):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class OperatorCoverage(Struct, frozen=True, kw_only=True):
    graph: str | None
    domain: str
    op_type: str
    opset: int
    dtypes: OperatorTypes
    count: int
    results: dict[str, OperatorResult] = {}
    """By the backend's id."""

    @property
    def title(self) -> str:
        return self.op_type if self.domain == "ai.onnx" else f"{self.domain}.{self.op_type}"


class ModelResult(Struct, frozen=True):
    status: Status
    detail: str | None = None
    fix: str | None = None
    """A command that was tried, and made the model `ok` on this backend."""


class ModelCoverage(Struct, frozen=True, kw_only=True):
    name: str
    digest: str
    reference: str | None = None
    """What the backends were compared with."""
    results: dict[str, ModelResult]
    """By the backend's id."""
    operators: tuple[OperatorCoverage, ...]


class CoverageReport(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    backends: tuple[BackendInfo, ...]
    models: tuple[ModelCoverage, ...] = ()
    operators: tuple[OperatorCoverage, ...] = ()
    """The watch list, or ONNX's node tests."""
    suite: Literal["watch-list", "onnx-node-tests"] = "watch-list"
    """Where `operators` come from. Of node tests, `count` and `nodes` are about test cases."""
    problems: tuple[str, ...] = ()
    """Each broken promise of an entry's `backends`. Any makes the command exit with 1."""
