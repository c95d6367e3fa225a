"""`zoo run`: load a model, answer once, and leave. Runs in a worker."""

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
from zoo._running.kept_outputs import KeptOutputs
from zoo._running.local import LoadedModel
from zoo._tasks.request import Request, one_or_all
from zoo._tasks.truncation import Cut, collected_cuts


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
    loaded = LoadedModel(model, backend)
    progress(f"running {model.name}")
    if request is None:
        result, truncated = loaded.run(None, bound), list[Cut]()
        arrays = as_arrays(result)
    else:
        kept = KeptOutputs(model, values=output is not None)
        result, truncated = _answer(model, loaded, request, kept)
        arrays = kept.arrays()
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
        truncated=tuple(truncated),
    )


def _answer(
    model: Model, loaded: LoadedModel, request: Request, kept: KeptOutputs
) -> tuple[Any, list[Cut]]:
    from zoo._tasks.predictor import Predictor

    predictor = Predictor(model, kept.of_each(loaded.run), kept.of_the_last(loaded.run_unchecked))
    answers, truncated = [], []
    for number, item in enumerate(request.items):
        with collected_cuts() as cuts:
            answers.append(predictor.answer_item(request, item, send_text))
        kept.end_item()
        truncated += [{"item": number, **cut} for cut in cuts]
    return one_or_all(answers), truncated
