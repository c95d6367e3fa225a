"""The answers to many items, in their order. A bad item loses none of the others."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from zoo._base.errors import BUG_HINT, Unavailable, UsageError, ZooError, print_traceback
from zoo._base.events import Event, current_listener, emit, listening, warn
from zoo._plugins.tasks import make_task, settings_of, task_spec
from zoo._runtime.cuts import Cut, collected_cuts
from zoo._runtime.datum import Datum
from zoo._runtime.lockstep import in_lockstep
from zoo._runtime.messages import with_pictures
from zoo._runtime.predictor import Predictor, items_in
from zoo._runtime.request import check_settings, make_request
from zoo._types.kv_cache import carried
from zoo._types.model import Model
from zoo._types.tasks import Item, Task

# A window is the items that are read, sorted into batches and answered before any is handed on.
_FIRST_WINDOW = 16
_WINDOW = 256
_BATCHES_IN_A_WINDOW = 8
_WINDOW_OF_A_DECODER = 64
_WINDOW_BYTES = 32 << 20
_WINDOW_VALUES = 1 << 19
_LEAST_MEDIUM_BYTES = _WINDOW_BYTES // 64
_DECODERS_AT_ONCE = 8
_SECONDS_BETWEEN_SIGNS = 0.2
MOST_TOLD = 10


@dataclass(frozen=True)
class Answered:
    datum: Datum
    item: Item | None
    """None for a row of the graph's inputs, and for a datum that gave no item."""
    answer: Any
    """The task's, or for a row of inputs every output by name."""
    fault: ZooError | None = None
    """Why there is no answer. The message starts with the datum's place."""
    cuts: Sequence[Cut] = ()
    events: Sequence[Event] = ()
    """The task's notes and warnings about it."""


AnswerWindow = Callable[[list[Datum]], list[Answered]]


def items_of(model: Model, datum: Datum) -> Item:
    """Raises the datum's fault, or why the model's task cannot take it."""
    if datum.fault:
        raise datum.fault
    try:
        return _Asker(model, {}).asked(datum)[1]
    except ZooError as error:
        raise placed(datum, error) from None


def answers_of(
    predictor: Predictor,
    data: Iterable[Datum],
    settings: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
) -> Iterator[Answered]:
    """`batch_size` is the most items in one run of a graph. By default their sizes decide."""
    answer = partial(answer_window, predictor, settings=settings or {}, batch_size=batch_size)
    return in_windows(predictor.context.model, answer, data, batch_size)


def in_windows(
    model: Model,
    answer: AnswerWindow,
    data: Iterable[Datum],
    batch_size: int | None,
    total: int | None = None,
) -> Iterator[Answered]:
    """It holds one window at a time, which is small where items or answers are large."""
    data, done, most = iter(data), 0, _FIRST_WINDOW
    told = _Told()
    step = f"running {model.name}"

    def relay(event: Event) -> None:
        is_ours = event.kind == "progress" and event.unit == "items"
        outer(
            Event("progress", step, done + (event.done or 0), total, unit="items")
            if is_ours
            else event
        )

    while True:
        window, failure = _next_window(data, most, batch_size or 1)
        outer = current_listener()
        with listening(relay):
            answers = answer(window) if window else []
        for answered in answers:
            told.tell(answered)
            yield answered
        if failure:
            raise failure
        if not answers:
            return told.sum_up()
        done += len(answers)
        fitting = _WINDOW_VALUES * len(answers) // sum(_values_in(a.answer) for a in answers)
        usual = _WINDOW_OF_A_DECODER if _decodes(model) else _WINDOW
        most = max(min(fitting, max(usual, _BATCHES_IN_A_WINDOW * (batch_size or 0))), 1)
        del window, answers


def answer_window(
    predictor: Predictor, data: list[Datum], settings: Mapping[str, Any], batch_size: int | None
) -> list[Answered]:
    model = predictor.context.model
    asker, answers = _Asker(model, settings), dict[int, Answered]()
    last_sign = monotonic()

    def answer(at: int) -> None:
        answers[at] = _answered(predictor, asker, data[at])

    def show_progress() -> None:
        nonlocal last_sign
        if monotonic() - last_sign > _SECONDS_BETWEEN_SIGNS or len(answers) == len(data):
            emit(Event("progress", "", len(answers), unit="items"))
            last_sign = monotonic()

    order = list(range(len(data)))
    most_open = None
    if batch_size == 1:
        most_open = 1
    elif _decodes(model):  # Each item keeps a cache for as long as it writes.
        most_open = batch_size or _DECODERS_AT_ONCE
        order.sort(key=lambda at: _bytes_in(data[at].arguments))
    works = (partial(answer, at) for at in order)
    in_lockstep(works, predictor.batchers, batch_size, most_open, show_progress)
    return [answers[at] for at in range(len(data))]


def check_batch_size(batch_size: int | None) -> None:
    if batch_size is not None and (not hasattr(batch_size, "__index__") or batch_size < 1):
        raise UsageError(f"the batch size is {batch_size!r}", "give a whole number, 1 or more")


def placed(datum: Datum, error: ZooError) -> ZooError:
    kind = Unavailable if isinstance(error, Unavailable) else ZooError
    return kind(f"{datum.place}: {error.message}", error.hint)


class _Asker:
    """Makes a task and an item of a datum. Settings that are wrong for all raise at once."""

    def __init__(self, model: Model, settings: Mapping[str, Any]) -> None:
        check_settings(settings)
        self._model, self._spec = model, task_spec(model.task)
        self._settings = {key: value for key, value in settings.items() if value is not None}
        self._known: Sequence[str] = ()
        if self._spec:
            with listening(lambda _: None):
                make_task(self._spec, self._settings)
            self._known = settings_of(self._spec) or ()

    def asked(self, datum: Datum) -> tuple[Task, Item]:
        """Items are under way together, so each has a task of its own to keep its state in."""
        own = {key: value for key, value in datum.extras.items() if key in self._known}
        request = make_request(self._model, **own, **self._arguments(datum))
        task = make_task(request.task, {**self._settings, **request.settings})
        if len(items := items_in(self._model, task, request)) != 1:
            raise UsageError(f"it holds {len(items)} items", "give each a line of its own")
        return task, items[0]

    def _arguments(self, datum: Datum) -> Mapping[str, Any]:
        """An input that the task has no use for is only another column, such as a transcript.
        To a task that takes only pictures, or only sound, a text is the path of a file."""
        if self._spec is None:
            return datum.arguments
        takes = (*self._spec.takes, *self._spec.may_take)
        if wanted := {k: v for k, v in datum.arguments.items() if k in takes or k == "text_pair"}:
            if "image" in takes and "messages" in wanted:
                wanted["messages"] = with_pictures(wanted["messages"], partial(_part, datum))
            return wanted
        if takes in (("image",), ("audio",)) and isinstance(
            text := datum.arguments.get("text"), str
        ):
            return {takes[0]: datum.path_of(text)}
        return datum.arguments


def _part(datum: Datum, picture: Any) -> Mapping[str, Any]:
    """A path in a message starts where the datum's own do."""
    is_path = isinstance(picture, str | os.PathLike)
    return {"type": "image", "image": datum.path_of(picture) if is_path else picture}


def _answered(predictor: Predictor, asker: _Asker, datum: Datum) -> Answered:
    if datum.fault:
        return Answered(datum, None, None, datum.fault)
    item, events = None, list[Event]()
    with listening(events.append), collected_cuts() as cuts:
        try:
            if datum.inputs is not None:
                answer = _outputs_of_row(predictor, datum.inputs)
            else:
                task, item = asker.asked(datum)
                answer = predictor.answer_item(task, item)
        except ZooError as error:
            return Answered(datum, item, None, placed(datum, error))
        except Exception as error:  # A task that trips over one item may well answer the others.
            if os.environ.get("ZOO_DEBUG"):
                print_traceback()
            fault = ZooError(f"{type(error).__name__}: {error}", BUG_HINT)
            return Answered(datum, item, None, placed(datum, fault))
    return Answered(datum, item, answer, None, cuts, events)


def _outputs_of_row(predictor: Predictor, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A graph whose batch is fixed gets the row that many times."""
    import numpy as np

    graph = predictor.context.model.graphs[0]
    firsts = {info.shape[0] for info in graph.inputs if info.shape}
    rows = firsts.pop() if len(firsts) == 1 else None
    if not isinstance(rows, int) or rows < 2:
        outputs = predictor.context.run(graph.name, inputs)
    else:
        repeated = {name: a.repeat(rows, 0) if a.ndim else a for name, a in inputs.items()}
        outputs = predictor.context.run(graph.name, repeated)
        outputs = {k: v[:1] if np.shape(v)[:1] == (rows,) else v for k, v in outputs.items()}
    # A backend may write its next results into the same memory.
    return {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in outputs.items()}


class _Told:
    """Each note is told once, and the first warnings with the item that they are about."""

    def __init__(self) -> None:
        self._notes: set[str] = set()
        self._warnings = 0

    def tell(self, answered: Answered) -> None:
        for event in answered.events:
            if event.kind == "warning":
                self._warnings += 1
                if self._warnings <= MOST_TOLD:
                    warn(f"{answered.datum.place}: {event.text}")
            elif event.kind == "note" and len(self._notes) < MOST_TOLD:
                if event.text not in self._notes:
                    emit(event)
                self._notes.add(event.text)

    def sum_up(self) -> None:
        if self._warnings > MOST_TOLD:
            warn(f"there were {self._warnings - MOST_TOLD:,} more warnings about single items")


def _next_window(
    data: Iterator[Datum], most: int, batch_size: int
) -> tuple[list[Datum], Exception | None]:
    """Where the source fails, the items before that are still answered."""
    window, size = [], 0
    try:
        for datum in data:
            window.append(datum)
            size += _bytes_in(datum.inputs or datum.arguments)
            size += _LEAST_MEDIUM_BYTES * ("image" in datum.arguments or "audio" in datum.arguments)
            if (len(window) >= most or size > _WINDOW_BYTES) and len(window) % batch_size == 0:
                break
    except Exception as error:
        return window, error
    return window, None


def _decodes(model: Model) -> bool:
    return any(graph.name == "decoder" or carried(graph) for graph in model.graphs)


def _bytes_in(value: Any) -> int:
    """Roughly."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Path):
        with suppress(OSError, ValueError):
            return value.stat().st_size
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_bytes_in, value.values() if isinstance(value, Mapping) else value))
    if hasattr(value, "getbands"):
        return int(value.width * value.height * 4)
    return int(getattr(value, "nbytes", 8))


def _values_in(answer: Any) -> int:
    """Roughly, and at least 1."""
    if isinstance(answer, list) and answer:
        return len(answer) * _values_in(answer[0])
    if isinstance(answer, dict):
        return 1 + sum(map(_values_in, answer.values()))
    return max(int(getattr(answer, "size", 1)), 1)
