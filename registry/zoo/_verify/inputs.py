"""Inputs for a graph that comes without any: several shapes, with padded rows."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches numpy the names of ONNX's narrow types
import numpy as np

from zoo._base.errors import ZooError
from zoo._types.backends import Session
from zoo._types.model import GraphInfo, TensorInfo, ValueRange
from zoo._verify.case_files import dim_sizes
from zoo._verify.sizes import USUAL, Shapes, dim_roles, input_shapes, sizes_in
from zoo._verify.tolerance import Array

_MAX_ELEMENTS = 2**28
_MOST_AXES = 32
_CONTAINER = re.compile(r"(seq|optional|map)\((.*)\)")

_SAMPLE_RATE = re.compile(r"sr|sampl(e|ing)_?rate", re.IGNORECASE)
_LENGTHS = re.compile(r"(^|_)len(gth)?s?$", re.IGNORECASE)

_LONGEST_PROMPT = 1024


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
        if info.name not in graph.values:
            if is_setting(info) and _SAMPLE_RATE.fullmatch(info.name):
                valid = ValueRange(16_000, 16_000)
            elif is_length(info) and (length := _row_length(graph, shapes)):
                valid = ValueRange(length, length)
            elif positive or is_setting(info):
                valid = ValueRange(0.1, 1) if "float" in info.dtype else ValueRange(1, 1)
        inputs[info.name] = _value(random, info.dtype, shape, valid, seed)
    return inputs


def shapes_of(inputs: Mapping[str, Any]) -> Shapes:
    return {name: value.shape for name, value in inputs.items() if isinstance(value, np.ndarray)}


def is_setting(info: TensorInfo) -> bool:
    """A lone number, such as a temperature or a count."""
    return info.shape in ((), (1,))


def is_length(info: TensorInfo) -> bool:
    """It tells how much of each row of another input is no padding."""
    is_vector = info.shape is not None and len(info.shape) == 1
    return is_vector and info.dtype in ("int32", "int64") and bool(_LENGTHS.search(info.name))


def _row_length(graph: GraphInfo, shapes: Shapes) -> int | None:
    """The shortest free axis that is no batch, which is a valid length for any of them."""
    roles = dim_roles(graph)
    sizes = sizes_in(graph, shapes).items()
    return min((size for dim, size in sizes if roles[dim] not in ("batch", "past")), default=None)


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


def with_own_past(graph: GraphInfo, inputs: dict[str, Any], original: Session) -> dict[str, Any]:
    """The inputs, with a past from a made-up prompt. They stay as they are if that cannot be."""
    roles, sizes = dim_roles(graph), dim_sizes(graph, inputs)
    length = next((sizes[dim] for dim, role in roles.items() if role == "past"), 0)
    outputs = {info.name for info in graph.outputs}
    pairs = {name: name.replace("past_key_values", "present") for name in inputs}
    pairs = {past: present for past, present in pairs.items() if present in outputs - {past}}
    if not pairs or not 0 < length <= _LONGEST_PROMPT:
        return inputs
    changed = {"past": 0, "length": length, "total": length}
    pins = {dim: changed.get(role, sizes[dim]) for dim, role in roles.items() if dim in sizes}
    drawn = draw(graph, input_shapes(graph, USUAL[0], pins), seed=3 * length)
    prompt = inputs | {
        info.name: drawn[info.name]
        for info in graph.inputs
        if any(roles.get(str(dim)) in changed for dim in info.shape or ())
    }
    try:
        computed = original.run({name: value.copy() for name, value in prompt.items()})
    except Exception:
        return inputs
    own = {past: computed[present] for past, present in pairs.items() if present in computed}
    own = {name: v.copy() for name, v in own.items() if v.shape == inputs[name].shape}
    return _padded_on_the_left(inputs | own, length)


def _padded_on_the_left(inputs: dict[str, Any], past: int) -> dict[str, Any]:
    """The inputs, with the start of the last row's past masked, as in a batch of prompts.

    The new tokens are not, since runtimes differ on a token that has nothing to attend to.
    """
    mask = inputs.get("attention_mask")
    if mask is None or mask.ndim != 2 or len(mask) < 2 or mask.shape[1] <= past:
        return inputs
    mask = mask.copy()
    mask[-1] = np.arange(mask.shape[1]) >= (past + 1) // 2
    return inputs | {"attention_mask": mask}
