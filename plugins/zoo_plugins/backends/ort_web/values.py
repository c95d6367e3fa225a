"""Tensors to and from Node: text as JSON, and numbers as bytes in ONNX's layout."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from zoo_plugins.backends.arrays import PLAIN_DTYPES


def to_message(name: str, array: np.ndarray) -> tuple[dict[str, Any], bytes]:
    """numpy and onnxruntime-web name types alike, and it refuses those that it lacks."""
    listed = {"name": name, "type": array.dtype.name, "dims": array.shape}
    if array.dtype == object:
        return listed | {"type": "string", "texts": array.ravel().tolist(), "size": 0}, b""
    is_plain = array.dtype in PLAIN_DTYPES
    data = array.tobytes() if is_plain else onnx.numpy_helper.from_array(array).raw_data
    return listed | {"size": len(data)}, data


def from_message(listed: Mapping[str, Any], data: bytes) -> np.ndarray:
    kind, shape = listed["type"], listed["dims"]
    if kind == "string":
        return np.array(listed["texts"], dtype=object).reshape(shape)
    return np.frombuffer(data, kind).reshape(shape).copy()
