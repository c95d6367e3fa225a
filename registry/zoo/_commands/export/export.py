"""`zoo export`: rewrite a stored model, check the written files, and hand the folder over."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import UnusableData, UsageError, VerificationError, ZooError
from zoo._base.events import collected_notes, note, progress
from zoo._base.outputs import deliver, workroom
from zoo._base.scratch import copy_folder
from zoo._build.build import build
from zoo._build.flags import job_for
from zoo._build.job import Policy
from zoo._catalog.notation import parse_dim_range
from zoo._commands.export.files import (
    as_written,
    drop_outputs,
    evaluate,
    own_results,
    write_companions,
    write_graphs,
)
from zoo._commands.export.sizes import bounded_dims, with_named_dims
from zoo._commands.export.target import Asked, fix_for
from zoo._plugins.choice import Choice, choose
from zoo._probes.fixes import Fix
from zoo._probes.subject import means_a_file
from zoo._store.cases import (
    CaseInfo,
    export_answers,
    keep_cases,
    read_index,
    references_of,
    write_index,
)
from zoo._store.integrity import intact_model
from zoo._store.names import current_model
from zoo._store.record import Record
from zoo._store.source_files import source_files
from zoo._store.store import Store
from zoo._store.workspace import Workspace
from zoo._types.model import (
    REFERENCE_BACKEND,
    DimRange,
    GraphInfo,
    check_dim_names,
    proving_backend,
    shown_accuracy,
)
from zoo._types.results import ExportResult
from zoo._types.specs import BackendSpec, ExporterSpec, PassSpec
from zoo._verify.case_sets import Wanted, cases_with_data, data_of, make_cases
from zoo._verify.check import check
from zoo._worker.worker import Worker

CONSERVATIVE_OPSET = 17
"""The first with LayerNormalization, and one that runtimes have had since 2022."""


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    to: str = "onnx"
    backend: str | None = None
    opset: int | None = None
    dims: Mapping[str, int | str | tuple[int, int]] | None = None
    force: bool = False
    verify: bool = True
    include_data: bool = False


def export_model(
    workspace: Workspace, reference: str, target: Path, options: ExportOptions
) -> ExportResult:
    exporter = choose(ExporterSpec, options.to)
    _check_options(exporter.spec, options)
    with workroom(target) as room, workspace.worker() as worker:
        record = _stored_or_file(workspace, reference, room)
        if exporter.spec.for_loader:
            folder, result = _for_loader(workspace, worker, record, exporter, room, options)
        else:
            folder, result = _as_graphs(workspace, worker, record, exporter, room, options)
        inputs = [path for path in source_files(record) if path.is_file()]
        files = deliver(folder, target, "export", force=options.force, inputs=inputs)
        return structs.replace(result, path=str(target), files=files)


def _check_options(spec: ExporterSpec, options: ExportOptions) -> None:
    _ranges(options.dims or {})
    given = {
        "--for": options.backend,
        "--opset": options.opset,
        "--dim": options.dims,
        "--include-data": options.include_data,
    }
    if spec.for_loader and (flag := next((flag for flag in given if given[flag]), None)):
        raise UsageError(
            f"{flag} does not go with --to {spec.name}, whose loader decides that", "leave it out"
        )
    if options.backend and (spec.fixed_sizes or not options.verify):
        other = f"--to {spec.name}" if options.verify else "--no-verify"
        raise UsageError(f"--for runs an ONNX file, and does not go with {other}", "leave one out")


def _for_loader(
    workspace: Workspace,
    worker: Worker,
    record: Record,
    exporter: Choice[ExporterSpec],
    room: Path,
    options: ExportOptions,
) -> tuple[Path, ExportResult]:
    from zoo._commands.export.loader import export_for_loader

    data, model = workspace.data if options.verify else None, record.model
    with collected_notes() as told:
        made = export_for_loader(workspace, worker, record, exporter, room, data, options.verify)
    made.write_card(tuple(told))
    is_proven = model.verification.status != "unverified"
    return made.request.folder, ExportResult(
        name=model.name,
        path="",
        files=(),
        checked_by=made.checked_by,
        reference=model.verification.reference if is_proven else None,
        notes=(*told, *made.asides),
    )


def _as_graphs(
    workspace: Workspace,
    worker: Worker,
    record: Record,
    exporter: Choice[ExporterSpec],
    room: Path,
    options: ExportOptions,
) -> tuple[Path, ExportResult]:
    dims = _ranges(options.dims or {})
    backend = choose(BackendSpec, options.backend) if options.backend else None
    passes = [f"opset:version={options.opset}"] if options.opset else []
    model = intact_model(record)
    if exporter.spec.fixed_sizes:
        model = with_named_dims(model)
    shapes = (info.shape or () for graph in model.graphs for info in graph.inputs)
    check_dim_names(dims, {dim for shape in shapes for dim in shape if isinstance(dim, str)})
    with collected_notes() as notes:
        data = data_of(workspace, record) if options.verify else None
        if exporter.spec.fixed_sizes:
            stored = Path(record.cases) if record.cases else None
            real = cases_with_data(worker, model, stored, data, room / "real-cases")
            dims = bounded_dims(model, dims, read_index(real) if real else [])
        record = structs.replace(record, model=model)
        export = _Export(worker, record, room, exporter, dims, backend, options.verify, data)
        if backend is not None:
            fix = fix_for(workspace, worker, record, backend, export.asked(passes), room)
            passes += fix.passes
            export.pin(fix.dims)
        graphs, checked_by, passes = export.write_checked(passes)
        proof = references_of(read_index(export.cases))
        if not options.include_data:
            export.leave_out_the_users_rows(graphs)
        export.expect_its_own_results(graphs)
        export.leave_out_what_proves_nothing()
        written = tuple(
            worker.call("reading the export", as_written, exporter, graph) for graph in graphs
        )
    result = ExportResult(
        name=model.name,
        path="",
        files=(),
        checked_by=checked_by,
        reference=proof,
        passes=tuple(passes),
        notes=tuple(notes),
    )
    arguments = (model, graphs, written, export.folder, export.cases, result)
    worker.call("writing the folder", write_companions, *arguments)
    is_exact = options.verify and all(graph.path.endswith(".onnx") for graph in graphs)
    export_answers(record.cases if is_exact else None, model, export.folder)
    return export.folder, result


def _stored_or_file(workspace: Workspace, reference: str, room: Path) -> Record:
    """An ONNX file goes through a store of its own, which the export takes away with it."""
    if not means_a_file(workspace, reference):
        return current_model(workspace, reference)
    passing = replace(workspace, store=Store(room / "store"), data=None)
    job = job_for(passing, str(Path(reference).expanduser().absolute()), {"importer": "onnx"})
    try:
        return build(passing, job, Policy())
    except ZooError as error:
        error.hint = error.hint or "only ONNX is exported as it is: `zoo import` any other first"
        raise


def _ranges(dims: Mapping[str, int | str | tuple[int, int]]) -> dict[str, DimRange]:
    written = {k: f"{v[0]}..{v[1]}" if isinstance(v, tuple) else v for k, v in dims.items()}
    return dict(parse_dim_range(f"{dim}={size}") for dim, size in written.items())


class _Export:
    """The folder that is being written, and the cases that it is checked on."""

    def __init__(
        self,
        worker: Worker,
        record: Record,
        room: Path,
        exporter: Choice[ExporterSpec],
        dims: Mapping[str, DimRange],
        backend: Choice[BackendSpec] | None,
        verify: bool,
        data: Path | None,
    ) -> None:
        self.worker, self.record, self.model, self.room = worker, record, record.model, room
        self.exporter, self.dims, self.verify = exporter, dict(dims), verify
        self.cases, self.folder = room / "cases", room / "export"
        self.data = data
        self.demanded = backend is not None
        self.backend = backend or choose(BackendSpec, proving_backend(self.model))
        if not exporter.spec.fixed_sizes:
            self._gather_cases()

    def asked(self, passes: Sequence[str]) -> Asked:
        pins = {dim: size.low for dim, size in self.dims.items() if size.low == size.high}
        return Asked(Fix(tuple(passes), pins), self.cases)

    def pin(self, sizes: Mapping[str, int]) -> None:
        if sizes:
            pins = ", ".join(f"{dim}={size}" for dim, size in sizes.items())
            note(f"it runs on {self.backend} only with fixed sizes: {pins}; --dim chooses others")
            self.dims |= {dim: DimRange(size, size) for dim, size in sizes.items()}
            self._gather_cases()

    def write_checked(
        self, passes: list[str]
    ) -> tuple[tuple[GraphInfo, ...], str | None, list[str]]:
        """The written graphs, what checked them, and the passes that they went through."""
        if not passes and not self.demanded:
            graphs, lowered = self._write(passes, CONSERVATIVE_OPSET)
            try:
                return (
                    graphs,
                    self._check(graphs),
                    [f"opset:version={CONSERVATIVE_OPSET}"] * lowered,
                )
            except VerificationError as error:
                if not lowered:
                    raise
                note(f"the graph keeps its opset, since at {CONSERVATIVE_OPSET} {error.message}")
        graphs, _ = self._write(passes, None)
        return graphs, self._check(graphs), passes

    def leave_out_the_users_rows(self, graphs: tuple[GraphInfo, ...]) -> None:
        """They have checked the export. What ships with it is made up."""
        cases = read_index(self.cases)
        if not any(case.is_the_users for case in cases):
            return
        others = keep_cases(self.cases, lambda case: not case.is_the_users)
        if {case.graph for case in others} != {case.graph for case in cases}:
            keep_cases(self.cases, lambda _: False)
            sizes = {dim: size.high or size.low for dim, size in self.dims.items()}
            proof = references_of(cases)
            self._compute_cases(sizes, proof and f"the stored graph, itself checked by {proof}")
            if self.verify and read_index(self.cases):
                self._check(graphs)
        shipped = "io.npz has made-up inputs" if read_index(self.cases) else "there is no io.npz"
        note(
            f"the rows that it was checked on are left out, and {shipped}; --include-data adds them"
        )

    def leave_out_what_proves_nothing(self) -> None:
        """An import of the folder would take all that io.npz has for the original's word."""
        if any(case.fixed_noise for case in read_index(self.cases)):
            keep_cases(self.cases, lambda case: not case.fixed_noise)
            note("it was checked with fixed random numbers, whose results no io.npz can hold")
        if unchecked := self.model.verification.unchecked:
            note(f"nothing compared these with the original: {', '.join(unchecked)}")
            self.worker.call("writing the folder", drop_outputs, self.cases, unchecked)

    def expect_its_own_results(self, graphs: tuple[GraphInfo, ...]) -> None:
        """A variant was checked by its parent's outputs, and a reader compares with its own."""
        cases, accuracy = read_index(self.cases), self.model.verification.accuracy
        if accuracy is None or not any(case.approximation for case in cases):
            return
        cost = f"{shown_accuracy(accuracy)} against its float32 parent on {accuracy.samples}"
        note(
            f"its precision is lowered: {cost if accuracy.measure else 'no real input measured it'}"
            ". io.npz has its own outputs, which another runtime or processor gives only roughly"
        )
        if all(graph.path.endswith(".onnx") for graph in graphs):
            arguments = (self.backend, graphs, self.cases)
            self.worker.call("running the export", own_results, *arguments)

    def _gather_cases(self) -> None:
        """The data's, and the stored cases of the right sizes or else the graph's own results."""
        shutil.rmtree(self.cases, ignore_errors=True)
        self.cases.mkdir()
        stored = self.record.cases
        kept = keep_cases(copy_folder(stored, self.cases), self._fits) if stored else []
        if self.verify and {case.graph for case in kept} != {g.name for g in self.model.graphs}:
            keep_cases(self.cases, lambda _: False)
            sizes = {dim: size.high or size.low for dim, size in self.dims.items()}
            self._compute_cases(sizes, self.model.verification.reference if stored else None)
        self._add_the_data()

    def _add_the_data(self) -> None:
        """Data that the pinned sizes do not take is refused, since the export is meant for it."""
        if self.data is None:
            return
        pins = {dim: size.low for dim, size in self.dims.items() if size.low == size.high}
        others = self.cases.rename(self.room / "other-cases")
        cases_with_data(self.worker, self.model, others, self.data, self.cases, pins)
        shutil.rmtree(others)
        if self.record.cases is None and not self.record.already_onnx:
            # The evaluator ran the converted graph, which proves nothing about the conversion.
            unproven = [structs.replace(case, reference=None) for case in read_index(self.cases)]
            write_index(self.cases, unproven)
        if unfit := next((case for case in read_index(self.cases) if not self._fits(case)), None):
            sizes = ", ".join(f"{dim}={n}" for dim, n in unfit.dims.items() if dim in self.dims)
            raise UnusableData(
                f"the data has {sizes}, which the export would refuse", "change --dim"
            )

    def _cases_at_both_ends(self) -> None:
        """The stored graph's results at the least and the largest sizes. No array is empty."""
        shutil.rmtree(self.cases, ignore_errors=True)
        self.cases.mkdir()
        proof = self.model.verification.reference if self.record.cases else None
        reference = proof and f"the stored graph, itself checked by {proof}"
        largest = {dim: size.high or size.low for dim, size in self.dims.items()}
        least = {dim: size.low for dim, size in self.dims.items()}
        self._compute_cases(largest, reference)
        if least != largest and all(least[dim] or not size for dim, size in largest.items()):
            self._compute_cases(least, reference)
        self._add_the_data()

    def _compute_cases(self, sizes: Mapping[str, int], reference: str | None) -> None:
        names = [proving_backend(self.model), REFERENCE_BACKEND]
        # A backend that is on trial does not supply the answers, if another can.
        names.sort(key=lambda name: self.demanded and name == str(self.backend))
        stored = Path(self.record.cases) if self.record.cases else None
        with suppress(ZooError):
            make_cases(
                self.worker,
                names,
                self.model.graphs,
                self.cases,
                Wanted(pins=sizes),
                reference=reference,
                judged_like=stored,
            )
            keep_cases(self.cases, lambda case: not case.doubted)

    def _write(
        self, passes: Sequence[str], newest_opset: int | None
    ) -> tuple[tuple[GraphInfo, ...], bool]:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        chosen = [choose(PassSpec, text) for text in passes]
        return self.worker.call(
            f"exporting {self.model.name}",
            write_graphs,
            self.model,
            self.room,
            self.folder,
            self.exporter,
            self.dims,
            chosen,
            newest_opset,
        )

    def _check(self, graphs: tuple[GraphInfo, ...]) -> str | None:
        if not self.verify:
            note("--no-verify: nothing has run the written files")
            return None
        if self.exporter.spec.fixed_sizes:
            self._cases_at_both_ends()
        cases = read_index(self.cases)
        if not cases:
            raise self._unchecked("nothing here runs the model on made-up inputs")
        progress("checking the export")
        if not all(graph.path.endswith(".onnx") for graph in graphs):
            arguments = (self.exporter, graphs, self.model.graphs, self.cases)
            name = self.worker.call("checking", evaluate, *arguments)
            if name is None:
                raise self._unchecked(f"the {self.exporter} exporter cannot run what it writes")
            return name
        outcome = check(self.worker, self.backend, graphs, self.cases, cases)
        if not (outcome.loaded or self.demanded or references_of(cases)):
            raise self._unchecked(f"{outcome.backend} cannot run it: {outcome.detail}")
        if not outcome.matched:
            raise VerificationError(
                f"the export of {self.model.name} fails on {outcome.backend}: {outcome.detail}",
                f"nothing was written; `zoo verify {self.model.name}` checks the stored model",
            )
        return outcome.backend

    def _unchecked(self, why: str) -> VerificationError:
        return VerificationError(
            f"the export of {self.model.name} cannot be checked, since {why}",
            "nothing was written; --data gives it real inputs, `zoo coverage report` finds the "
            "cause, and --no-verify exports it all the same",
        )

    def _fits(self, case: CaseInfo) -> bool:
        return all(
            size.low <= case.dims.get(dim, size.low) <= (size.high or case.dims.get(dim, size.low))
            for dim, size in self.dims.items()
        )
