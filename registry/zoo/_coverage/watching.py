"""The watch list on each of a report's columns."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from zoo._coverage.assignments import explanation
from zoo._coverage.cache import ResultCache
from zoo._coverage.columns import Column
from zoo._coverage.probe import Probe, attempt
from zoo._coverage.roster import Post, places_of, shares
from zoo._errors import ZooError
from zoo._events import progress
from zoo._report import OperatorCoverage, OperatorResult
from zoo._scheduling.stations import Station
from zoo._scheduling.team import Task, Team
from zoo._scratch import scratch_folder

_KEY = "watch list"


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
    from zoo._coverage.probe_files import write_watch_list

    probes = list(
        station.worker.call("making the watch list", write_watch_list, folder / "watch-list")
    )
    cache.put(_KEY, [operator for operator, _ in probes])
    return probes
