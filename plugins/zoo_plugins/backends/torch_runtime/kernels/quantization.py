"""Quantising to 8 or 16 bits and back, and products of quantised matrices."""

from typing import Any, Literal

import torch

from zoo_plugins.backends.torch_runtime.kernels.table import ElementType, kernel
from zoo_plugins.backends.torch_runtime.tensors import DTYPES, Tensor


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points in a shape that broadcasts to `x`."""
    if block_size:
        return values.index_select(axis, torch.arange(x.shape[axis], device=x.device) // block_size)
    if values.numel() == 1:
        return values.reshape(())
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _saturated(x: Tensor, dtype: Any) -> Tensor:
    return x.clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


@kernel("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
    saturate: int = 1,
    precision: Literal[0] = 0,
) -> Tensor:
    steps = (x.to(scale.dtype) / _spread(scale, x, axis, block_size)).float().round()
    if zero is None:
        return _saturated(steps, DTYPES.get(output_dtype, torch.uint8))
    return _saturated(steps + _spread(zero.float(), x, axis, block_size), zero.dtype)


@kernel("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
) -> Tensor:
    steps = x.float() if zero is None else x.float() - _spread(zero.float(), x, axis, block_size)
    return (steps * _spread(scale, x, axis, block_size)).to(DTYPES.get(output_dtype, scale.dtype))


@kernel("DynamicQuantizeLinear", outputs=3)
def quantize_by_range(x: Tensor) -> tuple[Tensor, ...]:
    low, high = x.min().clamp(max=0), x.max().clamp(min=0)
    scale = torch.where(high == low, 1, (high - low) / 255)
    zero = _saturated((-low / scale).round(), torch.uint8)
    return quantize(x, scale, zero), scale, zero


@kernel("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    """In float64, which holds every such sum exactly."""
    a, b = a.double(), b.double()
    if a_zero is not None:
        a = a - (a_zero.unsqueeze(-1) if a_zero.ndim == 1 and a.ndim > 1 else a_zero)
    return torch.matmul(a, b if b_zero is None else b - b_zero).to(torch.int32)
