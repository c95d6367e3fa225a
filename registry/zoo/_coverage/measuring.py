"""`zoo coverage report`: every subject and the watch list, on every backend."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from zoo._coverage.assignments import Assignment, explanation, joined_row
from zoo._coverage.cache import ResultCache
from zoo._coverage.roster import Post, missing_backends, places_of, roster, shares
from zoo._coverage.subjects import (
    Subject,
    means_a_file,
    stored_subject,
    subject_for,
)
from zoo._coverage.watching import watch_list
from zoo._errors import ZooError
from zoo._events import note, warn
from zoo._lookup import current_model, project_records
from zoo._report import CoverageReport, ModelCoverage
from zoo._scheduling.stations import Station
from zoo._scheduling.team import Task, Team, team_for
from zoo._scratch import scratch_folder
from zoo._store.currency import OutOfDate, require_current
from zoo._store.record import Record
from zoo._wording import counted
from zoo._workspace import Workspace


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
