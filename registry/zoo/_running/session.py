"""The public session: a model loaded on one backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, Self

from zoo._errors import UsageError

if TYPE_CHECKING:
    from zoo._model import Model


class Engine(Protocol):
    def run(self, inputs: Mapping[str, Any], graph: str | None) -> dict[str, Any]: ...

    def predict(self, text: str | Sequence[str], top_k: int) -> Any: ...

    def close(self) -> None: ...


class Session:
    """Made by `Zoo.session`. Threads can share it. Close it, or use it in a `with` block."""

    def __init__(self, model: Model, backend: str, engine: Engine) -> None:
        self.model = model
        self.backend = backend
        self._engine: Engine | None = engine

    def run(self, inputs: Mapping[str, Any], *, graph: str | None = None) -> dict[str, Any]:
        """Every output by name. Inputs are bound by name, and cast where that loses nothing."""
        return self._open().run(inputs, graph)

    def predict(self, *, text: str | Sequence[str], top_k: int = 5) -> Any:
        """The answer of the model's task, as `zoo run --json` gives it."""
        return self._open().predict(text, top_k)

    def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> Engine:
        if self._engine is None:
            raise UsageError("the session is closed", "open another with Zoo.session")
        return self._engine
