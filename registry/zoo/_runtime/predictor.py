"""Puts a request to its task, one item after the other."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from zoo._base.errors import UsageError
from zoo._plugins.tasks import make_task
from zoo._runtime.lockstep import joinable
from zoo._runtime.messages import text_of
from zoo._runtime.request import Request, make_request
from zoo._types.model import Model
from zoo._types.tasks import Item, OnText, Run, Task, TaskContext

if TYPE_CHECKING:
    from zoo._runtime.batches import Batcher


class Predictor:
    """Threads can share one. It keeps what the task loads for the model.

    `precision` is the backend's, where it computes more coarsely than the graphs say.
    """

    def __init__(
        self,
        model: Model,
        run: Run,
        step: Run | None = None,
        outdated: bool = False,
        precision: str | None = None,
        *,
        remembers: bool = True,
    ) -> None:
        self.context = TaskContext(
            model=model,
            run=joinable(run),
            step=joinable(step or run),
            outdated=outdated,
            remembers=remembers,
        )
        self._precision = precision

    @cached_property
    def batchers(self) -> dict[str, "Batcher"]:
        """By graph. They keep what was measured of its batches."""
        from zoo._runtime.batches import Batcher

        return {graph.name: Batcher(graph, self._precision) for graph in self.context.model.graphs}

    def predict(self, *, on_text: OnText | None = None, **asked: Any) -> Any:
        return self.answer(make_request(self.context.model, **asked), on_text)

    def answer(self, request: Request, on_text: OnText | None = None) -> Any:
        task, items = task_and_items(self.context.model, request)
        return one_or_all([self.answer_item(task, item, on_text) for item in items])

    def answer_item(self, task: Task, item: Item, on_text: OnText | None = None) -> Any:
        """A text that the task did not write piece by piece goes to `on_text` whole."""
        if on_text is None:
            return task.answer(self.context, item)
        has_written = False

        def write(piece: str) -> None:
            nonlocal has_written
            has_written = True
            on_text(piece)

        answer = task.answer(replace(self.context, on_text=write), item)
        if isinstance(answer, str) and answer and not has_written:
            on_text(answer)
        return answer


def task_and_items(model: Model, request: Request) -> tuple[Task, list[Item]]:
    """Needs no graph, so a wrong setting can be told before the wait for the model."""
    task = make_task(request.task, request.settings)
    return task, items_in(model, task, request)


def items_in(model: Model, task: Task, request: Request) -> list[Item]:
    texts, pairs = request.texts, request.pairs
    groups = task.group(model, texts, pairs) if texts and hasattr(task, "group") else None
    last_words = [(text_of(chat.messages[-1]),) for chat in request.conversations]
    words: Sequence[tuple[str, ...]] = last_words or [
        tuple(group) for group in groups or _paired(texts, pairs)
    ]
    columns: dict[str, Sequence[tuple[Any, ...]]] = {
        "text": words,
        "image": _pictures(request, len(words)),
        "audio": [(sound,) for sound in request.sounds],
        "messages": [chat.messages for chat in request.conversations],
    }
    count = max(map(len, columns.values()))
    if any(len(column) not in (0, 1, count) for column in columns.values()):
        counts = ", and ".join(f"{len(each)} of {kind}" for kind, each in columns.items() if each)
        raise UsageError(
            f"the inputs are uneven: {counts}", "give as many of each, or one for all the items"
        )
    filled = (
        each if len(each) == count else [*(each or [()])] * count for each in columns.values()
    )
    return [
        Item(texts=t, images=i, sounds=s, messages=m) for t, i, s, m in zip(*filled, strict=True)
    ]


def one_or_all(answers: list[Any]) -> Any:
    return answers[0] if len(answers) == 1 else answers


def _pictures(request: Request, prompts: int) -> list[tuple[Any, ...]]:
    """Those of each item. A chat model's lone prompt is about them all."""
    chats, images = request.conversations, request.images
    if any(chat.pictures for chat in chats):
        places = sum(picture is None for chat in chats for picture in chat.pictures)
        if places != len(images):
            raise UsageError(
                f"the messages have room for {places} more pictures, and {len(images)} are given",
                'give an `--image` for each part {"type": "image"}, or give the part a "path"',
            )
        given = iter(images)
        return [tuple(next(given) if p is None else p for p in chat.pictures) for chat in chats]
    if images and prompts == 1 and "messages" in request.task.may_take:
        return [tuple(images)]
    return [(image,) for image in images]


def _paired(texts: Sequence[str], pairs: Sequence[str]) -> list[Sequence[str]]:
    if not pairs:
        return [(text,) for text in texts]
    if len(texts) != len(pairs):
        raise UsageError(
            f"the pairs are uneven: {len(texts)} of text, and {len(pairs)} of text_pair",
            "give one `--text-pair` for each `--text`",
        )
    return list(zip(texts, pairs, strict=True))
