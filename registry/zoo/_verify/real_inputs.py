"""What a model's graphs are really fed: the user's data, or else its task's samples.

Runs in a worker.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.errors import UnusableData, ZooError
from zoo._base.events import listening, note, warn
from zoo._base.npz import read_npz
from zoo._plugins.tasks import make_task, task_spec
from zoo._runtime.answers import items_of
from zoo._runtime.data import Datum, holds_arrays, read_data
from zoo._runtime.inputs import bind
from zoo._store.cases import InputsFrom
from zoo._types.kv_cache import carried
from zoo._types.model import GraphInfo, Model
from zoo._types.tasks import Item, Run, Task, TaskContext
from zoo._verify.case_files import dim_sizes
from zoo._verify.sizes import LENGTHS, dim_roles, most_tokens

MOST_ITEMS = 32
"""Of the user's items, or batches of rows. Each becomes a case, which every backend then runs."""
_MOST_FAULTS = 100
_SAMPLE_ELEMENTS = 400_000
_BATCH_ELEMENTS, _MOST_ROWS = 4096, 256
# An index into a table stands for a whole vector.
_INDEX_WEIGHT = 32


@dataclass(frozen=True)
class Fed:
    """One call of a graph."""

    graph: GraphInfo
    inputs: dict[str, Any]
    source: InputsFrom
    item: str = ""
    first_row: int | None = None
    """Where its rows start, if they are those of an .npz file."""

    @property
    def rows(self) -> int:
        roles = dim_roles(self.graph)
        sizes = {
            n for dim, n in dim_sizes(self.graph, self.inputs).items() if roles[dim] == "batch"
        }
        return min(sizes) if len(sizes) == 1 else 1

    @property
    def where(self) -> str:
        if self.first_row is None:
            return self.item
        first, last = self.first_row + 1, self.first_row + self.rows
        return f"{self.item}, " + (f"rows {first} to {last}" if last > first else f"row {first}")

    def in_batches(self, size: int) -> Iterator["Fed"]:
        if (rows := self.rows) <= size:
            yield self
            return
        roles = dim_roles(self.graph)
        for start in range(0, rows, size):
            inputs = dict(self.inputs)
            for info in self.graph.inputs:
                if batched := [roles.get(str(dim)) == "batch" for dim in info.shape or ()]:
                    cut = (slice(start, start + size) if each else slice(None) for each in batched)
                    inputs[info.name] = inputs[info.name][tuple(cut)]
            yield replace(self, inputs=inputs, first_row=(self.first_row or 0) + start)


def real_inputs(model: Model, data: Path | None, run: Run) -> list[Fed]:
    """`run` computes what a later call is made from, such as a decoder's cache."""
    if data is None:
        return _of_samples(model, run)
    faults: list[ZooError] = []
    items = _of_data(model, data, run, faults)
    fed = [each for calls in itertools.islice(items, MOST_ITEMS) for each in calls]
    if not fed:
        raise UnusableData(faults[0].message, faults[0].hint)
    for fault in faults:
        warn(f"{fault.message}; it is left out")
    if next(items, None) is not None:
        rows = sum(each.rows for each in fed) if holds_arrays(data) else MOST_ITEMS
        note(f"only the first {rows:,} items of the data were checked")
    return fed


def real_items(model: Model, data: Path | None, context: TaskContext) -> list[Item]:
    """The user's items, if the data has any and not only rows. Or else a few samples."""
    items = users_items(model, data)
    if items or (spec := task_spec(model.task)) is None:
        return items
    return list(make_task(spec, {}).samples(context).items[:4])


def users_items(model: Model, data: Path | None) -> list[Item]:
    """Those of the first items that the model takes."""
    items = []
    for datum in first_items(data):
        with suppress(ZooError):
            items.append(items_of(model, datum))
    return items


def first_items(data: Path | None) -> Iterable[Datum]:
    """As many as a proof takes. Rows of arrays are no items."""
    if data is None or holds_arrays(data):
        return ()
    return itertools.islice(read_data(data), MOST_ITEMS)


def _of_samples(model: Model, run: Run) -> list[Fed]:
    """None at all for a model that lacks what its task needs, such as a tokenizer."""
    fed: list[Fed] = []
    if spec := task_spec(model.task):
        recorder = _Recorder(model, run)
        with suppress(ZooError), listening(lambda event: None):
            samples = make_task(spec, {}).samples(recorder.context)
            task = make_task(spec, samples.settings)
            for item in samples.for_proof:
                if sum(np.size(v) for each in fed for v in each.inputs.values()) > _SAMPLE_ELEMENTS:
                    break
                with suppress(ZooError):
                    calls = recorder.calls(task, item, "samples", "a sample")
                    fed += [] if any(_is_too_long(each) for each in calls) else calls
    return fed


def _of_data(model: Model, data: Path, run: Run, faults: list[ZooError]) -> Iterator[list[Fed]]:
    """The calls for each item. Those that are bad go to `faults`."""
    main, recorder = model.graphs[0], _Recorder(model, run)
    try:
        if holds_arrays(data) and (whole := _as_one_call(main, data)):
            yield from ([batch] for batch in whole.in_batches(_batch_size(whole)))
            return
        for datum in read_data(data):
            if len(faults) == _MOST_FAULTS:
                return
            try:
                yield _calls_for(datum, recorder)
            except ZooError as fault:
                faults.append(fault)
    except ZooError as error:
        raise UnusableData(error.message, error.hint) from error


def _calls_for(datum: Datum, recorder: "_Recorder") -> list[Fed]:
    model = recorder.context.model
    item = items_of(model, datum) if datum.inputs is None else None
    try:
        if item is None or (spec := task_spec(model.task)) is None:
            main = model.graphs[0]
            return [Fed(main, _bound(main, datum.inputs or {}), "data", datum.place)]
        with listening(lambda event: None):  # A text that is cut to fit is no news here.
            return recorder.calls(make_task(spec, recorder.settings), item, "data", datum.place)
    except ZooError as error:
        raise ZooError(f"{datum.place}: {error.message}", error.hint) from error


def _as_one_call(graph: GraphInfo, path: Path) -> Fed | None:
    """The arrays as they are, if the graph takes them so. A state has its rows on another axis."""
    arrays = read_npz(path)
    with suppress(ZooError):
        return Fed(graph, _bound(graph, arrays), "data", path.name, first_row=0)
    return None


def as_taken(graph: GraphInfo, row: Mapping[str, Any]) -> dict[str, Any]:
    """A lone row fills a batch of a fixed size. Doubles, which numpy saves unasked, are rounded."""
    taken = dict(row)
    for info in graph.inputs:
        if not isinstance(value := row.get(info.name), np.ndarray):
            continue
        if value.dtype == np.float64 and info.dtype.startswith("float"):
            value = value.astype(info.dtype)
        size = info.shape[0] if info.shape and len(info.shape) == value.ndim else None
        taken[info.name] = (
            value.repeat(size, 0) if isinstance(size, int) and len(value) == 1 else value
        )
    return taken


def _bound(graph: GraphInfo, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return bind(graph, as_taken(graph, arrays))


def _batch_size(fed: Fed) -> int:
    weights = dict.fromkeys(fed.graph.values, _INDEX_WEIGHT)
    elements = sum(np.size(value) * weights.get(name, 1) for name, value in fed.inputs.items())
    return max(1, min(_MOST_ROWS, math.floor(_BATCH_ELEMENTS * fed.rows / max(1, elements))))


class Enough(BaseException):
    """Stops a task, whatever errors it catches."""


class _Recorder:
    """Lets a task go on until each graph has had a call, and a decoder a step after it."""

    def __init__(self, model: Model, run: Run) -> None:
        self.context = TaskContext(model=model, run=self._record, step=self._record)
        self._run, self._graphs = run, {graph.name: graph for graph in model.graphs}
        self._due: dict[str, int] = {}
        self._calls: list[tuple[GraphInfo, dict[str, Any]]] = []

    @cached_property
    def settings(self) -> Mapping[str, Any]:
        """Those of the samples, under which a task runs the same way each time."""
        with suppress(ZooError):
            if spec := task_spec(self.context.model.task):
                context = TaskContext(model=self.context.model, run=self._run, step=self._run)
                return make_task(spec, {}).samples(context).settings
        return {}

    def calls(self, task: Task, item: Item, source: InputsFrom, place: str) -> list[Fed]:
        self._due = {name: 2 if carried(graph) else 1 for name, graph in self._graphs.items()}
        self._calls = []
        with suppress(Enough):
            task.answer(self.context, item)
        if not self._calls:
            raise ZooError("the task runs no graph for it")
        return [Fed(graph, inputs, source, place) for graph, inputs in self._calls]

    def _record(self, name: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        graph = self._graphs[name]
        inputs = bind(graph, given)
        if self._due.get(name):
            self._due[name] -= 1
            # A task may write into its arrays for the next step.
            self._calls.append((graph, {key: _copied(value) for key, value in inputs.items()}))
        if not any(self._due.values()):
            raise Enough
        try:
            return self._run(name, inputs)
        except Exception:  # The caller learns why when it runs the same inputs.
            raise Enough from None


def _is_too_long(fed: Fed) -> bool:
    """A decoder's logits for all the tokens that it takes would fill the memory."""
    if not any(isinstance(d, str) for out in fed.graph.outputs for d in (out.shape or ())[1:]):
        return False
    roles, limit = dim_roles(fed.graph), most_tokens(fed.graph)
    sizes = dim_sizes(fed.graph, fed.inputs).items()
    return any(size > limit for dim, size in sizes if roles[dim] in LENGTHS)


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value
