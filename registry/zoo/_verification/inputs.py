"""Inputs for a graph that comes without any: several shapes, with padded rows."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches numpy the names of ONNX's narrow types
import numpy as np

from zoo._errors import ZooError
from zoo._model import DimRange, GraphInfo, TensorInfo, ValueRange
from zoo._verification.compare import Array

# Batch, other axes, and the axes of a picture, which strided layers need to be larger.
_SHAPES = ((1, 7, 64), (3, 13, 96), (2, 29, 128))
_LONGEST = 512
_LONG_CASE_ELEMENTS = 2**24
_MAX_ELEMENTS = 2**28
_CONTAINER = re.compile(r"(seq|optional|map)\((.*)\)")


def drawn_inputs(graph: GraphInfo, pins: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    """The same inputs each time. A graph of fixed shapes gets other values in each."""
    for seed, sizes in enumerate(_SHAPES):
        yield _draw(graph, _dim_sizes(graph, sizes) | dict(pins), sizes, seed)


def long_inputs(graph: GraphInfo, pins: Mapping[str, int]) -> dict[str, Any] | None:
    """One row near the model's length limit, where there is one, for what short rows miss."""
    limits = {name: r.high for name, r in graph.dims.items() if r.high and name not in pins}
    if not limits:
        return None
    widths = [
        math.prod(dim for dim in output.shape or () if isinstance(dim, int))
        for output in graph.outputs
    ]
    longest = min(_LONGEST, _LONG_CASE_ELEMENTS // max(1, sum(widths)))
    sizes = {name: max(graph.dims[name].low, min(high, longest)) for name, high in limits.items()}
    return _draw(graph, _dim_sizes(graph, _SHAPES[0]) | sizes | dict(pins), _SHAPES[0], seed=99)


def value_range(graph: GraphInfo, info: TensorInfo) -> ValueRange:
    if info.name in graph.values:
        return graph.values[info.name]
    # 0 and 1 are valid as nearly any index.
    return ValueRange(-1, 1) if "float" in info.dtype else ValueRange(0, 1)


def _dim_sizes(graph: GraphInfo, sizes: tuple[int, int, int]) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for info in graph.inputs:
        for axis, dim in enumerate(info.shape or ()):
            if isinstance(dim, str) and dim not in chosen:
                valid = graph.dims.get(dim, DimRange())
                size = max(valid.low, _size_for(info, axis, sizes))
                chosen[dim] = min(size, valid.high or size)
    return chosen


def _size_for(info: TensorInfo, axis: int, sizes: tuple[int, int, int]) -> int:
    assert info.shape is not None
    name = str(info.shape[axis]).lower()
    if "batch" in name or (axis == 0 and not re.search("seq|len|time", name)):
        return sizes[0]
    if "channel" in name:
        return 3
    is_picture = len(info.shape) >= 4 and not re.search("seq|len|past", name)
    return sizes[2] if is_picture else sizes[1]


def _draw(
    graph: GraphInfo, dims: Mapping[str, int], sizes: tuple[int, int, int], seed: int
) -> dict[str, Any]:
    random = np.random.default_rng(seed)
    inputs = {}
    for info in graph.inputs:
        shape = tuple(
            dims[dim]
            if isinstance(dim, str)
            else _size_for(info, axis, sizes)
            if dim is None
            else dim
            for axis, dim in enumerate(info.shape or ())
        )
        if info.shape is None:
            shape = sizes[:2]
        if math.prod(shape) > _MAX_ELEMENTS:
            raise ZooError(f"the input {info.name} of shape {list(shape)} is too large to make up")
        inputs[info.name] = _value(random, info.dtype, shape, value_range(graph, info), seed)
    return inputs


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
