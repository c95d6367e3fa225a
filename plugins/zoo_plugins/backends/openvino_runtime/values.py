"""Values into and out of OpenVINO, whose binding shows narrow types as other numpy types."""

from typing import Any

import numpy as np
import onnx
import openvino

from zoo.plugin import ZooError
from zoo_plugins.backends.arrays import PLAIN_DTYPES

_NARROW_TYPES: dict[int, Any] = {
    onnx.TensorProto.BFLOAT16: openvino.Type.bf16,
    onnx.TensorProto.FLOAT8E4M3FN: openvino.Type.f8e4m3,
    onnx.TensorProto.FLOAT8E5M2: openvino.Type.f8e5m2,
    onnx.TensorProto.FLOAT8E8M0: openvino.Type.f8e8m0,
    onnx.TensorProto.FLOAT4E2M1: openvino.Type.f4e2m1,
    onnx.TensorProto.INT4: openvino.Type.i4,
    onnx.TensorProto.UINT4: openvino.Type.u4,
    onnx.TensorProto.UINT2: openvino.Type.u2,
}


def to_tensor(array: np.ndarray) -> Any:
    """A copy, since OpenVINO may write into an input, and keeps it until the next run."""
    shape = openvino.Shape(array.shape)
    if array.dtype == object:
        tensor = openvino.Tensor(openvino.Type.string, shape)
        tensor.str_data = array.ravel().tolist()
    elif array.dtype in PLAIN_DTYPES:
        # By name: numpy has two 64-bit integer types, and OpenVINO knows one.
        tensor = openvino.Tensor(openvino.Type(np.dtype(array.dtype.name)), shape)
        tensor.data[...] = array
    else:
        packed = onnx.numpy_helper.from_array(array)
        if packed.data_type not in _NARROW_TYPES:
            raise ZooError(f"OpenVINO takes no {array.dtype} tensors")
        tensor = openvino.Tensor(_NARROW_TYPES[packed.data_type], shape)
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(packed.raw_data, np.uint8)
    return tensor


def from_tensor(tensor: Any) -> Any:
    """A copy, since the next run writes into the same memory."""
    shape = tuple(tensor.shape)
    if tensor.element_type == openvino.Type.string:
        texts = [text.decode() for text in tensor.bytes_data.flat] if tensor.size else []
        return np.array(texts, dtype=object).reshape(shape)
    for onnx_type, narrow in _NARROW_TYPES.items():
        if tensor.element_type == narrow:
            data = tensor.data.tobytes()
            packed = onnx.TensorProto(data_type=onnx_type, dims=shape, raw_data=data)
            return onnx.numpy_helper.to_array(packed)
    return tensor.data.copy()
