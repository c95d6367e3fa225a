"""Values into and out of ONNX Runtime, whose binding knows only numpy's own types."""

import ctypes
from typing import Any

import numpy as np
import onnxruntime

from zoo_plugins.backends.arrays import PLAIN_DTYPES, normalised

_PLAIN_TENSORS = frozenset(
    f"tensor({name})"
    for name in ["bool", "string", "float16", "float", "double"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


def needs_ort_value(onnx_type: str) -> bool:
    """Whether an output of this type would be refused, or come back as bare bytes."""
    return onnx_type.startswith("tensor(") and onnx_type not in _PLAIN_TENSORS


def to_feed(value: Any) -> Any:
    """The form of an input that onnxruntime reads correctly."""
    if type(value) is np.ndarray and value.dtype in PLAIN_DTYPES:
        return value
    if isinstance(value, list):
        return [to_feed(item) if isinstance(item, np.ndarray) else item for item in value]
    if value is None or isinstance(value, dict):
        return value
    # onnxruntime reads past the end of fixed-width bytes, and takes the repr of the others.
    array = normalised(np.asarray(value))
    return array if array.dtype == object or array.dtype in PLAIN_DTYPES else _packed(array)


def to_ort_value(value: Any) -> Any:
    feed = to_feed(value)
    if isinstance(feed, onnxruntime.OrtValue):
        return feed
    return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(feed, order="C"))


def from_ort_value(value: Any) -> Any:
    if not needs_ort_value(value.data_type()):
        return value.numpy().copy()
    import onnx  # Slow to import, and only these rare types need it.

    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return onnx.numpy_helper.to_array(tensor)


def _packed(array: np.ndarray) -> Any:
    """An ml_dtypes array in ONNX's layout, where two 4-bit values share a byte."""
    import onnx

    tensor = onnx.numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    data = tensor.raw_data
    ctypes.memmove(value.data_ptr(), data, min(len(data), value.tensor_size_in_bytes()))
    return value
