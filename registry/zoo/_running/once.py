"""`zoo run`: load a model, answer once, and leave. Runs in a worker."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from zoo._contract.specs import BackendSpec
from zoo._documents import replacing
from zoo._events import progress, send_text
from zoo._host.targets import Choice
from zoo._model import Model, TensorInfo
from zoo._npz import as_arrays, read_npz, write_npz
from zoo._results import RunResult
from zoo._running.binding import bind
from zoo._running.local import LocalSession
from zoo._tasks.request import Request

_Run = Callable[[str, Mapping[str, Any]], Mapping[str, Any]]


def run_once(
    model: Model,
    backend: Choice[BackendSpec],
    request: Request | None,
    inputs: Path | None,
    output: Path | None,
) -> RunResult:
    # A wrong name or shape is told before the wait for the model.
    bound = bind(model.graphs[0], read_npz(inputs)) if inputs else {}
    progress(f"loading {model.name} on {backend}")
    session = LocalSession(model, backend)
    progress(f"running {model.name}")
    outputs: dict[str, Any] = {}

    def keeping(run: _Run) -> _Run:
        def kept(graph: str, values: Mapping[str, Any]) -> Mapping[str, Any]:
            outputs.update(latest := run(graph, values))
            return latest

        return kept

    if request is None:
        result = outputs = session.run(bound)
    else:
        from zoo._tasks.predictor import Predictor

        checked = keeping(lambda graph, values: session.run(values, graph))
        predictor = Predictor(model, checked, keeping(session.run_unchecked))
        result = predictor.answer(request, send_text)
    arrays = as_arrays(outputs)
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        is_device = output.exists() and not output.is_file()
        with nullcontext(output) if is_device else replacing(output) as path:
            write_npz(path, arrays)
    return RunResult(
        result=result,
        task=None if request is None else model.task,
        outputs=tuple(
            TensorInfo(name, "string" if a.dtype.kind in "OU" else a.dtype.name, a.shape)
            for name, a in arrays.items()
        ),
    )
