"""Reductions, and running sums."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from zoo_plugins.backends.torch_runtime.kernels.table import Number, Numbers, kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor, widened

Axes = tuple[int, ...]


def _extreme(x: Tensor, axes: Axes, *, largest: bool) -> Tensor:
    if x.numel():
        return x.amax(axes, keepdim=True) if largest else x.amin(axes, keepdim=True)
    if x.dtype == torch.bool:
        neutral: Any = not largest
    elif x.is_floating_point():
        neutral = -math.inf if largest else math.inf
    else:
        neutral = torch.iinfo(x.dtype).min if largest else torch.iinfo(x.dtype).max
    return torch.full_like(_sum(x, axes), neutral, dtype=x.dtype)


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return x.sum(axes, keepdim=True)


def _real(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


def _product(x: Tensor, axes: Axes) -> Tensor:
    return reduce(lambda part, axis: part.prod(axis, keepdim=True), axes, widened(x))


_REDUCERS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceL1": lambda x, axes: _sum(x.abs(), axes),
    "ReduceL2": lambda x, axes: _real(_sum(widened(x).square(), axes)).sqrt(),
    "ReduceLogSum": lambda x, axes: _sum(widened(_real(x)), axes).log(),
    "ReduceLogSumExp": lambda x, axes: widened(_real(x)).logsumexp(axes, keepdim=True),
    "ReduceMax": partial(_extreme, largest=True),
    "ReduceMean": lambda x, axes: _real(x).mean(axes, keepdim=True),
    "ReduceMin": partial(_extreme, largest=False),
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(widened(x).square(), axes),
}


def _reduction(reducer: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
    def run(
        x: Tensor, axes: Numbers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not axes and (noop_with_empty_axes or not x.ndim):
            # The steps around the reduction, such as squaring, still apply.
            x, axes, keepdims = x.unsqueeze(0), [0], 0
        axes = tuple(axes or range(x.ndim))
        result = reducer(x, axes).to(x.dtype)
        return result if keepdims else result.squeeze(axes)

    return run


def _position(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - find(x.flip(axis), axis, bool(keepdims))
        return find(x, axis, bool(keepdims))

    return run


def _running(accumulate: Callable[..., Tensor], neutral: int) -> Callable[..., Tensor]:
    def run(x: Tensor, axis: Number, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        x = x.flip(axis) if reverse else x
        if exclusive and (size := x.shape[axis]):
            first = torch.full_like(x.narrow(axis, 0, 1), neutral)
            x = torch.cat([first, x.narrow(axis, 0, size - 1)], axis)
        result = accumulate(widened(x), axis).to(x.dtype)
        return result.flip(axis) if reverse else result

    return run


for _name, _reducer in _REDUCERS.items():
    kernel(_name)(_reduction(_reducer))
kernel("ArgMax")(_position(torch.argmax))
kernel("ArgMin")(_position(torch.argmin))
kernel("CumSum")(_running(torch.cumsum, 0))
kernel("CumProd")(_running(torch.cumprod, 1))
