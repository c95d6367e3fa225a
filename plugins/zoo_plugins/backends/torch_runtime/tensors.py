"""ONNX's element types in torch, and arrays to tensors and back."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import onnx_ir as ir
import torch

Tensor: TypeAlias = torch.Tensor

HOST = torch.device("cpu")
HALVES = (torch.float16, torch.bfloat16)
DTYPES: dict[int, Any] = {
    ir.DataType.BOOL: torch.bool,
    ir.DataType.FLOAT16: torch.float16,
    ir.DataType.BFLOAT16: torch.bfloat16,
    ir.DataType.FLOAT: torch.float32,
    ir.DataType.DOUBLE: torch.float64,
    ir.DataType.INT8: torch.int8,
    ir.DataType.INT16: torch.int16,
    ir.DataType.INT32: torch.int32,
    ir.DataType.INT64: torch.int64,
    ir.DataType.UINT8: torch.uint8,
    ir.DataType.UINT16: torch.uint16,
    ir.DataType.UINT32: torch.uint32,
    ir.DataType.UINT64: torch.uint64,
}


def to_tensor(array: np.ndarray) -> Tensor:
    """Shares the array's memory where torch can."""
    if not (array.flags.writeable and array.flags.aligned) or min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: Tensor) -> np.ndarray:
    """Shares the memory of a tensor that is on the host."""
    array: np.ndarray
    if tensor.dtype == torch.bfloat16:
        array = tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    else:
        array = tensor.numpy()
    return array


def view_key(x: Tensor) -> Hashable:
    """Equal for views of the same elements, as when layers share a weight. Valid while it lives."""
    return x.data_ptr(), x.dtype, x.shape, x.stride()


def widened(x: Tensor) -> Tensor:
    """Half precision as float32, for arithmetic of several steps that should round once."""
    return x.float() if x.dtype in HALVES else x
