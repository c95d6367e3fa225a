"""Calls to torch that the tracer cannot record, and what is traced in their place."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

_FAR = 2**31
# The tracer writes a Python bool into these as a type that none of their schemas takes.
_FILLING = frozenset(
    {"scatter", "fill", "index_fill", "masked_fill", "new_full", "full_like", "eq", "ne"}
)


@dataclass(frozen=True)
class _Complex:
    """ONNX computes with no complex numbers. Rotary positions and FNet need this much of them."""

    real: Any
    imag: Any

    def __mul__(self, other: Any) -> "_Complex":
        if not isinstance(other, _Complex):
            return _Complex(self.real * other, self.imag * other)
        real = self.real * other.real - self.imag * other.imag
        return _Complex(real, self.real * other.imag + self.imag * other.real)

    def __getitem__(self, index: Any) -> "_Complex":
        return _Complex(self.real[index], self.imag[index])

    def unsqueeze(self, dim: int) -> "_Complex":
        return _Complex(self.real.unsqueeze(dim), self.imag.unsqueeze(dim))

    @property
    def device(self) -> Any:
        return self.real.device

    def to(self, _device: Any) -> Self:
        return self

    @classmethod
    def __torch_function__(cls, *_: Any) -> Any:
        """Having it lets a pair through torch's check of arguments, to reach the rewrites."""
        return NotImplemented


def _fftn(x: Any, dim: Sequence[int]) -> _Complex:
    real, imag = x, torch.zeros_like(x)
    for axis in dim:
        length = x.shape[axis]
        places = torch.arange(length)
        angles = ((places[:, None] * places) % length).float() * (-2 * math.pi) / length
        cos, sin = angles.cos(), angles.sin()
        a, b = real.transpose(axis, -1), imag.transpose(axis, -1)
        real, imag = (y.transpose(axis, -1) for y in (a @ cos - b @ sin, a @ sin + b @ cos))
    return _Complex(real, imag)


def _full(size: Any, fill_value: Any, **options: Any) -> Any:
    if isinstance(fill_value, bool):
        fill_value, options = int(fill_value), {"dtype": torch.bool} | options
    elif isinstance(fill_value, int):  # The exporter would make floats of it.
        options = {"dtype": torch.int64} | options
    return torch.full(size, fill_value, **options)


def _tensor_split(x: Any, ends: Any, dim: int = 0) -> Any:
    if not isinstance(ends, list | tuple):
        return torch.tensor_split(x, ends, dim)
    before = (slice(None),) * (dim % x.ndim)
    return tuple(x[(*before, slice(*span))] for span in pairwise([0, *ends, None]))


def _strides(x: Any, dim: int | None = None) -> Any:
    """As if the tensor were contiguous, and from sizes that the trace follows."""
    strides = tuple(math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    return strides if dim is None else strides[dim]


def _as_strided(x: Any, size: Any, stride: Any, storage_offset: int | None = None) -> Any:
    places = torch.tensor(storage_offset or 0)
    for length, step in zip(size, stride, strict=True):
        places = places[..., None] + torch.arange(length) * step
    return x.reshape(-1)[places]


def _tolist(x: Any) -> Any:
    """Counts, such as each expert's tokens, stay in the graph as tensors."""
    return list(x.unbind()) if x.ndim == 1 and x.dtype == torch.int64 else x.tolist()


def _unflatten(x: Any, dim: int, sizes: Sequence[Any]) -> Any:
    """The exporter loses track of this one's shape, and goes on with the sizes that it saw."""
    axis = dim % x.ndim
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _keeping_all(index: Any) -> Any:
    """`x[:-padding]` follows an `if padding > 0`, which the trace forgets. With none, it is `x`."""
    if isinstance(index, tuple):
        return tuple(map(_keeping_all, index))
    if isinstance(index, slice) and torch.is_tensor(index.stop) and index.stop < 0:
        return slice(index.start, index.stop + (index.stop == 0) * _FAR, index.step)
    return index


def _setitem(x: Any, index: Any, value: Any) -> None:
    """The exporter would deal one row out over the masked places, and not repeat it in each."""
    is_mask = torch.is_tensor(index) and index.dtype == torch.bool
    if is_mask and torch.is_tensor(value) and 0 < value.ndim <= x.ndim - index.ndim:
        x.copy_(torch.where(index[(..., *[None] * (x.ndim - index.ndim))], value, x))
    else:
        x[index] = value


_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.Tensor.__setitem__: _setitem,
    torch.Tensor.as_strided: _as_strided,
    torch.Tensor.stride: _strides,
    torch.fft.fftn: _fftn,
    torch.full: _full,
    torch.polar: lambda size, angle: _Complex(size * angle.cos(), size * angle.sin()),
    torch.tensor_split: _tensor_split,
    torch.Tensor.tolist: _tolist,
    torch.Tensor.unflatten: _unflatten,
    torch.unflatten: _unflatten,
    torch.view_as_complex: lambda x: _Complex(x[..., 0], x[..., 1]),
    torch.view_as_real: lambda x: torch.stack((x.real, x.imag), -1),
}


class Rewriter(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in _FILLING:
            args = [int(x) if isinstance(x, bool) else x for x in args]
        if func is torch.Tensor.__getitem__:
            args = args[0], _keeping_all(args[1])
        # The exporter sees a write through `x[...].copy_(y)` only if one line makes both calls.
        return _REWRITES.get(func, func)(*args, **(kwargs or {}))
