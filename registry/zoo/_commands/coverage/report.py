"""`zoo coverage report`: every subject and the watch list, on every backend."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import note, progress, warn
from zoo._base.scratch import scratch_folder
from zoo._base.wording import counted
from zoo._commands.coverage.roster import Post, missing_backends, places_of, roster, shares
from zoo._jobs.parcels import graphs_in
from zoo._jobs.station import Station
from zoo._jobs.team import Task, Team, team_for
from zoo._probes.cache import Column, ResultCache
from zoo._probes.examination import Examination
from zoo._probes.probe import Probe, attempt
from zoo._probes.subject import Subject, means_a_file, stored_subject, subject_for
from zoo._report.report import (
    CoverageReport,
    ModelCoverage,
    ModelResult,
    OperatorCoverage,
    OperatorResult,
)
from zoo._store.currency import OutOfDate, require_current
from zoo._store.names import current_model, project_records
from zoo._store.record import Record
from zoo._store.workspace import Workspace

_KEY = "watch list"


def measure(
    workspace: Workspace,
    references: Sequence[str] | None,
    backends: Sequence[str] | None,
    jobs: int | None = None,
    cluster: str | None = None,
    cached: bool = True,
) -> CoverageReport:
    cache, entries = ResultCache(workspace.store), workspace.listed.entries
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
        subjects = _subjects(team, wanted, folder)
        if alone and isinstance(subjects[0], ZooError):
            raise subjects[0]
        promised = [text for texts in promises.values() for text in texts]
        posts = roster(team, backends, promised, cached=cached)
        models = tuple(_rows(team, cache, posts, wanted, subjects))
        watched = watch_list(team, cache, posts)
    return CoverageReport(
        backends=tuple(post.info for post in posts),
        models=models,
        operators=watched,
        problems=(
            *(explanation(each) for each in subjects if isinstance(each, OutOfDate)),
            *missing_backends(posts, backends),
            *_broken_promises(promises, posts, models, every_backend=backends is None),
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
    team: Team, wanted: Mapping[str, Record | None], folder: Path
) -> list[Subject | ZooError]:
    def subject(name: str, number: int, station: Station) -> Subject:
        if record := wanted[name]:
            require_current(station.workspace, record)
            return stored_subject(record)
        return subject_for(station.workspace, name, folder / f"file-{number}")

    return team.run([Task(name, partial(subject, name, n)) for n, name in enumerate(wanted)])


def _rows(
    team: Team,
    cache: ResultCache,
    posts: Sequence[Post],
    wanted: Mapping[str, Record | None],
    subjects: Sequence[Subject | ZooError],
) -> Iterator[ModelCoverage]:
    # A model's columns share its cases and probes, so they part only to fill idle stations.
    groups = shares(posts, singly=not team.remote and len(subjects) < team.jobs)
    tasks = [
        Task(subject.name, Assignment(subject, share, cache), places_of(share))
        for subject in subjects
        if isinstance(subject, Subject)
        for share in groups
    ]
    answers = iter(team.run(tasks))
    for (name, record), subject in zip(wanted.items(), subjects, strict=True):
        if isinstance(subject, Subject):
            digest, parts = subject.digest, [(share, next(answers)) for share in groups]
        else:
            digest, parts = record.model.digest if record else "", [(list(posts), subject)]
        errors = [p for _, p in parts if isinstance(p, ZooError) and not isinstance(p, OutOfDate)]
        for cause in dict.fromkeys(map(explanation, errors)):
            warn(f"{name} could not be measured: {cause}")
        yield joined_row(name, digest, posts, parts)


def _broken_promises(
    promises: Mapping[str, Sequence[str]],
    posts: Sequence[Post],
    models: Sequence[ModelCoverage],
    *,
    every_backend: bool,
) -> Iterator[str]:
    """With `--backend`, only the promises about those backends are in question."""
    measured = {model.name: model.results for model in models}
    for name, backends in promises.items():
        for backend in map(_as_an_id, backends):
            promise = f"zoo.yaml requires {name} to be ok on {backend}"
            ids = [post.info.id for post in posts if post.backend == backend]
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


@dataclass(frozen=True)
class Assignment:
    subject: Subject
    posts: Sequence[Post]
    cache: ResultCache

    def __call__(self, station: Station) -> ModelCoverage:
        columns = [post.columns[station.place] for post in self.posts]
        if not station.place:
            return _examine(station, self.subject, columns)
        places = list(self.posts[0].columns) if self.posts else [station.place]
        is_cached = all(post.is_cached or not post.info.available for post in self.posts)
        for place in places if is_cached else ():
            if known := self.cache.get(self._key(place), ModelCoverage):
                return known
        subject = _sent(station, self.subject)
        progress(f"running {subject.name} on {station.place}")
        found = station.call(_examine, subject, columns)
        measured = [column for column in columns if column.info.available]
        rows = [found.results, *(operator.results for operator in found.operators)]
        if all(c.may_keep(row[c.id]) for row in rows for c in measured):  # type: ignore[index]
            self.cache.put(self._key(station.place), found)
        return found

    def _key(self, place: str) -> object:
        stamps = [post.stamps[place] for post in self.posts]
        return ["cluster", self.subject.name, self.subject.key(), stamps]


def joined_row(
    name: str,
    digest: str,
    posts: Sequence[Post],
    parts: Sequence[tuple[Sequence[Post], ModelCoverage | ZooError]],
) -> ModelCoverage:
    """What a failed part should have measured is `unknown`, with the cause."""
    part_of = {post.info.id: part for share, part in parts for post in share}
    operators = next((part.operators for _, part in parts if isinstance(part, ModelCoverage)), ())
    results: dict[str, ModelResult] = {}
    cells: list[dict[str, OperatorResult]] = [{} for _ in operators]
    reference = None
    for post in posts:
        id, part = post.info.id, part_of[post.info.id]
        if isinstance(part, ZooError):
            results[id] = ModelResult("unknown", explanation(part))
            found = [OperatorResult("unknown")] * len(operators)
        else:
            results[id], reference = part.results[post.backend], reference or part.reference
            found = [operator.results[post.backend] for operator in part.operators]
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


def explanation(error: ZooError) -> str:
    return f"{error.message}; {error.hint}" if error.hint else error.message


def _examine(station: Station, subject: Subject, columns: Sequence[Column]) -> ModelCoverage:
    workspace = station.workspace
    with scratch_folder() as folder:
        cache = ResultCache(workspace.store)
        return Examination(workspace, cache, station.worker, subject, folder).coverage(columns)


def _sent(station: Station, subject: Subject) -> Subject:
    originals = _sent_files(station, subject.originals)
    return replace(
        subject,
        graphs=graphs_in(station.send(Path(subject.graphs[0].path).parent), subject.graphs),
        cases=subject.cases and station.send(subject.cases),
        bundle=_sent_files(station, subject.bundle),
        file=originals[0] if originals else None,
        originals=originals,
    )


def _sent_files(station: Station, files: Sequence[Path]) -> tuple[Path, ...]:
    if not files:
        return ()
    # The name of a file's folder counts: it tells one data set from another.
    root = Path(os.path.commonpath([file.parent.parent for file in files]))
    names = [file.relative_to(root).as_posix() for file in files]
    there = station.send(root, names)
    return tuple(there / name for name in names)


def watch_list(
    team: Team, cache: ResultCache, posts: Sequence[Post]
) -> tuple[OperatorCoverage, ...]:
    groups = shares([post for post in posts if post.info.available], singly=team.jobs > 1)
    tasks = [Task("the watch list", partial(_watch, share), places_of(share)) for share in groups]
    answers = team.run(tasks)
    operators = cache.get(_KEY, list[OperatorCoverage])
    if operators is None:
        with scratch_folder() as folder:
            operators = [operator for operator, _ in _written(team.stations[0], cache, folder)]
    results = {post.info.id: [OperatorResult("unavailable")] * len(operators) for post in posts}
    for share, answer in zip(groups, answers, strict=True):
        for number, post in enumerate(share):
            if isinstance(answer, ZooError):
                found = [OperatorResult("unknown", explanation(answer))] * len(operators)
            else:
                found = answer[number]
            results[post.info.id] = found
    return tuple(
        structs.replace(operator, results={id: found[number] for id, found in results.items()})
        for number, operator in enumerate(operators)
    )


def _watch(share: Sequence[Post], station: Station) -> list[list[OperatorResult]]:
    if station.place:
        progress(f"running the watch list on {station.place}")
    return station.call(_results, [post.columns[station.place] for post in share])


def _results(station: Station, columns: Sequence[Column]) -> list[list[OperatorResult]]:
    cache, results = ResultCache(station.workspace.store), []
    probes: list[tuple[OperatorCoverage, Probe]] = []
    with scratch_folder() as folder:
        for column in columns:
            key = [_KEY, column.key]
            found = cache.get(key, list[OperatorResult]) if column.is_cached else None
            if found is None:
                progress(f"running the watch list on {column.id}")
                probes = probes or _written(station, cache, folder)
                outcomes = (attempt(station.worker, column.choice, probe) for _, probe in probes)
                found = [OperatorResult(outcome.status, outcome.detail) for outcome in outcomes]
                if all(map(column.may_keep, found)):
                    cache.put(key, found)
            results.append(found)
    return results


def _written(
    station: Station, cache: ResultCache, folder: Path
) -> list[tuple[OperatorCoverage, Probe]]:
    from zoo._probes.files import write_watch_list

    probes = list(
        station.worker.call("making the watch list", write_watch_list, folder / "watch-list")
    )
    cache.put(_KEY, [operator for operator, _ in probes])
    return probes
