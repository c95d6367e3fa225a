"""The answers to many items, in their order. A bad item loses none of the others."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._plugins.tasks import task_spec
from zoo._runtime.datum import Datum
from zoo._runtime.predictor import Predictor, task_and_items
from zoo._runtime.request import make_request
from zoo._types.model import Model
from zoo._types.tasks import Item, Task


@dataclass(frozen=True)
class Answered:
    datum: Datum
    item: Item | None
    """None for a row of the graph's inputs, and for a datum that gave no item."""
    answer: Any
    """The task's, or for a row of inputs every output by name."""
    fault: ZooError | None = None
    """Why there is no answer. The message starts with the datum's place."""


def items_of(model: Model, datum: Datum) -> Item:
    """Raises the datum's fault, or why the model's task cannot take it."""
    if datum.fault:
        raise datum.fault
    try:
        return _asked(model, datum, {})[1]
    except ZooError as error:
        raise _placed(datum, error) from None


def answers_of(
    predictor: Predictor,
    data: Iterable[Datum],
    settings: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
) -> Iterator[Answered]:
    """`batch_size` is the most items to run together. By default the task chooses."""
    context = predictor.context
    for datum in data:
        item, answer, fault = None, None, datum.fault
        try:
            if datum.inputs is not None:
                answer = context.run(context.model.graphs[0].name, datum.inputs)
            elif not fault:
                task, item = _asked(context.model, datum, settings or {})
                answer = predictor.answer_item(task, item)
        except Unavailable:
            raise
        except ZooError as error:
            fault = _placed(datum, error)
        yield Answered(datum, item, answer, fault)


def _asked(model: Model, datum: Datum, settings: Mapping[str, Any]) -> tuple[Task, Item]:
    task, items = task_and_items(model, make_request(model, **_arguments(model, datum), **settings))
    if len(items) != 1:
        raise UsageError(f"it holds {len(items)} items", "give each a line of its own")
    return task, items[0]


def _arguments(model: Model, datum: Datum) -> Mapping[str, Any]:
    """To a task that takes only pictures, or only sound, a lone text is the path of a file."""
    spec, text = task_spec(model.task), datum.arguments.get("text")
    takes = (*spec.takes, *spec.may_take) if spec else ()
    if takes in (("image",), ("audio",)) and len(datum.arguments) == 1 and isinstance(text, str):
        return {takes[0]: datum.path_of(text)}
    return datum.arguments


def _placed(datum: Datum, error: ZooError) -> ZooError:
    return ZooError(f"{datum.place}: {error.message}", error.hint)
