"""Importing many models: side by side, and each failure by itself."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from zoo._errors import ZooError
from zoo._events import listening
from zoo._importing.commands import Imported, import_unsaved
from zoo._importing.flags import Flags, checked_flags
from zoo._importing.pipeline import import_job
from zoo._importing.policy import Policy, on_its_device
from zoo._importing.requested_job import job_for
from zoo._model import Model
from zoo._scheduling.stations import Station
from zoo._scheduling.team import Task, team_for
from zoo._workspace import Workspace

OnResult = Callable[[str, Model | ZooError], object]


def import_many(
    workspace: Workspace,
    references: Sequence[str],
    flags: Mapping[str, Any],
    policy: Policy,
    *,
    save: bool,
    jobs: int | None,
    cluster: str | None,
    on_result: OnResult | None,
) -> dict[str, Model | ZooError]:
    references = list(dict.fromkeys(references))
    given = checked_flags(flags, policy, len(references))
    results: dict[str, Model | ZooError] = {}

    def finish(number: int, result: Imported | ZooError) -> None:
        # Saving comes here, so that zoo.yaml gets its entries in the order of the command.
        try:
            outcome = result if isinstance(result, ZooError) else result.saved()
        except ZooError as error:
            outcome = error
        results[references[number]] = outcome
        if on_result is not None:
            on_result(references[number], outcome)

    if cluster is None:
        policy = on_its_device(workspace, policy)
    with team_for(workspace, jobs, cluster) as team:
        side_by_side = team.jobs > 1 or team.remote  # More workers may join.
        tasks = [
            Task(
                reference,
                partial(_import, reference, given, policy, save),
                touches=_touched(workspace, reference, given) if side_by_side else (),
            )
            for reference in references
        ]
        team.run(tasks, finish)
    return results


def _import(reference: str, flags: Flags, policy: Policy, save: bool, station: Station) -> Imported:
    if not station.place:
        return import_unsaved(station.workspace, reference, flags, policy, save, import_job)
    from zoo._importing.delegating import import_through

    importing = partial(import_through, station)
    return import_unsaved(station.workspace, reference, flags, policy, save, importing)


def _touched(workspace: Workspace, reference: str, flags: Flags) -> set[Hashable]:
    """The names that it may write, and its source, which a variant shares with its parent."""
    try:
        with listening(lambda _: None):  # The import will say it again.
            job = job_for(workspace, reference, flags)
    except (ZooError, OSError):
        return {reference, reference.partition(":")[0]}  # An earlier import may make that name.
    return {reference, job.name, job.parent or job.name, (job.entry.source, job.entry.file)}
