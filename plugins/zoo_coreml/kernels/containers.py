"""Lists of tensors, each held as a dict by position, and a classifier's answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo_coreml.kernels.table import Array, kernel

Tensors = dict[int, Array | None]


@kernel
def make_list(
    init_length: int = 1, dynamic_length: bool = True, elem_shape: Any = (), dtype: str = "fp32"
) -> Tensors:
    return dict.fromkeys(range(init_length))


@kernel
def list_length(ls: Tensors) -> int:
    return max(ls, default=-1) + 1


@kernel
def list_write(ls: Tensors, index: int, value: Array) -> Tensors:
    return ls | {int(index): value}


@kernel
def list_scatter(ls: Tensors, indices: Array, value: Array) -> Tensors:
    return ls | dict(zip(indices.tolist(), value, strict=True))


@kernel
def list_read(ls: Tensors, index: int) -> Array:
    if (item := ls.get(int(index))) is None:
        raise IndexError(f"nothing was written to item {index} of the list")
    return item


@kernel
def list_gather(ls: Tensors, indices: Array) -> Array:
    return np.stack([list_read(ls, index) for index in indices])


@kernel
def classify(probabilities: Array, classes: Sequence[Any]) -> tuple[Array, Array]:
    rows = probabilities.reshape(-1, len(classes))
    labels = np.array(classes, object if isinstance(classes[0], str) else np.int64)
    return labels[rows.argmax(axis=1)], rows
