"""A stored model loaded in this process: the caller's, or a worker's."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import send_text, warn
from zoo._plugins.choice import Choice
from zoo._runtime.answers import Answered, answer_window
from zoo._runtime.backend import Runtime, cause_of, strays_in_words
from zoo._runtime.datum import Datum
from zoo._runtime.inputs import Binder
from zoo._runtime.overflow import FLOAT16_NAMES, overflowed_output
from zoo._runtime.predictor import Predictor
from zoo._runtime.request import Request
from zoo._types.model import Model
from zoo._types.specs import BackendSpec
from zoo._types.tasks import OnText


class LocalSession:
    def __init__(self, model: Model, backend: Choice[BackendSpec], outdated: bool) -> None:
        self._loaded = loaded = LoadedModel(model, backend, refuses_overflow=True)
        self._predictor = Predictor(
            model, loaded.run, loaded.run_unchecked, outdated, loaded.precision
        )

    def run(self, inputs: Mapping[str, Any], graph: str | None = None) -> dict[str, Any]:
        return self._loaded.run(graph, inputs)

    def predict(self, request: Request, on_text: OnText | None = send_text) -> Any:
        """By default, which is for a worker, text goes to the caller as it is written."""
        return self._predictor.answer(request, on_text)

    def answer_window(
        self, data: list[Datum], settings: Mapping[str, Any], batch_size: int | None
    ) -> list[Answered]:
        return answer_window(self._predictor, data, settings, batch_size)

    def close(self) -> None:
        self._loaded.close()


class LoadedModel:
    """All of a model's graphs on one backend. A judge wants to see an overflow, and a user not."""

    def __init__(
        self, model: Model, backend: Choice[BackendSpec], *, refuses_overflow: bool = False
    ) -> None:
        self._model, self._backend = model, backend
        self._binders = {graph.name: Binder(graph) for graph in model.graphs}
        with ExitStack() as cleanup:
            try:
                runtime = Runtime(backend)
                self._loaded = {
                    graph.name: cleanup.enter_context(runtime.load(Path(graph.path)))
                    for graph in model.graphs
                }
            except (Unavailable, UsageError):
                raise
            except Exception as error:
                raise self._refusal("load", error) from error
            self._cleanup = cleanup.pop_all()
        self.precision = runtime.precision
        self._may_overflow = {
            graph.name
            for graph in model.graphs
            if refuses_overflow and {graph.precision, runtime.precision} & {*FLOAT16_NAMES}
        }
        # A backend has to promise that its sessions can be shared; most cannot.
        self._turn = nullcontext() if runtime.thread_safe else threading.Lock()
        self._unplaced = set(self._loaded)

    def run(self, graph: str | None, inputs: Mapping[str, Any]) -> dict[str, Any]:
        graph = self._model.graphs[0].name if graph is None else graph
        if (binder := self._binders.get(graph)) is None:
            raise UsageError(f"there is no graph {graph}", f"choose from {', '.join(self._loaded)}")
        return self.run_unchecked(graph, binder(inputs))

    def run_unchecked(self, graph: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            with self._turn:
                outputs = dict(self._loaded[graph].run(inputs))
                # A backend may learn where its nodes run only by running them.
                strays = self._loaded[graph].strays() if graph in self._unplaced else None
        except Exception as error:
            raise self._refusal("run", error) from error
        if graph in self._may_overflow and (output := overflowed_output(inputs, outputs)):
            raise ZooError(
                f"{self._model.name} gives NaN or infinity for {output} on {self._backend}, "
                "in float16, which overflows past 65504",
                "run it in float32, or check the scale of the inputs",
            )
        self._unplaced.discard(graph)
        if strays:
            self._tell_of(strays, graph)
        return outputs

    def close(self) -> None:
        self._cleanup.close()

    def _tell_of(self, strays: Mapping[str, str], graph: str) -> None:
        name = self._model.name
        part = f"the {graph} of {name}" if len(self._loaded) > 1 else name
        warn(
            f"in {part}, {strays_in_words(strays.values(), self._loaded[graph].device)}; "
            f"`zoo coverage report {name} --backend {self._backend}` names the operators"
        )

    def _refusal(self, verb: str, error: Exception) -> ZooError:
        name = self._model.name
        hint = f"`zoo coverage report {name}` shows where it runs, and what is in the way"
        if verb == "run":
            hint = f"check the values and shapes of the inputs; {hint}"
        return ZooError(f"{self._backend} cannot {verb} {name}: {cause_of(error)}", hint)
