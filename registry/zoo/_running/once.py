"""`zoo run`: load a model, answer once, and leave. Runs in a worker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo._contract.specs import BackendSpec
from zoo._events import progress
from zoo._host.targets import Choice
from zoo._model import Model, TensorInfo
from zoo._npz import as_arrays, read_npz, write_npz
from zoo._results import RunResult
from zoo._running.binding import bind
from zoo._running.local import LocalSession


def run_once(
    model: Model,
    backend: Choice[BackendSpec],
    text: Sequence[str] | None,
    inputs: Path | None,
    output: Path | None,
    top_k: int,
) -> RunResult:
    # A wrong name or shape is told before the wait for the model.
    bound = bind(model.graphs[0], read_npz(inputs)) if inputs else {}
    progress(f"loading {model.name} on {backend}")
    session = LocalSession(model, backend)
    progress(f"running {model.name}")
    outputs: dict[str, Any] = {}

    def run(graph: str | None, values: Mapping[str, Any]) -> Mapping[str, Any]:
        outputs.update(session.run(values, graph))
        return dict(outputs)

    if text is None:
        result = run(None, bound)
    else:
        from zoo._tasks.predictor import Predictor

        result = Predictor(model, run).predict(text=text, top_k=top_k)
    arrays = as_arrays(outputs)
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_npz(output, arrays)
    return RunResult(
        result=result,
        task=None if text is None else model.task,
        outputs=tuple(TensorInfo(name, a.dtype.name, a.shape) for name, a in arrays.items()),
    )
