"""Answers a model's task: text in, plain values out."""

import importlib
import threading
from collections.abc import Sequence
from typing import Any, Protocol, cast

import numpy as np

from zoo._errors import UsageError, ZooError
from zoo._events import listening
from zoo._model import Model
from zoo._tasks.names import TASKS
from zoo._tasks.text_model import Run, TextModel, open_text_model
from zoo._tasks.tokenizing.tokenizer import Row

_LONGEST_TEXT = 1_000_000


class TextTask(Protocol):
    """The module of a task that reads text."""

    SAMPLE: Sequence[str]

    def predict(self, model: TextModel, texts: Sequence[str], top_k: int) -> Any: ...

    def encode(self, model: TextModel, texts: Sequence[str]) -> Row:
        """The row that the model is given first for these texts."""


class Predictor:
    """Threads can share one. The tokenizer is loaded when it is first needed."""

    def __init__(self, model: Model, run: Run) -> None:
        self._model = model
        self._run = run
        self._lock = threading.Lock()
        self._opened: TextModel | None = None

    def predict(self, *, text: str | Sequence[str], top_k: int = 5) -> Any:
        texts = _checked(text)
        if not isinstance(top_k, int) or top_k < 1:
            raise UsageError(f"top_k is {top_k!r}", "ask for a whole number of answers, 1 or more")
        return self._task().predict(self._text_model(), texts, top_k)

    def sample(self) -> tuple[list[str], dict[str, np.ndarray]] | None:
        """Texts that suit the task, and the graph's inputs for them. None if it reads no text."""
        try:
            with listening(lambda event: None):
                task, model = self._task(), self._text_model()
                return list(task.SAMPLE), model.arrays(task.encode(model, task.SAMPLE))
        except ZooError:
            return None

    def _task(self) -> TextTask:
        name, task = self._model.name, self._model.task
        if task not in TASKS:
            raise ZooError(
                f"{name} has no task, so text means nothing to it"
                if task is None
                else f"zoo cannot answer {name}'s task, {task}",
                "run it on arrays with `--inputs FILE.npz`, or import it again with `--task` "
                f"and one of {', '.join(TASKS)}",
            )
        return cast(TextTask, importlib.import_module(f"zoo._tasks.{task.replace('-', '_')}"))

    def _text_model(self) -> TextModel:
        with self._lock:
            if self._opened is None:
                self._opened = open_text_model(self._model, self._run)
            return self._opened


def _checked(text: object) -> list[str]:
    texts: list[Any] = (
        list(text) if isinstance(text, Sequence) and not isinstance(text, str) else [text]
    )
    if not texts or not all(isinstance(each, str) for each in texts):
        raise UsageError("text has to be a string, or a list of them", 'pass text="Some words."')
    for each in texts:
        if len(each) > _LONGEST_TEXT:
            raise UsageError(
                f"the text has {len(each):,} characters, and the limit is {_LONGEST_TEXT:,}",
                "split it into passages",
            )
        try:
            each.encode()
        except UnicodeEncodeError as error:
            raise UsageError(
                f"the text is not valid Unicode at character {error.start + 1}",
                "convert it to UTF-8, and check the terminal's encoding",
            ) from error
    return texts
