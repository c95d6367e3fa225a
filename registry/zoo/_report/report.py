"""A coverage report: which models and operators run on which backends."""

from os import PathLike
from typing import Literal

from msgspec import Struct

from zoo._base.documents import FORMAT
from zoo._types.results import BackendInfo, Status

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
    graph: str | None = None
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
    operators: tuple[OperatorCoverage, ...] = ()


class CoverageReport(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    backends: tuple[BackendInfo, ...]
    models: tuple[ModelCoverage, ...] = ()
    operators: tuple[OperatorCoverage, ...] = ()
    """The watch list, or ONNX's node tests."""
    suite: Literal["watch-list", "onnx-node-tests"] = "watch-list"
    """Where `operators` come from. Of node tests, `count` and `nodes` are about test cases."""
    problems: tuple[str, ...] = ()
    """Each regression, and each broken promise of an entry's `backends`. Any means exit 1."""

    @staticmethod
    def load(path: str | PathLike[str]) -> "CoverageReport":
        """Read a report that was saved as JSON."""
        from zoo._report.json_file import read_report

        return read_report(path)

    def against(self, baseline: "CoverageReport") -> "CoverageReport":
        """This report, with a problem for all that was `ok` in the baseline and no longer is."""
        from zoo._report.baseline import with_regressions

        return with_regressions(self, baseline)

    def merge(self, *others: "CoverageReport") -> "CoverageReport":
        """One report of these. Each version and device of a backend keeps its own column."""
        from zoo._report.merge import merge_reports

        return merge_reports([self, *others])

    def to_json(self) -> str:
        """What `load` reads."""
        from zoo._report.json_file import report_json

        return report_json(self)

    def to_markdown(self, *, passing: bool = False) -> str:
        """For a pull request. `passing` also lists the operators whose node tests all pass."""
        from zoo._report.markdown import report_markdown

        return report_markdown(self, passing=passing)

    def to_html(self, *, passing: bool = False) -> str:
        """One self-contained page. With `passing`, node tests open without a status filter."""
        from zoo._report.page import report_page

        return report_page(self, passing=passing)

    def _repr_html_(self) -> str:
        from zoo._report.page import framed

        return framed(self.to_html())
