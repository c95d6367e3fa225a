"""An export for a loader: the model with its variants in one folder, each tried in that loader."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from zoo._base.errors import Unavailable, VerificationError, ZooError
from zoo._base.events import collected_notes, note, progress
from zoo._base.scratch import copy_folder
from zoo._commands.export.loader_files import (
    Match,
    loader_name,
    match_in_loader,
    write_bundles,
    write_folder,
)
from zoo._commands.export.model_card import Proven, loader_card
from zoo._plugins.choice import Choice, choose, name_of
from zoo._store.cases import CaseInfo, export_answers, keep_cases, read_index, references_of
from zoo._store.currency import owners_view
from zoo._store.integrity import intact_model
from zoo._store.names import current_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.exporters import FolderRequest, Layout
from zoo._types.model import GraphInfo, Model, proving_backend
from zoo._types.specs import BackendSpec, ExporterSpec
from zoo._verify.case_sets import Wanted, make_cases
from zoo._verify.check import check
from zoo._worker.worker import Worker

_LOWER = ("float16", "int8", "int4")


@dataclass(frozen=True, kw_only=True)
class ForLoader:
    """A folder that waits to be handed over."""

    request: FolderRequest
    layout: Layout
    files: tuple[Proven, ...]
    loader: str | None
    """What answered from it. None where that is not installed."""
    asides: tuple[str, ...]
    """Notes for the user and not for the card, since they may name a path of this machine."""

    @property
    def checked_by(self) -> str | None:
        return self.loader or self.files[0].backend

    def write_card(self, notes: tuple[str, ...]) -> None:
        card = loader_card(self.request.model, self.layout, self.files, self.loader, notes)
        (self.request.folder / "README.md").write_text(card, encoding="utf-8")


def export_for_loader(
    workspace: Workspace,
    worker: Worker,
    record: Record,
    exporter: Choice[ExporterSpec],
    room: Path,
    data: Path | None,
    verify: bool,
) -> ForLoader:
    with collected_notes() as asides:
        records, loader = _by_precision(workspace, record), None
    if not verify:
        note("--no-verify: nothing has run the written files")
    else:
        try:
            loader = worker.call("looking for the loader", loader_name, exporter)
        except Unavailable as error:
            unopened = f"{exporter.spec.name} has not opened this folder: {error.message}"
            asides.append(f"{unopened}\n{error.hint}" if error.hint else unopened)
    while True:
        # A `Model` has its preprocessing files in `assets`, so the folder serves as one's.
        shutil.rmtree(folder := room / "written" / "assets", ignore_errors=True)
        models = {precision: intact_model(each) for precision, each in records.items()}
        request = FolderRequest(models=models, folder=folder)
        layout, written = worker.call(
            f"exporting {record.model.name}", write_folder, exporter, request
        )
        trial = _Trial(worker, exporter, request, layout, room, data, loader is not None)
        files = []
        try:
            for precision, model in written.items():
                unchecked = Proven(precision=precision, model=model)
                files.append(trial.prove(records[precision], unchecked) if verify else unchecked)
        except VerificationError as error:
            if not files:
                raise
            asides.append(f"{records.pop(precision).model.name} is left out, since {error.message}")
            continue
        export_answers(record.cases if verify else None, record.model, folder)
        return ForLoader(
            request=request, layout=layout, files=tuple(files), loader=loader, asides=tuple(asides)
        )


def _by_precision(workspace: Workspace, record: Record) -> dict[str, Record]:
    own = [name for name in map(name_of, record.model.passes) if name in _LOWER]
    records = {own[-1] if own else "float32": record}
    workspace = owners_view(workspace, record)
    for precision in () if own else _LOWER:
        if workspace.store.readable(name := f"{record.model.name}:{precision}") is not None:
            try:
                records[precision] = current_model(workspace, name)
            except ZooError as error:
                note(f"{name} is left out: {error.with_hint()}")
    return records


@dataclass(frozen=True)
class _Trial:
    worker: Worker
    exporter: Choice[ExporterSpec]
    request: FolderRequest
    layout: Layout
    room: Path
    data: Path | None
    has_loader: bool

    def prove(self, record: Record, written: Proven) -> Proven:
        """Raises a `VerificationError` for files that do not answer as the stored model does."""
        model, cases = written.model, self.room / "cases"
        progress(f"checking the export of {model.name}")
        shutil.rmtree(cases, ignore_errors=True)
        self._check_graphs(model, copy_folder(record.cases, cases) if record.cases else cases)
        arguments = (self.exporter, self.request, written.precision, model, self.layout.settings)
        match: Match = self.worker.call(
            f"running the export of {model.name}",
            match_in_loader,
            *arguments,
            self.data,
            self.has_loader,
        )
        if match.failure:
            raise VerificationError(
                f"the export of {model.name} fails {match.failure}",
                "nothing was written; --no-verify exports it all the same",
            )
        for difference in match.differences:
            note(f"{written.precision}: {difference}")
        self._add_bundles(record, model, cases)
        return replace(written, backend=match.backend, items=match.items, same=match.same)

    def _check_graphs(self, model: Model, cases: Path) -> None:
        """The stored cases have padding and long texts, and suit a graph of the same signature."""
        graphs = {graph.name: graph for graph in model.graphs}
        cases.mkdir(exist_ok=True)
        if fitting := keep_cases(cases, lambda case: _fits(case, graphs)):
            tried = [graphs[name] for name in dict.fromkeys(case.graph for case in fitting)]
            backend = choose(BackendSpec, proving_backend(model))
            outcome = check(self.worker, backend, tried, cases, fitting)
            if not outcome.matched:
                raise VerificationError(
                    f"the export of {model.name} fails on {outcome.backend}: {outcome.detail}",
                    f"nothing was written; `zoo verify {model.name}` checks the stored model",
                )

    def _add_bundles(self, record: Record, model: Model, cases: Path) -> None:
        """The original's outputs where they suit every file, and else the files' own."""
        stored = Path(record.cases) if record.cases else None
        kept = keep_cases(cases, lambda c: not (c.is_the_users or c.approximation or c.fixed_noise))
        is_whole = {case.graph for case in kept} == {graph.name for graph in model.graphs}
        if not is_whole or model.verification.unchecked:
            keep_cases(cases, lambda _: False)
            proof = references_of(read_index(stored)) if stored else None
            is_proven = proof and model.verification.status != "partial"
            reference = f"the stored model, itself checked by {proof}" if is_proven else None
            # Samples make no cases where they are too long, as Whisper's 1,500 frames are.
            for wanted in (Wanted(model=model, made_up=False), Wanted()):
                covered = {case.graph for case in read_index(cases)}
                if lacking := [graph for graph in model.graphs if graph.name not in covered]:
                    with suppress(ZooError):
                        make_cases(
                            self.worker,
                            [proving_backend(model)],
                            lacking if wanted.made_up else model.graphs,
                            cases,
                            wanted,
                            reference=reference,
                            judged_like=stored,
                        )
        self.worker.call("writing the folder", write_bundles, model, cases)


def _fits(case: CaseInfo, graphs: Mapping[str, GraphInfo]) -> bool:
    if (graph := graphs.get(case.graph)) is None:
        return False
    takes, gives = ({info.name for info in side} for side in (graph.inputs, graph.outputs))
    return takes == case.inputs.keys() and gives >= case.outputs.keys()
