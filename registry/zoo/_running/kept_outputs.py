"""What the graphs gave on the way to an answer, for `zoo run --output`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo._model import Model
from zoo._npz import as_arrays
from zoo._tasks.stored_model import Run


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
