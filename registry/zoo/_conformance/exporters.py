"""What the host relies on in an exporter."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from zoo._commands.export.files import fitted_to
from zoo._conformance.checks import (
    Checks,
    Fault,
    Inapplicable,
    contents,
    only_zoo_errors,
    require,
    require_untouched,
)
from zoo._conformance.graphs import (
    UNKNOWN_OPERATOR,
    CannotRun,
    Values,
    computed,
    info_of,
    perceptron,
    read,
    require_same,
    require_valid,
    stored,
)
from zoo._graph.builder import parse_model
from zoo._graph.files import load_graph
from zoo._graph.shapes import dimension_names
from zoo._types.exporters import ExportRequest
from zoo._types.model import DimRange
from zoo._types.specs import ExporterSpec
from zoo._verify.inputs import drawn_inputs

_SIZE = 3


class ExporterChecks(Checks[ExporterSpec]):
    _kind = ExporterSpec

    def gives_the_path_that_it_wrote(self) -> None:
        """`export` gives the Path of a file or package in `request.folder`. Its stem is
        `request.name`, so that the graphs of one model can share the folder."""
        graph, folder = self._graph(), self._new_folder()
        for name in ("encoder", "decoder"):
            before = contents(folder)
            path = self._export(graph, folder, name)
            require(path.exists(), f"it gave {path}, which does not exist")
            require(path.parent == folder, f"it gave {path}, which is not in {folder}")
            require(path.name.split(".")[0] == name, f"it called the graph {name} {path.name}")
            require_untouched(before, {p: h for p, h in contents(folder).items() if p in before})

    def writes_only_in_its_folder(self) -> None:
        """The graph lies in the store, and the working directory is the user's."""
        graph, folder = self._graph(), self._new_folder()
        before = contents(self._folder)
        self._export(graph, folder)
        after = {p: h for p, h in contents(self._folder).items() if not p.is_relative_to(folder)}
        require_untouched(before, after)

    def computes_the_same(self) -> None:
        """The files compute what the graph does, after they are moved and the store is gone.
        For a format that is not ONNX, the exporter's `evaluate(path)` shows it."""
        graph, folder = self._graph(), self._new_folder()
        pins = dict.fromkeys(_dimensions(graph), _SIZE) if self._choice.spec.fixed_sizes else {}
        cases = list(drawn_inputs(info_of(graph), pins))[:3]
        expected = computed(graph, cases)
        name = self._export(graph, folder).relative_to(folder)
        shutil.rmtree(graph.parent)
        path = folder.rename(self._folder / "moved") / name
        if path.suffix == ".onnx":
            self._require_same_onnx(path, cases, expected)
        elif hasattr(self._exporter, "evaluate"):
            signature = getattr(self._exporter, "signature", lambda _: None)(path)
            session = self._exporter.evaluate(path)
            for inputs, wanted in zip(cases, expected, strict=True):
                outputs = session.run(fitted_to(inputs, signature))
                precision = getattr(session, "precision", None)
                require_same(fitted_to(wanted, signature), outputs, "in the export", precision)
        else:
            raise Inapplicable("it has no `evaluate`, so nothing can run its files")

    def explains_an_unknown_operator(self) -> None:
        """An operator that the format lacks is carried over, or is a ZooError that names it."""
        graph = stored(parse_model(UNKNOWN_OPERATOR), self._new_folder())
        with only_zoo_errors("for an unknown operator"):
            path = self._export(graph, self._new_folder())
            if path.suffix != ".onnx" and hasattr(self._exporter, "evaluate"):
                try:
                    self._exporter.evaluate(path).run(next(drawn_inputs(info_of(graph), {})))
                except Exception:
                    return
                raise Fault("it left out org.example.NoSuchOperator, and the export runs")

    @cached_property
    def _exporter(self) -> Any:
        if self._choice.spec.for_loader:
            raise Inapplicable("it writes whole models, and each export is checked in its loader")
        return self._choice.create()

    def _graph(self) -> Path:
        return stored(read(self._given) if self._given else perceptron(), self._new_folder())

    def _export(self, graph: Path, folder: Path, name: str = "model") -> Path:
        size = DimRange(_SIZE, _SIZE) if self._choice.spec.fixed_sizes else DimRange()
        dims = dict.fromkeys(_dimensions(graph), size)
        path = self._exporter.export(
            ExportRequest(graph=graph, folder=folder, name=name, dims=dims)
        )
        if not isinstance(path, Path):
            raise Fault(f"export() gave {path!r}, not a Path")
        return path

    def _require_same_onnx(
        self, path: Path, cases: list[dict[str, Any]], expected: list[Values]
    ) -> None:
        require_valid(path, "the export")
        try:
            results = computed(path, cases)
        except CannotRun as cause:
            raise Fault(f"the export does not run: {cause}") from cause
        for wanted, got in zip(expected, results, strict=True):
            require_same(wanted, got, "in the export")


def _dimensions(graph: Path) -> set[str]:
    return dimension_names(*load_graph(graph).graph.inputs)
