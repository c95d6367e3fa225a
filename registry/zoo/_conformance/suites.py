"""The pytest side: each check is one test, and runs in a worker."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import onnx
import onnx_ir as ir
import pytest

from zoo._base.errors import ZooError
from zoo._conformance.backends import BackendChecks
from zoo._conformance.checks import Checks, Outcome, Sample, perform
from zoo._conformance.exporters import ExporterChecks
from zoo._conformance.importers import ImporterChecks
from zoo._conformance.passes import PassChecks
from zoo._conformance.sources import SourceChecks
from zoo._conformance.tasks import TaskChecks
from zoo._types.model import Model
from zoo._worker.worker import StandingWorker

# One serves every test, until a fixture changes what a process starts with.
_WORKER = StandingWorker(ignored=("PYTEST_CURRENT_TEST", "ZOO_HOME"))


class _Suite:
    name: str
    """The registered name, with options as a user writes them: `acme:threads=2`."""
    timeout: float = 120
    """The seconds after which a check counts as hung."""
    known_faults: Mapping[str, str] = {}
    """The checks that are expected to fail, each with the reason."""

    _checks: ClassVar[type[Checks[Any]]]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        names = self._checks.names()
        if unknown := sorted(self.known_faults.keys() - set(names)):
            pytest.fail(f"{unknown[0]} is no check; choose from {', '.join(names)}", pytrace=False)
        if metafunc.function.__name__ == "test_it":
            faults = self.known_faults.items()
            marks = {name: pytest.mark.xfail(reason=why, strict=True) for name, why in faults}
            metafunc.parametrize("check", [pytest.param(n, marks=marks.get(n, ())) for n in names])

    def test_it(self, check: str, sample: Any, tmp_path: Path) -> None:
        if not hasattr(self, "name"):
            pytest.fail(f'give {type(self).__name__} a line: name = "…"', pytrace=False)
        folder = tmp_path / "zoo-check"
        folder.mkdir()
        try:
            outcome: Outcome = _WORKER.call(
                self.timeout,
                perform,
                self._checks,
                check,
                self.name,
                _portable(sample, folder),
                folder,
            )
        except ZooError as error:
            outcome = Outcome("failed", error.message)
        if outcome.status == "skipped":
            pytest.skip(f"{self.name}, {check}: {outcome.detail}")
        if outcome.status == "failed":
            rule = inspect.getdoc(getattr(self._checks, check))
            pytest.fail(f"{self.name}: {outcome.detail}\n\nThe rule: {rule}", pytrace=False)

    def __init_subclass__(cls) -> None:
        # A plain value is shorter to write than the fixture that it stands for.
        value = vars(cls).get("sample")
        if isinstance(value, str | os.PathLike | onnx.ModelProto | ir.Model | Model):
            cls.sample = pytest.fixture(name="sample")(lambda self: value)

    @pytest.fixture(name="sample")
    def _no_sample(self) -> None:
        return None

    sample: Any
    """What to try the plugin on: a value, or a pytest fixture in the class that gives one."""


class SourceSuite(_Suite):
    """`sample` is the text of a source that the plugin serves."""

    _checks = SourceChecks


class ImporterSuite(_Suite):
    """`sample` is the path of a small model in the plugin's format: a file or a folder."""

    _checks = ImporterChecks


class PassSuite(_Suite):
    """`sample` is a graph that the pass changes: a model, its path, or ONNX's text syntax."""

    _checks = PassChecks


class BackendSuite(_Suite):
    """It needs no sample. A backend may refuse any graph but a lone Relu."""

    _checks = BackendChecks


class ExporterSuite(_Suite):
    """`sample`, if there is one, is a graph to export in place of a small perceptron."""

    _checks = ExporterChecks


class TaskSuite(_Suite):
    """`sample` is a small model for the task: its path, or the `Model` that an import gave."""

    _checks = TaskChecks


def _portable(sample: Any, folder: Path) -> Sample:
    if isinstance(sample, Model):
        return sample
    if isinstance(sample, onnx.ModelProto | ir.Model):
        proto = ir.to_proto(sample) if isinstance(sample, ir.Model) else sample
        onnx.save(proto, path := folder / "sample.onnx")
        return path
    if isinstance(sample, os.PathLike) or (isinstance(sample, str) and os.path.lexists(sample)):
        return Path(sample).absolute()
    return None if sample is None else str(sample)
