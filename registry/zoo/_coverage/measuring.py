"""`zoo coverage report`: every subject and the watch list, on every backend."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from zoo._contract.specs import BackendSpec
from zoo._coverage.cache import ResultCache
from zoo._coverage.columns import Column, chosen_backends, column_for
from zoo._coverage.examining import Examination, is_repeatable
from zoo._coverage.probe import Probe, attempt
from zoo._coverage.subjects import promised_backends, stored_subject, subject_for
from zoo._errors import UsageError
from zoo._events import progress
from zoo._host.targets import choose
from zoo._host.worker import Worker
from zoo._report import CoverageReport, ModelCoverage, OperatorCoverage, OperatorResult
from zoo._workspace import Workspace


def measure(
    workspace: Workspace, references: Sequence[str] | None, backends: Sequence[str] | None
) -> CoverageReport:
    choices, cache = chosen_backends(backends), ResultCache(workspace.store)
    records = workspace.store.records()
    with tempfile.TemporaryDirectory(prefix="zoo-") as scratch, workspace.worker() as worker:
        folder = Path(scratch)
        if references is None:
            subjects = [stored_subject(record) for record in records]
        else:
            subjects = [
                subject_for(workspace, reference, folder / f"file-{number}")
                for number, reference in enumerate(dict.fromkeys(references))
            ]
        promises = promised_backends(workspace, records)
        if references is not None:
            promises = {s.name: promises[s.name] for s in subjects if s.name in promises}
        promised = {name: list(map(_backend_id, ids)) for name, ids in promises.items()}
        if backends is None:
            extra = (id for ids in promised.values() for id, known in ids if known)
            choices = chosen_backends([*map(str, choices), *extra])
        columns = [column_for(worker, cache, choice) for choice in choices]
        models = []
        for subject in {subject.name: subject for subject in subjects}.values():
            work = folder / "work"
            models.append(Examination(workspace, cache, worker, subject, work).coverage(columns))
            shutil.rmtree(work, ignore_errors=True)
        watched = _watch_list(worker, cache, columns, folder / "watch-list")
    return CoverageReport(
        backends=tuple(column.info for column in columns),
        models=tuple(models),
        operators=watched,
        problems=tuple(_broken_promises(promised, models, every_backend=backends is None)),
    )


def _backend_id(text: str) -> tuple[str, bool]:
    """An entry's backend as a report spells it, and whether there is such a backend."""
    try:
        return str(choose(BackendSpec, text)), True
    except UsageError:
        return text, False


def _broken_promises(
    promised: Mapping[str, Sequence[tuple[str, bool]]],
    models: Sequence[ModelCoverage],
    *,
    every_backend: bool,
) -> Iterator[str]:
    """With `--backend`, only the promises about those backends are in question."""
    measured = {model.name: model.results for model in models}
    for name, backends in promised.items():
        for id, known in backends:
            promise = f"zoo.yaml requires {name} to be ok on {id}"
            if name not in measured:
                yield f"{promise}, but it is not imported"
            elif not known and every_backend:
                yield f"{promise}, but no such backend is installed"
            elif id in measured[name] and (status := measured[name][id].status) != "ok":
                yield f"{promise}, but its status is {status}"


def _watch_list(
    worker: Worker, cache: ResultCache, columns: Sequence[Column], folder: Path
) -> tuple[OperatorCoverage, ...]:
    probes: list[tuple[OperatorCoverage, Probe]] = []

    def written() -> list[tuple[OperatorCoverage, Probe]]:
        if not probes:
            function = "zoo._coverage.probe_files:write_watch_list"
            probes.extend(worker.call("making the watch list", function, folder))
        return probes

    operators = cache.get("watch list", list[OperatorCoverage])
    if operators is None:
        cache.put("watch list", operators := [operator for operator, _ in written()])
    results = {}
    for column in columns:
        found = cache.get(key := ["watch list", column.key], list[OperatorResult])
        if not column.info.available:
            found = [OperatorResult("unavailable")] * len(operators)
        elif found is None:
            progress(f"running the watch list on {column.id}")
            outcomes = (attempt(worker, column.choice, probe) for _, probe in written())
            found = [OperatorResult(outcome.status, outcome.detail) for outcome in outcomes]
            if all(map(is_repeatable, found)):
                cache.put(key, found)
        results[column.id] = found
    return tuple(
        structs.replace(operator, results={id: found[number] for id, found in results.items()})
        for number, operator in enumerate(operators)
    )
