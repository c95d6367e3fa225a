"""`zoo coverage report`: every subject and the watch list, on every backend."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import note, progress, warn
from zoo._base.scratch import scratch_folder
from zoo._base.wording import counted
from zoo._commands.coverage.columns import (
    Column,
    column_groups,
    missing_backends,
    places_of,
    report_columns,
)
from zoo._commands.coverage.watched import watched_operators
from zoo._jobs.parcels import graphs_in
from zoo._jobs.station import Station
from zoo._jobs.team import Task, Team, team_for
from zoo._probes.cache import InstalledBackend, ResultCache
from zoo._probes.diagnosis import Diagnosis
from zoo._probes.subject import Subject, means_a_file, stored_subject, subject_for, whole_probe
from zoo._report.report import (
    CoverageReport,
    ModelCoverage,
    ModelResult,
    OperatorResult,
)
from zoo._store.currency import OutOfDate, require_current
from zoo._store.names import current_model, project_records
from zoo._store.record import Record
from zoo._store.workspace import Workspace


def measure(
    workspace: Workspace,
    references: Sequence[str] | None,
    backends: Sequence[str] | None,
    jobs: int | None = None,
    cluster: str | None = None,
    cached: bool = True,
) -> CoverageReport:
    entries = workspace.listed.entries
    promises = {name: entry.backends for name, entry in entries.items() if entry.backends}
    with scratch_folder() as folder, team_for(workspace, jobs, cluster) as team:
        wanted: dict[str, Record | None]
        if references is None:
            wanted = {record.model.name: record for record in project_records(workspace)}
            if workspace.project and (absent := entries.keys() - wanted.keys()):
                note(f"{counted(len(absent), 'model')} of zoo.yaml left out as not imported")
        else:
            wanted = dict(_looked_up(workspace, reference) for reference in references)
            promises = {name: promises[name] for name in wanted if name in promises}
        # With only one, the failure is all that there is to tell.
        alone = references is not None and len(wanted) == 1
        subjects = _subjects(team, wanted, workspace.data, folder)
        if alone and isinstance(subjects[0], ZooError):
            raise subjects[0]
        promised = [text for texts in promises.values() for text in texts]
        columns = report_columns(team, backends, promised, cached=cached)
        models = tuple(_rows(team, columns, wanted, subjects))
        watched = watched_operators(team, ResultCache(workspace.store), columns)
    return CoverageReport(
        backends=tuple(column.info for column in columns),
        models=models,
        operators=watched,
        problems=(
            *(each.with_hint() for each in subjects if isinstance(each, OutOfDate)),
            *missing_backends(columns, backends),
            *_broken_promises(promises, columns, models, every_backend=backends is None),
        ),
    )


def _looked_up(workspace: Workspace, reference: str) -> tuple[str, Record | None]:
    """Its row's name, and its record unless it is a file. A misspelling stops the report early."""
    if not means_a_file(workspace, reference):
        record = current_model(workspace, reference)
        return record.model.name, record
    if not Path(reference).expanduser().exists():
        with scratch_folder() as folder:
            subject_for(workspace, reference, folder / "file")  # Raises, with the nearest names.
    return reference, None


def _subjects(
    team: Team, wanted: Mapping[str, Record | None], data: Path | None, folder: Path
) -> list[Subject | ZooError]:
    def subject(name: str, number: int, station: Station) -> Subject:
        workspace = replace(station.workspace, data=data)
        if record := wanted[name]:
            require_current(workspace, record)
            return stored_subject(workspace, record)
        return subject_for(workspace, name, folder / f"file-{number}")

    return team.run([Task(name, partial(subject, name, n)) for n, name in enumerate(wanted)])


def _rows(
    team: Team,
    columns: Sequence[Column],
    wanted: Mapping[str, Record | None],
    subjects: Sequence[Subject | ZooError],
) -> Iterator[ModelCoverage]:
    # A model's columns share its cases and probes, so they part only to fill idle stations.
    groups = column_groups(columns, singly=not team.remote and len(subjects) < team.jobs)
    tasks = [
        Task(subject.name, partial(_part_of_a_row, subject, group), places_of(group))
        for subject in subjects
        if isinstance(subject, Subject)
        for group in groups
    ]
    answers = iter(team.run(tasks))
    for (name, record), subject in zip(wanted.items(), subjects, strict=True):
        if isinstance(subject, Subject):
            digest, parts = subject.digest, [(group, next(answers)) for group in groups]
        else:
            digest, parts = record.model.digest if record else "", [(list(columns), subject)]
        errors = [p for _, p in parts if isinstance(p, ZooError) and not isinstance(p, OutOfDate)]
        for cause in dict.fromkeys(map(ZooError.with_hint, errors)):
            warn(f"{name} could not be measured: {cause}")
        row = _joined_row(name, digest, columns, parts)
        yield _unless_unmeasured(row, subject) if isinstance(subject, Subject) else row


def _unless_unmeasured(row: ModelCoverage, subject: Subject) -> ModelCoverage:
    """A variant that no real input has run may overflow, or lose its answers, on the first."""
    proof = subject.model.verification
    is_blind = proof.status == "unverified" and proof.accuracy and proof.accuracy.measure is None
    if not is_blind or subject.all_data:
        return row
    detail = "it runs, but its lower precision met only made-up inputs; give real ones with --data"
    results = {
        id: structs.replace(result, status="unknown", detail=detail)
        if result.status == "ok"
        else result
        for id, result in row.results.items()
    }
    return structs.replace(row, results=results)


def _part_of_a_row(subject: Subject, group: Sequence[Column], station: Station) -> ModelCoverage:
    backends = [column.installed[station.place] for column in group]
    if not station.place:
        return _diagnose(station, subject, backends)[0]
    # A cluster's results are kept here too, which spares sending the model again.
    cache = ResultCache(station.workspace.store)

    def key(place: str) -> object:
        return ["cluster", subject.name, subject.key(), [column.stamps[place] for column in group]]

    is_cached = all(column.is_cached or not column.info.available for column in group)
    if is_cached and not subject.is_private:
        for place in list(places_of(group) or [station.place]):
            if known := cache.get(key(place), ModelCoverage):
                return known
    with scratch_folder() as folder:
        sent = _sent(station, _with_its_data_as_cases(station, subject, folder / "cases"))
    progress(f"running {subject.name} on {station.place}")
    part, is_lasting = station.call(_diagnose, sent, backends)
    if is_lasting:
        cache.put(key(station.place), part)
    return part


def _diagnose(
    station: Station, subject: Subject, backends: Sequence[InstalledBackend]
) -> tuple[ModelCoverage, bool]:
    """Runs at the station's place. Also gives whether the next run would find the same."""
    with (
        scratch_folder() as folder,
        Diagnosis(station.workspace, station.worker, subject, folder) as diagnosis,
    ):
        findings = {backend.id: diagnosis.on(backend) for backend in backends}
        return diagnosis.row(findings), all(each.is_lasting for each in findings.values())


def _joined_row(
    name: str,
    digest: str,
    columns: Sequence[Column],
    parts: Sequence[tuple[Sequence[Column], ModelCoverage | ZooError]],
) -> ModelCoverage:
    """What a failed part should have measured is `unknown`, with the cause."""
    part_of = {column.info.id: part for group, part in parts for column in group}
    operators = next((part.operators for _, part in parts if isinstance(part, ModelCoverage)), ())
    results: dict[str, ModelResult] = {}
    cells: list[dict[str, OperatorResult]] = [{} for _ in operators]
    reference = None
    for column in columns:
        id, part = column.info.id, part_of[column.info.id]
        if isinstance(part, ZooError):
            results[id] = ModelResult("unknown", part.with_hint())
            found = [OperatorResult("unknown")] * len(operators)
        else:
            results[id], reference = part.results[column.backend], reference or part.reference
            found = [operator.results[column.backend] for operator in part.operators]
        for cell, result in zip(cells, found, strict=True):
            cell[id] = result
    return ModelCoverage(
        name=name,
        digest=digest,
        reference=reference,
        results=results,
        operators=tuple(
            structs.replace(op, results=cell) for op, cell in zip(operators, cells, strict=True)
        ),
    )


def _with_its_data_as_cases(station: Station, subject: Subject, folder: Path) -> Subject:
    """Items may name files anywhere on this machine, so what travels is the graph's inputs."""
    if subject.data is None:
        return subject
    with station.workspace.worker() as worker:
        return replace(subject, cases=whole_probe(worker, subject, folder).cases, data=None)


def _sent(station: Station, subject: Subject) -> Subject:
    originals = _sent_files(station, list(subject.originals) if subject.file else ())
    there = station.send(Path(subject.graphs[0].path).parent)
    graphs = graphs_in(there, subject.graphs)
    return replace(
        subject,
        graphs=graphs,
        model=structs.replace(subject.model, path=str(there), graphs=graphs),
        cases=subject.cases and station.send(subject.cases),
        bundle=_sent_files(station, subject.bundle),
        all_data=None,
        file=originals[0] if originals else None,
        originals=dict(zip(originals, subject.originals.values(), strict=False)),
    )


def _sent_files(station: Station, files: Sequence[Path]) -> tuple[Path, ...]:
    if not files:
        return ()
    # The name of a file's folder counts: it tells one data set from another.
    root = Path(os.path.commonpath([file.parent.parent for file in files]))
    names = [file.relative_to(root).as_posix() for file in files]
    there = station.send(root, names)
    return tuple(there / name for name in names)


def _broken_promises(
    promises: Mapping[str, Sequence[str]],
    columns: Sequence[Column],
    models: Sequence[ModelCoverage],
    *,
    every_backend: bool,
) -> Iterator[str]:
    """With `--backend`, only the promises about those backends are in question."""
    measured = {model.name: model.results for model in models}
    for name, backends in promises.items():
        for backend in map(_as_an_id, backends):
            promise = f"zoo.yaml requires {name} to be ok on {backend}"
            ids = [column.info.id for column in columns if column.backend == backend]
            if name not in measured:
                yield f"{promise}, but it is not imported"
            elif not ids and every_backend:
                yield f"{promise}, but no such backend is installed"
            elif failed := [s for id in ids if (s := measured[name][id].status) != "ok"]:
                yield f"{promise}, but its status is {failed[0]}"


def _as_an_id(text: str) -> str:
    """An entry's backend as a report spells it, though only a cluster's worker may have it."""
    name, _, written = text.partition(":")
    options = sorted(
        [part.strip() for part in option.split("=", 1)]
        for option in written.split(",")
        if option.strip()
    )
    return f"{name.strip()}:{','.join(map('='.join, options))}".removesuffix(":")
