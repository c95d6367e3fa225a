"""Inputs for a graph that comes without any: several shapes, with padded rows."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches numpy the names of ONNX's narrow types
import numpy as np

from zoo._errors import ZooError
from zoo._model import GraphInfo, TensorInfo, ValueRange
from zoo._verification.compare import Array
from zoo._verification.shapes import USUAL, Shapes, input_shapes

_MAX_ELEMENTS = 2**28
_MOST_AXES = 32
_CONTAINER = re.compile(r"(seq|optional|map)\((.*)\)")


def drawn_inputs(graph: GraphInfo, pins: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """The same inputs each time. A graph of fixed shapes gets other values in each."""
    for seed, sizes in enumerate(USUAL):
        yield draw(graph, input_shapes(graph, sizes, pins), seed)


def value_range(graph: GraphInfo, info: TensorInfo) -> ValueRange:
    if info.name in graph.values:
        return graph.values[info.name]
    # 0 and 1 are valid as nearly any index.
    return ValueRange(-1, 1) if "float" in info.dtype else ValueRange(0, 1)


def draw(graph: GraphInfo, shapes: Shapes, seed: int, *, positive: bool = False) -> dict[str, Any]:
    """With `positive`, values of no known range suit a logarithm, a root or a division."""
    _check_size(shapes)
    random = np.random.default_rng(seed)
    inputs = {}
    for info in graph.inputs:
        shape, valid = shapes[info.name], value_range(graph, info)
        # A lone number is a setting, such as a temperature or a count.
        if info.name not in graph.values and (positive or info.shape in ((), (1,))):
            valid = ValueRange(0.1, 1) if "float" in info.dtype else ValueRange(1, 1)
        inputs[info.name] = _value(random, info.dtype, shape, valid, seed)
    return inputs


def _check_size(shapes: Shapes) -> None:
    total = 0
    for name, shape in shapes.items():
        # numpy also refuses an empty array whose other sizes overflow.
        total += math.prod(filter(None, shape))
        if total > _MAX_ELEMENTS or len(shape) > _MOST_AXES:
            raise ZooError(
                f"the input {name} of shape {list(shape)} is too large to make up: the limit is "
                f"{_MOST_AXES} axes, and {_MAX_ELEMENTS:,} elements in all inputs",
                "choose smaller sizes with --dim, or give inputs and outputs with --bundle",
            )


def _value(
    random: np.random.Generator, dtype: str, shape: tuple[int, ...], valid: ValueRange, seed: int
) -> Any:
    container = _CONTAINER.fullmatch(dtype)
    if container is None:
        return _padded(_tensor(random, dtype, shape, valid, seed), valid, seed)
    if container[1] == "map":
        raise ZooError("the keys of a map input cannot be made up")
    if container[1] == "optional":
        return _value(random, container[2], shape, valid, seed)
    return [_value(random, container[2], shape, valid, seed) for _ in range(2)]


def _tensor(
    random: np.random.Generator, dtype: str, shape: tuple[int, ...], valid: ValueRange, seed: int
) -> Array:
    if dtype == "unknown" or dtype.startswith("sparse"):
        raise ZooError(f"an input of the type {dtype} cannot be made up")
    if dtype == "string":
        return np.asarray(random.choice(["a", "cat", "on the mat", "Zoë"], shape), dtype=object)
    if dtype == "bool" and valid.padding is None and math.prod(shape) == 1:
        return np.full(shape, seed % 2 == 0)  # A switch: take both of its branches.
    if "float" in dtype or "complex" in dtype:
        return np.asarray(random.uniform(valid.low, valid.high, shape)).astype(dtype)
    drawn = random.integers(int(valid.low), int(valid.high), shape, endpoint=True)
    return np.asarray(drawn).astype(dtype)


def _padded(tensor: Array, valid: ValueRange, seed: int) -> Array:
    """Shorten every row but the first by a different amount, and a lone row in later cases."""
    if valid.padding is not None and tensor.ndim >= 2:
        rows, length = tensor.shape[0], tensor.shape[-1]
        for row in range(rows):
            share = row / rows if rows > 1 else (seed % 3) / 3
            tensor[row, ..., max(1, length - round(length * share)) :] = valid.padding
    return tensor
