"""Answers a model's task: text, a picture or sound in, plain values out."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from zoo._base.errors import ZooError
from zoo._base.events import listening
from zoo._tasks.names import TEXT_TASKS, WRITING_TASKS
from zoo._tasks.request import OnText, Request, make_request, one_or_all
from zoo._tasks.stored_model import Run
from zoo._tasks.text_model import TextModel, open_text_model
from zoo._tasks.tokenizing.tokenizer import Row
from zoo._types.model import Model

if TYPE_CHECKING:
    from zoo._tasks.generating.writer import Writer


class TextTask(Protocol):
    """The module of a task that reads text and scores it."""

    SAMPLE: Sequence[str]

    def predict(self, model: TextModel, texts: Sequence[str], top_k: int) -> Any:
        """The answer for one item: a text, or the texts that the task reads together."""

    def encode(self, model: TextModel, texts: Sequence[str]) -> Row:
        """The row that the model is given first for these texts."""


class MediaTask(Protocol):
    """The module of a task that scores a picture or a sound."""

    def predict(self, model: Model, run: Run, medium: Any, top_k: int) -> Any: ...


class Predictor:
    """Threads can share one. The tokenizer is loaded when it is first needed.

    `run_unchecked` serves the later steps of generation, whose inputs the graph itself gave.
    """

    def __init__(self, model: Model, run: Run, run_unchecked: Run | None = None) -> None:
        self._model = model
        self._run = run
        self._run_unchecked = run_unchecked or run
        self._lock = threading.Lock()
        self._opened: TextModel | None = None

    def predict(self, *, on_text: OnText | None = None, **asked: Any) -> Any:
        return self.answer(make_request(self._model, **asked), on_text)

    def answer(self, request: Request, on_text: OnText | None = None) -> Any:
        return one_or_all([self.answer_item(request, item, on_text) for item in request.items])

    def answer_item(self, request: Request, item: Any, on_text: OnText | None) -> Any:
        task = self._model.task
        if task in WRITING_TASKS:
            from zoo._tasks.text_generation import generate

            return generate(self._writer(request, on_text), item)
        if task == "image-to-text":
            from zoo._tasks.image_to_text import describe

            return describe(self._writer(request, on_text), item)
        if task == "automatic-speech-recognition":
            return self._transcribe(request, item, on_text)
        if request.labels:
            from zoo._tasks.zero_shot_classification import choose

            return choose(self._text_model(), item[0], request.labels)
        if request.kind == "text":
            text_task = cast(TextTask, _module(task))
            return text_task.predict(self._text_model(), item, request.top_k)
        media_task = cast(MediaTask, _module(task))
        return media_task.predict(self._model, self._run, item, request.top_k)

    def sample(self) -> tuple[list[str], dict[str, np.ndarray]] | None:
        """Texts that suit the task, and the graph's inputs for them. None if it reads no text."""
        if self._model.task not in (*TEXT_TASKS, *WRITING_TASKS):
            return None
        try:
            with listening(lambda event: None):
                task, model = cast(TextTask, _module(self._model.task)), self._text_model()
                return list(task.SAMPLE), model.arrays(task.encode(model, task.SAMPLE))
        except ZooError:
            return None

    def _transcribe(self, request: Request, sound: Any, on_text: OnText | None) -> str:
        if any(graph.name == "decoder" for graph in self._model.graphs):
            from zoo._tasks.automatic_speech_recognition import transcribe

            return transcribe(self._writer(request, on_text), sound)
        from zoo._tasks.sound import ctc

        text: str = ctc.transcribe(self._model, self._run, sound)
        if on_text and text:
            on_text(text)
        return text

    def _writer(self, request: Request, on_text: OnText | None) -> Writer:
        from zoo._tasks.generating.writer import Writer

        return Writer(self._text_model(), self._run_unchecked, request.max_new_tokens, on_text)

    def _text_model(self) -> TextModel:
        with self._lock:
            if self._opened is None:
                self._opened = open_text_model(self._model, self._run)
            return self._opened


def _module(task: str | None) -> object:
    name = "text-generation" if task in WRITING_TASKS else str(task)
    return importlib.import_module(f"zoo._tasks.{name.replace('-', '_')}")
