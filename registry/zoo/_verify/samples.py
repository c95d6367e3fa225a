"""A few inputs for each graph with the float32 outputs: a variant's cases. Runs in a worker."""

import copy
import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import listening
from zoo._plugins.choice import Choice
from zoo._plugins.discovery import discover
from zoo._plugins.tasks import make_task, task_spec
from zoo._runtime.backend import LoadedGraph, Runtime, cause_of
from zoo._runtime.data import Datum, read_data
from zoo._runtime.inputs import bind
from zoo._store.cases import CaseInfo, InputsFrom, read_index
from zoo._types.kv_cache import is_cache
from zoo._types.model import GraphInfo, Model
from zoo._types.specs import BackendSpec, TaskSpec
from zoo._types.tasks import Item, Task, TaskContext
from zoo._verify.case_files import add_case, case_inputs
from zoo._verify.case_search import computed_cases
from zoo._verify.inputs import draw, with_own_past
from zoo._verify.real_inputs import Enough, as_taken

_CALLS_KEPT = 2
_ITEMS_KEPT = 4
_MOST_GIVEN = 8
# A small output needs more samples than the three usual ones to give steady figures.
_ENOUGH_VALUES, _MOST_FURTHER = 256, 24


def add_samples(
    model: Model,
    backend: Choice[BackendSpec],
    folder: Path,
    reference: str | None,
    own: Path | None,
    data: Path | None = None,
) -> str:
    """Gives what the samples are. `own` holds the model's cases, which may have real inputs."""
    runtime = Runtime(backend)
    with ExitStack() as stack:
        try:
            loaded = {g.name: stack.enter_context(runtime.load(Path(g.path))) for g in model.graphs}
        except Exception as error:
            raise ZooError(cause_of(error)) from error
        sampler = _Sampler(model, loaded, folder, reference, runtime.label)
        with listening(lambda event: None):  # A text that is cut to fit is no news here.
            return sampler.run(own, data)


class _Sampler:
    def __init__(
        self,
        model: Model,
        loaded: Mapping[str, LoadedGraph],
        folder: Path,
        reference: str | None,
        label: str,
    ) -> None:
        self._model, self._loaded, self._folder = model, loaded, folder
        self._reference, self._label = reference, label
        self._graphs = {graph.name: graph for graph in model.graphs}
        self._covered: set[str] = set()

    def run(self, own: Path | None, data: Path | None) -> str:
        kinds = []
        for spec in tasks_with_samples(self._model):
            with suppress(ZooError):
                what = self._real(spec)
                if self._covered:
                    kinds.append(what)
                    break
        for graph in self._model.graphs:
            if graph.name not in self._covered:
                kinds += ["its bundle's inputs"] * self._given(graph, own)
                self._seeded(graph)
                kinds.append("seeded inputs")
        if data is not None and self._rows(data):
            kinds.append("rows of your data")
        return " and ".join(dict.fromkeys(kinds))

    def _rows(self, data: Path) -> bool:
        """The first, and the one with the largest value, which is the first to overflow."""
        graph, rows = self._model.graphs[0], []
        with suppress(ZooError):
            given = itertools.takewhile(lambda row: row.inputs, read_data(data))
            first = list(itertools.islice(given, _ITEMS_KEPT))
            for row in [*first, *heapq.nlargest(1, given, key=_magnitude)]:
                rows.append(bind(graph, as_taken(graph, row.inputs or {})))
        for inputs in sorted(rows, key=lambda inputs: _magnitude(Datum("", inputs=inputs))):
            self._add(graph, inputs, "data")
        return bool(rows)

    def _real(self, spec: TaskSpec) -> str:
        """Keep what the task feeds each graph: for a decoder, the prompt and a step after it."""
        calls: list[str] = []

        def run(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
            info = self._graphs[graph]
            outputs = self._run(graph, inputs := bind(info, inputs))
            calls.append(graph)
            if calls.count(graph) <= _CALLS_KEPT:
                self._save(info, inputs, outputs, "samples")
            return outputs

        context = TaskContext(model=structs.replace(self._model, task=spec.name), run=run, step=run)
        samples = make_task(spec, {}).samples(context)
        for batch in samples.batches:
            self._add(self._graphs[batch.graph], batch.inputs, "samples", batch.degenerate)
        batched = {id(item) for batch in samples.batches for item in batch.stands_for}
        task = make_task(spec, samples.settings)
        for item in (item for item in samples.items[:_ITEMS_KEPT] if id(item) not in batched):
            calls.clear()
            with suppress(ZooError):
                task.answer(context, item)
        return samples.description

    def _given(self, graph: GraphInfo, own: Path | None) -> bool:
        if own is None:
            return False
        cases = [c for c in read_index(own) if c.graph == graph.name and is_given(c)]
        for case in cases[:_MOST_GIVEN]:
            inputs = case_inputs(own, case)
            if all(_fits(info.shape, inputs[info.name]) for info in graph.inputs):
                self._add(graph, inputs, case.inputs_from)
        return graph.name in self._covered

    def _seeded(self, graph: GraphInfo) -> None:
        session, values = self._loaded[graph.name], 0
        cases = list(computed_cases(graph, {}, session, is_original=False))
        for case in cases:
            self._add(graph, with_own_past(graph, case.inputs, session))
            values += sum(np.size(v) if hasattr(v, "size") else 1 for v in case.outputs.values())
        if values < _ENOUGH_VALUES:
            for inputs in _like(graph, [case.inputs for case in cases]):
                self._add(graph, with_own_past(graph, inputs, session))

    def _add(
        self,
        graph: GraphInfo,
        inputs: Mapping[str, Any],
        source: InputsFrom = "made-up",
        finite_only: bool = False,
    ) -> None:
        """Inputs that the parent refuses are passed over."""
        with suppress(ZooError):
            self._save(graph, inputs, self._run(graph.name, inputs), source, finite_only)

    def _run(self, graph: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return copy.deepcopy(dict(self._loaded[graph].run(copy.deepcopy(inputs))))
        except Exception as error:
            raise ZooError(cause_of(error)) from error

    def _save(
        self,
        graph: GraphInfo,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        source: InputsFrom,
        finite_only: bool = False,
    ) -> None:
        add_case(
            self._folder,
            graph,
            inputs,
            {info.name: outputs[info.name] for info in graph.outputs},
            origin="parent",
            inputs_from=source,
            reference=self._reference,
            computed_by=self._label,
            transient=finite_only,
        )
        if not finite_only:
            self._covered.add(graph.name)


def is_given(case: CaseInfo) -> bool:
    """Whether its inputs came with the model, as a bundle or as the data of its import."""
    return (case.origin == "bundle" and case.is_real) or case.inputs_from == "data"


def tasks_with_samples(model: Model) -> list[TaskSpec]:
    """A model whose task no plugin answers still has its preprocessing.

    It borrows from the first task for each kind of input.
    """
    if own := task_spec(model.task):
        return [own]
    if not any(model.assets.glob("*")):
        return []
    first: dict[str, TaskSpec] = {}
    for spec in discover().specs(TaskSpec):
        if len(spec.takes) == 1:
            first.setdefault(spec.takes[0], spec)
    return list(first.values())


def text_sample(model: Model) -> tuple[Sequence[str], dict[str, Any]] | None:
    """Texts that suit the task, and the graph's inputs for them. None if it reads anything else."""
    if (spec := task_spec(model.task)) and spec.takes == ("text",):
        context = feeding(model)
        with suppress(ZooError), listening(lambda event: None):
            task = make_task(spec, {})
            for item in task.samples(context).items[:1]:
                fed = first_feed(task, context, item)[1]
                texts = item.texts[:2]  # Of many passages, the first run reads one.
                return texts, {n: np.asarray(v) for n, v in fed.items() if not is_cache(n)}
    return None


def feeding(model: Model) -> TaskContext:
    """For `first_feed`. It needs no graph to be loaded."""

    def run(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        raise Enough(graph, inputs)

    return TaskContext(model=model, run=run, step=run)


def first_feed(task: Task, context: TaskContext, item: Item) -> tuple[str, Mapping[str, Any]]:
    """The graph that the task runs first for an item, and its inputs."""
    try:
        task.answer(context, item)
    except Enough as fed:
        return fed.args[0], fed.args[1]
    raise ZooError("the task runs no graph for it")


def _magnitude(row: Datum) -> float:
    arrays = (np.asarray(each) for each in (row.inputs or {}).values())
    reals = (each[np.isfinite(each)] for each in arrays if each.dtype.kind == "f")
    return max((float(np.abs(each).max(initial=0)) for each in reals), default=0.0)


def _fits(shape: Sequence[int | str | None] | None, value: Any) -> bool:
    sizes = zip(shape or (), getattr(value, "shape", ()), strict=False)
    return all(dim == size for dim, size in sizes if isinstance(dim, int))


def _like(graph: GraphInfo, taken: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Other values at the shapes that the graph has taken."""
    if all(isinstance(value, np.ndarray) for value in taken[0].values()):
        reals = [v for inputs in taken for v in inputs.values() if v.dtype.kind == "f"]
        positive = all((value > 0).all() for value in reals)
        for seed in range(_MOST_FURTHER):
            shapes = {name: value.shape for name, value in taken[seed % len(taken)].items()}
            yield draw(graph, shapes, 100 + seed, positive=positive)
