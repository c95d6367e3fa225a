"""The watch list's part of a report: the same few operators, whatever the models are."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._base.scratch import scratch_folder
from zoo._commands.coverage.columns import Column, column_groups, places_of
from zoo._jobs.station import Station
from zoo._jobs.team import Task, Team
from zoo._probes.cache import InstalledBackend, ResultCache
from zoo._probes.probe import Probe, attempt
from zoo._report.report import OperatorCoverage, OperatorResult

_KEY = "watch list"


def watched_operators(
    team: Team, cache: ResultCache, columns: Sequence[Column]
) -> tuple[OperatorCoverage, ...]:
    groups = column_groups(
        [column for column in columns if column.info.available], singly=team.jobs > 1
    )
    tasks = [Task("the watch list", partial(_watch, group), places_of(group)) for group in groups]
    answers = team.run(tasks)
    operators = cache.get(_KEY, list[OperatorCoverage])
    if operators is None:
        with scratch_folder() as folder:
            operators = [operator for operator, _ in _written(team.stations[0], cache, folder)]
    results = {
        column.info.id: [OperatorResult("unavailable")] * len(operators) for column in columns
    }
    for group, answer in zip(groups, answers, strict=True):
        for number, column in enumerate(group):
            if isinstance(answer, ZooError):
                found = [OperatorResult("unknown", answer.with_hint())] * len(operators)
            else:
                found = answer[number]
            results[column.info.id] = found
    return tuple(
        structs.replace(operator, results={id: found[number] for id, found in results.items()})
        for number, operator in enumerate(operators)
    )


def _watch(group: Sequence[Column], station: Station) -> list[list[OperatorResult]]:
    if station.place:
        progress(f"running the watch list on {station.place}")
    return station.call(_results, [column.installed[station.place] for column in group])


def _results(station: Station, backends: Sequence[InstalledBackend]) -> list[list[OperatorResult]]:
    cache, results = ResultCache(station.workspace.store), []
    probes: list[tuple[OperatorCoverage, Probe]] = []
    with scratch_folder() as folder:
        for backend in backends:
            key = [_KEY, backend.key]
            found = cache.get(key, list[OperatorResult]) if backend.is_cached else None
            if found is None:
                progress(f"running the watch list on {backend.id}")
                probes = probes or _written(station, cache, folder)
                outcomes = [attempt(station.worker, backend.choice, probe) for _, probe in probes]
                found = [OperatorResult(outcome.status, outcome.detail) for outcome in outcomes]
                if all(not each.trouble and backend.may_keep(each.status) for each in outcomes):
                    cache.put(key, found)
            results.append(found)
    return results


def _written(
    station: Station, cache: ResultCache, folder: Path
) -> list[tuple[OperatorCoverage, Probe]]:
    probes = station.worker.call("making the watch list", _write, folder / "watch-list")
    cache.put(_KEY, [operator for operator, _ in probes])
    return probes


def _write(folder: Path) -> list[tuple[OperatorCoverage, Probe]]:
    """Runs in a worker, which alone has to import onnx-ir for it."""
    from zoo._probes.probe_files import write_watch_list

    return write_watch_list(folder)
