"""Checking a user's tensors against a graph's inputs."""

import difflib
import warnings
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401 - it teaches numpy the names of ONNX's narrow types
import numpy as np

from zoo._base.errors import ZooError
from zoo._base.formulas import is_broken
from zoo._types.kv_cache import empty_cache, is_cache
from zoo._types.model import GraphInfo, TensorInfo, described, missed_limit

Array = np.ndarray[Any, Any]

_USUAL_VALUES = {
    "attention_mask": "attention_mask is all ones where nothing is padded; ",
    "token_type_ids": "token_type_ids is all zeros for a single text; ",
}


class Binder:
    """`bind` for a graph that is called often. Arrays like the last that fitted are let through."""

    def __init__(self, graph: GraphInfo) -> None:
        self._graph = graph
        self._fitting: tuple[object, ...] | None = None

    def __call__(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if any(type(value) is not np.ndarray for value in given.values()):
            return bind(self._graph, given)
        layout = tuple((name, value.dtype, value.shape) for name, value in given.items())
        if layout == self._fitting:
            return dict(given)
        bound = bind(self._graph, given)
        if len(bound) == len(given) and all(bound.get(name) is given[name] for name in given):
            self._fitting = layout
        return bound


def bind(graph: GraphInfo, given: Mapping[str, Any]) -> dict[str, Any]:
    """The graph's inputs in its own types. Outputs are passed over, so an io.npz can be fed."""
    given = _with_keys(graph, _with_cache(graph, given))
    _check_names(graph, given)
    bound = {}
    dims: dict[str, tuple[int, str]] = {}
    for info in graph.inputs:
        if "(" in info.dtype:  # A sequence, map or optional value, which the runtime checks.
            bound[info.name] = given.get(info.name)
            continue
        array = _as_rows(_as_array(given[info.name], info), info)
        _check_shape(graph, info, array.shape, dims)
        if (cast := cast_losslessly(array, info.dtype)) is None:
            raise _wrong_type(info, array)
        bound[info.name] = cast
    for condition in graph.conditions:
        if is_broken(condition, sizes := {dim: size for dim, (size, _) in dims.items()}):
            found = ", ".join(f"{dim} is {size}" for dim, size in sizes.items() if dim in condition)
            raise ZooError(
                f"{found}, and the model needs {condition}", "cut or pad an input to fit"
            )
    return bound


def cast_losslessly(array: Array, dtype: str) -> Array | None:
    """The array as `dtype`, or None if any value would change."""
    if dtype == "string":
        return _as_strings(array)
    if array.dtype.kind in "OUSTMm" or array.dtype.names:
        return None
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "V" and array.dtype.name.startswith("void"):
        # An .npz keeps the bytes of bfloat16 and its like, but not the name.
        return array.view(dtype) if array.itemsize == np.dtype(dtype).itemsize else None
    with warnings.catch_warnings(action="ignore"):
        cast = array.astype(dtype)
        unchanged = (cast.astype(array.dtype) == array) & (cast == array)
        unchanged |= (cast != cast) & (array != array)
    return cast if unchanged.all() else None


def shape_fits(info: TensorInfo, shape: tuple[int, ...]) -> bool:
    if info.shape is None:
        return True
    return len(shape) == len(info.shape) and all(
        size == dim or not isinstance(dim, int) for dim, size in zip(info.shape, shape, strict=True)
    )


def _with_cache(graph: GraphInfo, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """A decoder's cache is empty if it is left out whole."""
    first = next((info for info in graph.inputs if not is_cache(info.name)), None)
    if first is None or first.name not in given or not any(is_cache(i.name) for i in graph.inputs):
        return given
    rows = _as_array(given[first.name], first).shape[:1]
    empty = empty_cache(graph, rows[0] if rows else 1)
    return given if any(name in given for name in empty) else {**given, **empty}


def _with_keys(graph: GraphInfo, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Where a graph takes `name` and `name.keys`, a dictionary or a list of them gives both."""
    names = {info.name for info in graph.inputs}
    spread = {}
    for name, value in given.items():
        if f"{name}.keys" not in names:
            continue
        rows = value if isinstance(value, list | tuple) else [value]
        if rows and all(isinstance(row, Mapping) for row in rows):
            keys = list(dict.fromkeys(key for row in rows for key in row))
            spread[name] = [[row.get(key, 0) for key in keys] for row in rows]
            spread[f"{name}.keys"] = keys
    return {**given, **spread} if spread else given


def _as_rows(array: Array, info: TensorInfo) -> Array:
    """One row of a table needs no batch axis: a lone value, or a vector of doubles."""
    shape = info.shape or ()
    is_table = shape[:1] == ("batch",) and (len(shape) == 1 or info.dtype == "float64")
    return array[None] if is_table and array.ndim == len(shape) - 1 else array


def _as_array(value: Any, info: TensorInfo) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ZooError(
            f"{info.name} is no array: {error}", "give a numpy array, or rows of equal length"
        ) from error
    # Python's floats state no precision, so there is none to lose.
    plain_floats = type(value) in (list, tuple, float) and array.dtype == np.float64
    return array.astype(info.dtype) if plain_floats and "float" in info.dtype else array


def _as_strings(array: Array) -> Array | None:
    if array.dtype.kind not in "OUST" and array.size:
        return None
    try:
        items = [
            item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()
        ]
    except UnicodeDecodeError:
        return None
    if not all(isinstance(item, str) for item in items):
        return None
    return np.array(items, object).reshape(array.shape)


def _wrong_type(info: TensorInfo, array: Array) -> ZooError:
    if info.dtype == "string":
        return ZooError(f"{info.name} is {array.dtype}, and the model takes text", "give strings")
    if array.dtype.kind in "UST":
        return ZooError(
            f"{info.name} is text, and the model takes {described(info)}",
            "text goes to --text, or to predict(text=...)",
        )
    return ZooError(
        f"{info.name} is {array.dtype}, and its values would change as {info.dtype}",
        f"convert it yourself if that is meant: {info.name}.astype('{info.dtype}')",
    )


def _check_names(graph: GraphInfo, given: Mapping[str, Any]) -> None:
    names = [info.name for info in graph.inputs]
    if len(given) == len(names) and all(name in given for name in names):
        return
    known = {*names, *(output.name for output in graph.outputs)}
    unknown = [name for name in given if name not in known]
    missing = [
        info.name
        for info in graph.inputs
        if info.name not in given and not info.dtype.startswith("optional")
    ]
    takes = "the model takes " + ", ".join(f"{i.name} {described(i)}" for i in graph.inputs)
    if unknown:
        advice = _advice_on_extra(str(unknown[0]), missing)
        raise ZooError(f"the model has no input called {unknown[0]}", advice + takes)
    if missing:
        advice = "".join(_USUAL_VALUES.get(name, "") for name in missing)
        if any(name.endswith(".keys") for name in missing):
            advice += "a dictionary is its values as NAME and its keys as NAME.keys; "
        raise ZooError(f"no value is given for {', '.join(missing)}", advice + takes)


def _advice_on_extra(name: str, missing: list[str]) -> str:
    if nearest := difflib.get_close_matches(name, missing, n=1):
        return f"did you mean {nearest[0]}? "
    if name == "token_type_ids":
        return (
            "some tokenizers give it to models that do not use it: leave it out, as "
            "tokenizer(text, return_token_type_ids=False) does; "
        )
    if name.startswith("arr_"):
        return "name each array, as in numpy.savez(path, name=array); "
    return "" if missing else "leave it out; "


def _check_shape(
    graph: GraphInfo, info: TensorInfo, shape: tuple[int, ...], dims: dict[str, tuple[int, str]]
) -> None:
    if not shape_fits(info, shape):
        lacks_batch = shape_fits(info, (1, *shape))
        raise ZooError(
            f"{info.name} has the shape {list(shape)}, and the model takes {described(info)}",
            f"add the batch axis: {info.name}[None]"
            if lacks_batch
            else "reshape it; `zoo show NAME` lists every input",
        )
    for dim, size in zip(info.shape or (), shape, strict=False):
        # Producers reuse placeholders such as `?` and `None` for sizes that have nothing in common.
        if not isinstance(dim, str) or dim not in {*graph.dims, "batch", "batch_size"}:
            continue
        first_size, first_input = dims.setdefault(dim, (size, info.name))
        if size != first_size:
            raise ZooError(
                f"{dim} is {size} in {info.name} but {first_size} in {first_input}",
                f"give every input the same {dim}",
            )
        valid = graph.dims.get(dim)
        if valid is not None and not valid.allows(size):
            raise ZooError(
                f"{dim} is {size} in {info.name}, and the model takes {missed_limit(valid, size)}",
                "cut or pad the input to fit",
            )
