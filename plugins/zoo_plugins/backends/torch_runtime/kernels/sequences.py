"""ONNX's sequences as lists, and its empty optional as None."""

from typing import Any

import torch

from zoo_plugins.backends.torch_runtime.kernels.table import ElementType, Number, kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor

Tensors = list[Tensor]


@kernel("SequenceEmpty", dynamic=True)
def empty(*, dtype: ElementType = 1) -> Tensors:
    return []


@kernel("SequenceConstruct", dynamic=True)
def construct(*items: Tensor) -> Tensors:
    return list(items)


@kernel("SequenceAt", dynamic=True)
def item_at(items: Tensors, position: Number) -> Tensor:
    return items[position]


@kernel("SequenceInsert", dynamic=True)
def insert(items: Tensors, item: Tensor, position: Number = None) -> Tensors:
    position = len(items) if position is None else position
    if abs(position) > len(items):
        raise IndexError(f"a sequence of {len(items)} has no position {position}")
    return [*items[:position], item, *items[position:]]


@kernel("SequenceErase", dynamic=True)
def erase(items: Tensors, position: Number = None) -> Tensors:
    rest = list(items)
    del rest[-1 if position is None else position]
    return rest


@kernel("SequenceLength", dynamic=True)
def length(items: Tensors, *, device: Any) -> Tensor:
    return torch.full((), len(items), dtype=torch.int64, device=device)


@kernel("ConcatFromSequence", dynamic=True)
def join(items: Tensors, *, axis: int, new_axis: int = 0) -> Tensor:
    return torch.stack(items, axis) if new_axis else torch.cat(items, axis)


@kernel("SplitToSequence", dynamic=True)
def split_up(x: Tensor, split: Tensor = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    if split is not None:
        return list(x.split(split.tolist(), axis))
    return [part.unsqueeze(axis) if keepdims else part for part in x.unbind(axis)]


@kernel("Optional", dynamic=True)
def optional(value: Any = None, *, type: Any = None) -> Any:
    return value


@kernel("OptionalHasElement", dynamic=True)
def has_element(value: Any = None, *, device: Any) -> Tensor:
    return torch.full((), value is not None, dtype=torch.bool, device=device)


@kernel("OptionalGetElement", dynamic=True)
def element(value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value
