"""What one model answers to real items, kept in a file for others to be held to. In a worker."""

import itertools
import pickle
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from msgspec import structs

from zoo._base.errors import Unavailable, ZooError
from zoo._base.events import Event, current_listener, emit, listening, warn
from zoo._base.wording import counted
from zoo._plugins.choice import Choice
from zoo._plugins.tasks import make_task, task_spec
from zoo._runtime.answers import answers_of, items_of
from zoo._runtime.data import Datum, holds_arrays, read_data
from zoo._runtime.local import LoadedModel
from zoo._runtime.predictor import Predictor
from zoo._store.cases import read_index
from zoo._types.measures import Figure, Findings, Measure
from zoo._types.model import Model
from zoo._types.specs import BackendSpec, TaskSpec
from zoo._types.tasks import Item, Samples, Task, TaskContext
from zoo._verify.case_files import case_inputs
from zoo._verify.likeness import is_array
from zoo._verify.real_inputs import as_taken, real_inputs
from zoo._verify.samples import feeding, first_feed, is_given, tasks_with_samples

_MOST_LINES, _BEST_SHOWN, _LONGEST_LINE = 12, 3, 2000
_SECONDS_BETWEEN_SIGNS = 0.5


@dataclass(frozen=True)
class Observed:
    path: Path
    """Of a `Seen` for each item."""
    count: int
    description: str
    task: TaskSpec | None
    """None where it is the graph's outputs that were kept."""
    settings: Mapping[str, Any]
    is_the_users: bool

    def read(self) -> Iterator["Seen"]:
        with self.path.open("rb") as file:
            for _ in range(self.count):
                yield pickle.load(file)


@dataclass(frozen=True)
class Seen:
    datum: Datum
    item: Item | None = None
    graph: str | None = None
    """The one that the datum's inputs are for."""
    kept: Any = None
    """The measure's observation, or the graph's outputs."""
    lines: tuple[str, ...] = ()
    fault: ZooError | None = None


def observe(
    model: Model,
    backend: Choice[BackendSpec],
    path: Path,
    data: Path | None,
    cases: Path | None,
    settings: Mapping[str, Any],
    spent: Set[str] = frozenset(),
) -> Observed | None:
    """On the user's data, the task's samples, or the real ones among its `cases`, if any.

    The items at the places in `spent` went into calibration, and are left out.
    """
    with predictor_on(model, backend) as predictor:
        context, spec = predictor.context, task_spec(model.task)
        if data is not None and holds_arrays(data):
            return _of_arrays(context, path, data, spent)
        if spec is not None and (found := _of_task(predictor, spec, path, data, settings, spent)):
            return found
        return _of_graphs(context, path, data, cases, spent)


@contextmanager
def predictor_on(model: Model, backend: Choice[BackendSpec]) -> Iterator[Predictor]:
    with closing(LoadedModel(model, backend)) as loaded:
        yield Predictor(model, loaded.run, loaded.run_unchecked)


def measure_of(spec: TaskSpec) -> Measure:
    if spec.measure is None:
        return _ByDistance(make_task(spec, {}))
    try:
        measure: Measure = resolve_name(spec.measure)()
    except (ImportError, AttributeError, ValueError) as error:
        raise Unavailable(
            f"the measure of {spec.name} cannot be loaded: {error}",
            "mend or reinstall the plugin that `zoo plugins` lists it under",
        ) from error
    return measure


class _ByDistance(Measure):
    def __init__(self, task: Task) -> None:
        self._task = task

    def compare(self, expected: Sequence[Any], found: Sequence[Any]) -> Findings:
        distances = [float(each) for each in map(self._task.distance, expected, found)]
        return Findings(
            figures=[Figure("same_answer", [1 - each for each in distances])],
            same=[not each for each in distances],
            distances=distances,
        )


def answers_seen(
    predictor: Predictor, spec: TaskSpec, leads: Iterable[Seen], settings: Mapping[str, Any]
) -> Iterator[Seen]:
    """Each of the `leads` has an item to answer, and whatever the first model made of it."""
    measure, (ahead, behind) = measure_of(spec), itertools.tee(leads)
    answers = answers_of(predictor, (lead.datum for lead in ahead), settings)
    for lead, answered in zip(behind, answers, strict=True):
        seen = Seen(lead.datum, answered.item, fault=answered.fault)
        if answered.item is not None and answered.fault is None:
            try:
                kept = measure.observe(predictor.context, answered.item, answered.answer, lead.kept)
                seen = replace(seen, kept=kept, lines=_lines(answered.answer, spec))
            except ZooError as error:
                seen = _refused(seen, error)
        yield seen


def outputs_of(context: TaskContext, datum: Datum, graph: str) -> Seen:
    """A row that had to fill a batch gets the first row of the outputs."""
    seen = Seen(datum, graph=graph, fault=datum.fault)
    if datum.inputs is None:
        return seen if seen.fault else _refused(seen, ZooError("it is no row of arrays"))
    taken = as_taken(next(g for g in context.model.graphs if g.name == graph), datum.inputs)
    try:
        outputs = context.run(graph, taken)
    except ZooError as error:
        return _refused(seen, error)
    arrays = ((v, taken[name]) for name, v in datum.inputs.items() if isinstance(v, np.ndarray))
    filled = {whole.shape[:1] for row, whole in arrays if row.shape != whole.shape}
    kept = {
        name: value[:1] if getattr(value, "shape", ())[:1] in filled else value
        for name, value in outputs.items()
    }
    return replace(seen, kept=kept)


def only_progress() -> AbstractContextManager[None]:
    """That a text was cut, or an answer stopped, is the same for both models and no news."""
    outer = current_listener()

    def passed_on(event: Event) -> None:
        if event.kind == "progress":
            outer(event)

    return listening(passed_on)


def with_progress(stream: Iterable[Seen], step: str) -> Iterator[Seen]:
    last_sign = time.monotonic()
    for done, seen in enumerate(stream):
        if time.monotonic() - last_sign > _SECONDS_BETWEEN_SIGNS:
            emit(Event("progress", step, done, unit="items"))
            last_sign = time.monotonic()
        yield seen


def _of_task(
    predictor: Predictor,
    spec: TaskSpec,
    path: Path,
    data: Path | None,
    asked: Mapping[str, Any],
    spent: Set[str],
) -> Observed | None:
    make_task(spec, asked)  # A wrong setting is no fault of an item.
    own = measure_of(spec).settings
    if data is not None:
        settings = {**(own or {}), **asked}
        seen = answers_seen(predictor, spec, map(Seen, _unspent(read_data(data), spent)), settings)
        return _kept(seen, path, "{items} of your data", spec, settings, is_the_users=True)
    with suppress(ZooError):  # It may lack its tokenizer or processor.
        with only_progress():
            samples = make_task(spec, {}).samples(predictor.context)
        settings = {**(samples.settings if own is None else own), **asked}
        items, what = _unspent_samples(samples, spec, spent)
        seen = answers_seen(predictor, spec, map(Seen, items), settings)
        return _kept(seen, path, what, spec, settings, is_the_users=False)
    return None


def _of_arrays(context: TaskContext, path: Path, data: Path, spent: Set[str]) -> Observed:
    """Row by row, or else as one call: a recurrent state has its rows on another axis."""
    model = context.model
    with suppress(ZooError):
        left = _unspent(read_data(data), spent)
        rows = (outputs_of(context, row, model.graphs[0].name) for row in left)
        return _kept(rows, path, "{rows} of your data", None, {}, is_the_users=True)
    calls = (
        outputs_of(context, Datum(fed.where, inputs=fed.inputs), fed.graph.name)
        for fed in real_inputs(model, data, context.run)
    )
    return _kept(calls, path, "your data", None, {}, is_the_users=True)


def _of_graphs(
    context: TaskContext, path: Path, data: Path | None, cases: Path | None, spent: Set[str]
) -> Observed | None:
    model = context.model
    for spec in () if task_spec(model.task) else tasks_with_samples(model):
        with suppress(ZooError):
            return _of_a_lender(context, spec, path, data, spent)
    if data is not None:
        for datum in read_data(data):
            items_of(model, datum)  # It says why the model cannot take it.
    if cases is not None:
        left = ((row, graph) for row, graph in given_cases(cases) if row.place not in spent)
        seen = (outputs_of(context, row, graph) for row, graph in left)
        has_data = any(case.inputs_from == "data" for case in read_index(cases))
        what = "the data that it was imported with" if has_data else "its bundle's inputs"
        with suppress(ZooError):
            return _kept(seen, path, what, None, {}, is_the_users=True)
    return None


def given_cases(cases: Path) -> Iterator[tuple[Datum, str]]:
    """The real inputs among them, each with the name of its graph."""
    for at, case in enumerate(filter(is_given, read_index(cases)), 1):
        yield Datum(f"case {at}", inputs=case_inputs(cases, case)), case.graph


def _of_a_lender(
    context: TaskContext, spec: TaskSpec, path: Path, data: Path | None, spent: Set[str]
) -> Observed:
    """Another task prepares the items of a model whose own task no plugin answers."""
    lent, task = feeding(structs.replace(context.model, task=spec.name)), make_task(spec, {})

    def seen(datum: Datum) -> Seen:
        try:
            graph, inputs = first_feed(task, lent, item := items_of(lent.model, datum))
        except ZooError as error:
            return Seen(datum, fault=error)
        return replace(outputs_of(context, Datum(datum.place, inputs=inputs), graph), item=item)

    if data is not None:
        stream = map(seen, _unspent(read_data(data), spent))
        return _kept(stream, path, "{items} of your data", None, {}, is_the_users=True)
    with only_progress():
        samples = task.samples(lent)
    items, what = _unspent_samples(samples, spec, spent)
    return _kept(map(seen, items), path, what, None, {}, is_the_users=False)


def _unspent(data: Iterable[Datum], spent: Set[str]) -> Iterator[Datum]:
    return (datum for datum in data if datum.place not in spent)


def _unspent_samples(samples: Samples, spec: TaskSpec, spent: Set[str]) -> tuple[list[Datum], str]:
    items = list(_unspent(as_data(samples.items, spec), spent))
    is_all = len(items) == len(samples.items)
    return items, samples.description if is_all else f"{len(items)} of {samples.description}"


def _kept(
    stream: Iterable[Seen],
    path: Path,
    description: str,
    task: TaskSpec | None,
    settings: Mapping[str, Any],
    *,
    is_the_users: bool,
) -> Observed:
    """What the first model has no answer to is left out. Raises if that is everything."""
    count, refused, first = 0, 0, None
    with path.open("wb") as file, only_progress():
        for seen in stream if task else with_progress(stream, "running the graph"):
            if seen.fault is None:
                pickle.dump(seen, file)
                count += 1
            else:
                refused, first = refused + 1, first or seen.fault
    if not count:
        raise first or ZooError("there is no item")
    if first is not None and is_the_users:
        warn(f"{counted(refused, 'item')} left out, starting with {first.message}")
    for noun in ("item", "row"):
        description = description.replace(f"{{{noun}s}}", counted(count, noun))
    return Observed(path, count, description, task, settings, is_the_users)


def as_data(items: Iterable[Item], spec: TaskSpec) -> Iterator[Datum]:
    for number, item in enumerate(items, 1):
        given: dict[str, Any] = {"text": item.texts, "image": item.images, "audio": item.sounds}
        if len(item.texts) == 2 and "text_pair" in (*spec.takes, *spec.may_take):
            given |= {"text": item.texts[:1], "text_pair": item.texts[1:]}
        arguments = {kind: v[0] if len(v) == 1 else v for kind, v in given.items() if v}
        yield Datum(f"sample {number}", arguments)


def _refused(seen: Seen, error: ZooError) -> Seen:
    return replace(seen, fault=ZooError(f"{seen.datum.place}: {error.message}", error.hint))


def _lines(answer: Any, spec: TaskSpec) -> tuple[str, ...]:
    """An answer for a reader. Of a ranking only the top, and of vectors nothing."""
    if isinstance(answer, np.ndarray):
        return ()
    if isinstance(answer, dict) and all(map(is_array, answer.values())):
        return ()
    if not isinstance(answer, list):
        return (str(answer)[:_LONGEST_LINE],)
    if not answer:
        return (spec.nothing,)
    if isinstance(answer[0], list) and answer[0] and isinstance(answer[0][0], dict):
        return tuple(_lines(each, spec)[0] for each in answer[:_MOST_LINES])
    is_ranking = spec.nothing == TaskSpec.nothing
    rows = answer[: _BEST_SHOWN if is_ranking else _MOST_LINES]
    return tuple(_line(row, spec) for row in rows if isinstance(row, dict))


def _line(row: Mapping[str, Any], spec: TaskSpec) -> str:
    try:
        cells = [column.format_map(row) for column in spec.columns]
    except (LookupError, ValueError):
        cells = []
    cells = cells or [str(value) for key, value in row.items() if key != "score"]
    score = f" ({row['score']:.3f})" if isinstance(row.get("score"), float) else ""
    return " ".join(cells)[:_LONGEST_LINE] + score
