"""The public session: a model loaded on one backend."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, Self

from zoo._base.errors import UsageError
from zoo._runtime.request import Request, make_request

if TYPE_CHECKING:
    from zoo._runtime.answers import Answered
    from zoo._runtime.datum import Datum
    from zoo._types.model import Model
    from zoo._types.tasks import OnText


class Engine(Protocol):
    def run(self, inputs: Mapping[str, Any], graph: str | None) -> dict[str, Any]: ...

    def predict(self, request: Request, on_text: OnText | None) -> Any: ...

    def answer_window(
        self, data: list[Datum], settings: Mapping[str, Any], batch_size: int | None
    ) -> list[Answered]: ...

    def close(self) -> None: ...


class Session:
    """Made by `Zoo.session`. Threads can share it. Close it, or use it in a `with` block."""

    def __init__(self, model: Model, backend: str, engine: Engine, /) -> None:
        self._model = model
        self._backend = backend
        self._engine: Engine | None = engine
        self._calls = 0
        self._idle = threading.Condition()

    @property
    def model(self) -> Model:
        return self._model

    @property
    def backend(self) -> str:
        """Its name, with any options."""
        return self._backend

    def run(self, inputs: Mapping[str, Any], *, graph: str | None = None) -> dict[str, Any]:
        """Every output by name. Inputs are bound by name, and cast where that loses nothing."""
        if not isinstance(inputs, Mapping):
            names = ", ".join(f"{info.name!r}: ..." for info in self.model.graphs[0].inputs)
            raise UsageError("the inputs have to be given by name", f"call run({{{names}}})")
        with self._in_use() as engine:
            return engine.run(inputs, graph)

    def predict(
        self,
        *,
        text: str | Sequence[str] | None = None,
        text_pair: str | Sequence[str] | None = None,
        image: Any = None,
        audio: Any = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        labels: Sequence[str] | None = None,
        top_k: int | None = None,
        max_new_tokens: int | None = None,
        on_text: Callable[[str], object] | None = None,
        **settings: Any,
    ) -> Any:
        """The answer of the model's task, as `zoo run --json` gives it.

        Several texts, pictures or sounds give a list of answers, unless the task reads its texts
        together. `text_pair` has the second text of each pair. A chat model takes `messages` in
        place of a text. `labels`, `top_k`, `max_new_tokens` and any further keywords are the task's
        settings.

        Where the answer is text, `on_text` is called with each piece as it is written.
        """
        with self._in_use() as engine:
            request = make_request(
                self.model,
                text=text,
                text_pair=text_pair,
                image=image,
                audio=audio,
                messages=messages,
                labels=labels,
                top_k=top_k,
                max_new_tokens=max_new_tokens,
                **settings,
            )
            return engine.predict(request, on_text)

    def predict_many(
        self,
        items: str | os.PathLike[str] | Iterable[Any],
        *,
        batch_size: int | None = None,
        **settings: Any,
    ) -> Iterator[Any]:
        """What `predict` gives for each item, in order, from batches. It reads as it goes.

        An item is a string, or a dict of `predict`'s arguments. In place of items, give a path as
        `--data` takes it. A bad item has its `ZooError` in place of an answer.
        """
        from zoo._runtime.answers import check_batch_size, in_windows
        from zoo._runtime.data import of_python, read_data

        def answer(data: list[Datum]) -> list[Answered]:
            with self._in_use() as engine:
                return engine.answer_window(data, settings, batch_size)

        check_batch_size(batch_size)
        answer([])  # A wrong setting is told now, and not when the first answer is asked for.
        # An empty file is a mistake, and an empty list is not.
        data = read_data(items) if isinstance(items, str | os.PathLike) else of_python(items)
        answers = in_windows(self.model, answer, data, batch_size)
        return (answered.fault or answered.answer for answered in answers)

    def close(self) -> None:
        """Free the runtime, once the calls that other threads have under way are answered."""
        with self._idle:
            engine, self._engine = self._engine, None
            self._idle.wait_for(lambda: not self._calls)
        if engine is not None:
            engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _in_use(self) -> Iterator[Engine]:
        with self._idle:
            if (engine := self._engine) is None:
                raise UsageError("the session is closed", "open another with Zoo.session")
            self._calls += 1
        try:
            yield engine
        finally:
            with self._idle:
                self._calls -= 1
                self._idle.notify_all()
