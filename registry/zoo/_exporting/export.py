"""`zoo export`: rewrite a stored model, check the written files, and hand the folder over."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from zoo._catalog.notation import parse_dim_range
from zoo._contract.specs import BackendSpec, ExporterSpec, PassSpec
from zoo._errors import VerificationError, ZooError
from zoo._events import collected_notes, note, progress
from zoo._exporting.folder import deliver, workroom
from zoo._host.targets import Choice, choose
from zoo._host.worker import Worker
from zoo._model import DimRange, GraphInfo, Model, check_dim_names
from zoo._results import ExportResult
from zoo._store.integrity import intact_model
from zoo._store.record import Record
from zoo._verification.case_index import CaseInfo, keep_cases, read_index, references_of
from zoo._verification.outcome import check
from zoo._workspace import REFERENCE_BACKEND, Workspace, proving_backend

CONSERVATIVE_OPSET = 17
"""The first with LayerNormalization, and one that runtimes have had since 2022."""

_WRITING = "zoo._exporting.writing"


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    to: str = "onnx"
    dims: Mapping[str, int | str | tuple[int, int]] | None = None
    force: bool = False


def export_model(
    workspace: Workspace, record: Record, target: Path, options: ExportOptions
) -> ExportResult:
    model, exporter = intact_model(record), choose(ExporterSpec, options.to)
    dims = _ranges(options.dims or {})
    inputs = (info for graph in model.graphs for info in graph.inputs)
    check_dim_names(
        dims, {dim for info in inputs for dim in info.shape or () if isinstance(dim, str)}
    )
    with workroom(target) as room, workspace.worker() as worker:
        export = _Export(worker, model, room, exporter, dims)
        export.gather_cases(record)
        with collected_notes() as notes:
            graphs, checked_by, passes = export.write_checked()
        result = ExportResult(
            name=model.name,
            path=str(target),
            files=(),
            checked_by=checked_by,
            reference=references_of(read_index(export.cases)),
            passes=passes,
            notes=tuple(notes),
        )
        arguments = (model, graphs, export.folder, export.cases, result)
        worker.call("writing the folder", f"{_WRITING}:write_companions", *arguments)
        return structs.replace(result, files=deliver(export.folder, target, force=options.force))


def _ranges(dims: Mapping[str, int | str | tuple[int, int]]) -> dict[str, DimRange]:
    written = {k: f"{v[0]}..{v[1]}" if isinstance(v, tuple) else v for k, v in dims.items()}
    return dict(parse_dim_range(f"{dim}={size}") for dim, size in written.items())


class _Export:
    def __init__(
        self,
        worker: Worker,
        model: Model,
        room: Path,
        exporter: Choice[ExporterSpec],
        dims: Mapping[str, DimRange],
    ) -> None:
        self.worker, self.model, self.room = worker, model, room
        self.exporter, self.dims = exporter, dims
        self.cases, self.folder = room / "cases", room / "export"
        self.backend = choose(BackendSpec, proving_backend(model))

    def gather_cases(self, record: Record) -> None:
        """The stored cases of the right sizes, or else the stored graph's own results."""
        if record.cases is None:
            self.cases.mkdir()
        elif keep_cases(Path(shutil.copytree(record.cases, self.cases)), self._fits):
            return
        sizes = {dim: size.high or size.low for dim, size in self.dims.items()}
        reference = self.model.verification.reference if record.cases else None
        for backend in (self.backend, choose(BackendSpec, REFERENCE_BACKEND)):
            with suppress(ZooError):
                self.worker.call(
                    "making cases",
                    "zoo._verification.references:add_from_backend",
                    *(self.cases, self.model.graphs, sizes, backend, "backend", reference),
                )
                return

    def write_checked(self) -> tuple[tuple[GraphInfo, ...], str | None, tuple[str, ...]]:
        """The written graphs, what checked them, and the passes that they went through."""
        graphs, lowered = self._write((), CONSERVATIVE_OPSET)
        try:
            return graphs, self._check(graphs), (f"opset:version={CONSERVATIVE_OPSET}",) * lowered
        except VerificationError as error:
            if not lowered:
                raise
            note(f"the graph keeps its opset, since at {CONSERVATIVE_OPSET} {error.message}")
        graphs, _ = self._write((), None)
        return graphs, self._check(graphs), ()

    def _write(
        self, passes: Sequence[Choice[PassSpec]], newest_opset: int | None
    ) -> tuple[tuple[GraphInfo, ...], bool]:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        written: tuple[tuple[GraphInfo, ...], bool] = self.worker.call(
            f"exporting {self.model.name}",
            f"{_WRITING}:write_graphs",
            *(self.model, self.room, self.folder, self.exporter, self.dims, passes, newest_opset),
        )
        return written

    def _check(self, graphs: tuple[GraphInfo, ...]) -> str | None:
        cases = read_index(self.cases)
        if not cases:
            note("nothing here runs the model, so the export is unchecked and has no io.npz")
            return None
        progress("checking the export")
        if not all(graph.path.endswith(".onnx") for graph in graphs):
            arguments = (self.exporter, graphs, self.cases)
            name: str | None = self.worker.call("checking", f"{_WRITING}:evaluate", *arguments)
            return name
        outcome = check(self.worker, self.backend, graphs, self.cases, cases)
        if not outcome.loaded and references_of(cases) is None:
            note(f"{outcome.backend} cannot run the export: {outcome.detail}")
            return None
        if not outcome.matched:
            raise VerificationError(
                f"the export of {self.model.name} fails on {outcome.backend}: {outcome.detail}",
                f"nothing was written; `zoo verify {self.model.name}` checks the stored model",
            )
        return outcome.backend

    def _fits(self, case: CaseInfo) -> bool:
        return all(
            size.low <= case.dims.get(dim, size.low) <= (size.high or case.dims.get(dim, size.low))
            for dim, size in self.dims.items()
        )
