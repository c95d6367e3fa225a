"""`zoo compare`: two models, or one on two backends, by their answers to real items."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from zoo._base.errors import UsageError, ZooError
from zoo._base.events import progress
from zoo._base.scratch import scratch_folder
from zoo._plugins.tasks import task_spec
from zoo._report.comparison import CompareResult
from zoo._runtime.availability import backend_for
from zoo._runtime.data import holds_arrays
from zoo._store.integrity import intact_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import Model
from zoo._verify.agreement import hold_to
from zoo._verify.floors import Floors, check_floor
from zoo._verify.observation import observe


def compare_models(
    workspace: Workspace,
    record: Record,
    other_record: Record | None,
    backend: str | None,
    floor: float | None,
    settings: Mapping[str, Any],
) -> CompareResult:
    check_floor(floor)
    model = intact_model(record)
    if other_record is None and backend is None:
        raise UsageError(
            f"there is nothing to compare {model.name} with",
            f"name another model, such as {model.name}:int8, or a runtime with --backend",
        )
    other = intact_model(other_record, cases=False) if other_record else model
    ours, theirs = backend_for(model), backend_for(other, backend)
    data = workspace.data_for(record.entry)
    by_arrays = task_spec(model.task) is None or (data and holds_arrays(data))
    (_check_graphs if by_arrays else _check_tasks)(model, other)
    cases = Path(record.cases) if record.cases else None
    with scratch_folder() as folder:
        # Each has a process to itself, so that only one model is in memory at a time.
        with workspace.worker() as worker:
            progress(doing := f"running {model.name} on {ours}")
            answers = folder / "answers"
            observed = worker.call(doing, observe, model, ours, answers, data, cases, settings)
        if observed is None:
            raise UsageError(
                f"{model.name} has no real input to be compared on",
                "give some with --data: rows in an .npz, or what its task takes",
            )
        if observed.task is None:
            _check_graphs(model, other)
        with workspace.worker() as worker:
            progress(doing := f"running {other.name} on {theirs}")
            floors = None if floor is None else Floors(floor, floor, asked=floor)
            judged = worker.call(doing, hold_to, observed, other, theirs, floors)
    return CompareResult(
        **structs.asdict(judged.figures),
        name=model.name,
        backend=str(ours),
        other=other.name,
        other_backend=str(theirs),
        task=observed.task.name if observed.task else None,
        floor=floor,
    )


def _check_tasks(model: Model, other: Model) -> None:
    ours, theirs = task_spec(model.task), task_spec(other.task)
    assert ours is not None
    if ours != theirs and not (
        theirs and ours.measure and (ours.measure, ours.takes) == (theirs.measure, theirs.takes)
    ):
        raise ZooError(
            f"{model.name} does {ours.name} and {other.name} {other.task or 'has no task'}, "
            "so their answers cannot be compared",
            "import both with the same --task",
        )
    classes = [{label.casefold() for label in each.labels} for each in (model, other)]
    if all(len(each) > 1 for each in classes) and classes[0].isdisjoint(classes[1]):
        first, second = (", ".join(each.labels[:3]) for each in (model, other))
        raise ZooError(
            f"{model.name} and {other.name} have no class in common: {first} against {second}",
            "give the classes the same names in config.json's id2label, and import it again",
        )


def _check_graphs(model: Model, other: Model) -> None:
    def names(each: Model) -> set[str]:
        return {
            info.name if len(each.graphs) == 1 else f"{graph.name}/{info.name}"
            for graph in each.graphs
            for info in (*graph.inputs, *graph.outputs)
        }

    if missing := names(model) - names(other):
        raise ZooError(
            f"{other.name} lacks {', '.join(sorted(missing)[:5])}, which {model.name} has",
            "arrays are compared by their names; models with the same task, by their answers",
        )
