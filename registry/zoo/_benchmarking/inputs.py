"""What a contender is timed on. Runs in a worker."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo._model import GraphInfo
from zoo._tasks.cache import BRANCH, carried
from zoo._verification.inputs import draw
from zoo._verification.shapes import Shapes


def seeded_inputs(graph: GraphInfo, shapes: Shapes, *, positive: bool = False) -> dict[str, Any]:
    inputs = draw(graph, shapes, seed=0, positive=positive)
    if BRANCH in inputs:
        has_past = all(inputs[name].size for name in carried(graph))
        inputs[BRANCH] = np.full_like(inputs[BRANCH], has_past)
    return inputs


def shapes_of(inputs: Mapping[str, Any]) -> Shapes:
    return {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}


def on_the_host(value: Any) -> Any:
    """A runtime may answer before its device has finished. Reading the values waits for it."""
    if type(value) is np.ndarray or value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: on_the_host(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [on_the_host(item) for item in value]
    return np.asarray(value)
