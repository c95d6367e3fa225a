"""`zoo run`: load a model, answer once, and leave. Runs in a worker."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.documents import replacing
from zoo._base.events import progress, send_text
from zoo._base.npz import as_arrays, read_npz, write_npz
from zoo._plugins.choice import Choice
from zoo._runtime.cuts import Cut, collected_cuts
from zoo._runtime.drawing import check_drawable, is_picture, save_drawing
from zoo._runtime.inputs import bind
from zoo._runtime.local import LoadedModel
from zoo._runtime.predictor import Predictor, one_or_all, task_and_items
from zoo._runtime.request import Request
from zoo._types.model import Model, TensorInfo
from zoo._types.results import RunResult
from zoo._types.specs import BackendSpec
from zoo._types.tasks import Item, Run, Task


class KeptOutputs:
    """Without `values` it keeps only types and shapes, so that a long input takes no memory."""

    def __init__(self, model: Model, *, values: bool) -> None:
        self._values = values
        self._growing = _growing_outputs(model)
        self._runs: dict[str, list[np.ndarray]] = defaultdict(list)
        self._last_step: Mapping[str, Any] = {}

    def of_each(self, run: Run) -> Run:
        def kept(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
            self._add(outputs := run(graph, inputs))
            return outputs

        return kept

    def of_the_last(self, step: Run) -> Run:
        """For a decoder, each of whose steps repeats the cache of the one before."""

        def kept(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
            self._last_step = step(graph, inputs)
            return self._last_step

        return kept

    def end_item(self) -> None:
        self._add(self._last_step)
        self._last_step = {}

    def arrays(self) -> dict[str, np.ndarray]:
        """An output of one size has a row for each run. Any other is `name.0`, `name.1`, ..."""
        arrays = {}
        for name, runs in self._runs.items():
            are_rows = {array.shape for array in runs} == {(1, *runs[0].shape[1:])}
            if len(runs) == 1:
                arrays[name] = runs[0]
            elif are_rows and name not in self._growing:
                shape = (len(runs), *runs[0].shape[1:])
                arrays[name] = np.concatenate(runs) if self._values else _blank(runs[0], shape)
            else:
                arrays |= {f"{name}.{number}": array for number, array in enumerate(runs)}
        return arrays

    def _add(self, outputs: Mapping[str, Any]) -> None:
        for name, array in as_arrays(outputs).items():
            # A backend may write its next results into the same memory.
            self._runs[name].append(array.copy() if self._values else _blank(array, array.shape))


def _growing_outputs(model: Model) -> set[str]:
    """Their names must not depend on whether two texts happen to be equally long."""
    inputs = (info.shape or () for graph in model.graphs for info in graph.inputs)
    free = {dim for shape in inputs for dim in shape[1:] if isinstance(dim, str)}
    outputs = (info for graph in model.graphs for info in graph.outputs)
    return {info.name for info in outputs if free.intersection((info.shape or ())[1:])}


def _blank(like: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.zeros((), like.dtype), shape)


def run_once(
    model: Model,
    backend: Choice[BackendSpec],
    request: Request | None,
    inputs: Path | None,
    output: Path | None,
    outdated: bool,
) -> RunResult:
    # A wrong name, shape or setting is told before the wait for the model.
    bound = bind(model.graphs[0], read_npz(inputs)) if inputs else {}
    asked = task_and_items(model, request) if request else None
    if draws := output is not None and is_picture(output):
        check_drawable(model, asked)
    progress(f"loading {model.name} on {backend}")
    loaded = LoadedModel(model, backend, refuses_overflow=True)
    progress(f"running {model.name}")
    if asked is None:
        result, truncated = loaded.run(None, bound), list[Cut]()
        arrays = as_arrays(result)
    else:
        kept = KeptOutputs(model, values=output is not None and not draws)
        run, step = kept.of_each(loaded.run), kept.of_the_last(loaded.run_unchecked)
        predictor = Predictor(model, run, step, outdated, remembers=output is None)
        result, truncated = _answer(predictor, *asked, kept)
        arrays = kept.arrays()
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        is_device = output.exists() and not output.is_file()
        with nullcontext(output) if is_device else replacing(output) as path:
            if draws and asked:
                save_drawing(*asked, result, path, output.suffix)
            else:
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
    predictor: Predictor, task: Task, items: Sequence[Item], kept: KeptOutputs
) -> tuple[Any, list[Cut]]:
    answers, truncated = [], []
    for number, item in enumerate(items):
        with collected_cuts() as cuts:
            answers.append(predictor.answer_item(task, item, send_text))
        kept.end_item()
        truncated += [{"item": number, **cut} for cut in cuts]
    return one_or_all(answers), truncated
