"""The operators of `ai.onnx.ml` that the evaluator lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo_plugins.backends.reference.kernel import Node, operator

_DOMAIN = "ai.onnx.ml"


def zip_map(
    node: Node,
    scores: np.ndarray,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(scores).tolist()]


def category_mapper(
    node: Node,
    x: np.ndarray,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int,
    default_string: str,
) -> np.ndarray:
    if x.dtype == np.int64:
        names = dict(zip(cats_int64s, cats_strings, strict=True))
        return np.array([names.get(key, default_string) for key in x.flat], object).reshape(x.shape)
    codes = dict(zip(cats_strings, cats_int64s, strict=True))
    return np.array([codes.get(key, default_int64) for key in x.flat], np.int64).reshape(x.shape)


def cast_map(
    node: Node, x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int
) -> np.ndarray:
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    if cast_to == "TO_STRING":
        values = (x.get(key, "0.f") for key in keys)
        return np.array([[v if isinstance(v, str) else f"{v:f}" for v in values]], object)
    numbers = np.array([[float(x.get(key, 0)) for key in keys]])
    return numbers.astype(np.int64 if cast_to == "TO_INT64" else np.float32)


OPERATORS = (
    operator("ZipMap", zip_map, _DOMAIN),
    operator("CategoryMapper", category_mapper, _DOMAIN),
    operator("CastMap", cast_map, _DOMAIN),
)
