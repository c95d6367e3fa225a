"""Calls to torch that the tracer cannot record, and what is traced in their place."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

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


_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.Tensor.as_strided: _as_strided,
    torch.Tensor.stride: _strides,
    torch.fft.fftn: _fftn,
    torch.full: _full,
    torch.polar: lambda size, angle: _Complex(size * angle.cos(), size * angle.sin()),
    torch.tensor_split: _tensor_split,
    torch.view_as_complex: lambda x: _Complex(x[..., 0], x[..., 1]),
    torch.view_as_real: lambda x: torch.stack((x.real, x.imag), -1),
}


class Rewriter(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._experts_in_use: Any = None

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Older mixtures loop over `torch.greater(counts, 0).nonzero()`, the experts that have
        # tokens. The trace has to visit the others too.
        if func is torch.Tensor.nonzero and args[0] is self._experts_in_use:
            return torch.arange(len(args[0]))[:, None]
        if getattr(func, "__name__", "").strip("_") in _FILLING:
            args = [int(x) if isinstance(x, bool) else x for x in args]
        result = _REWRITES.get(func, func)(*args, **(kwargs or {}))
        if func is torch.greater and result.ndim == 1:
            self._experts_in_use = result
        return result
