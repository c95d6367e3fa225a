"""Slices, gathers, scatters and sorts."""

from typing import Any

import numpy as np

from zoo_coreml.kernels.table import Array, kernel

_SCATTER_MODES: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


@kernel
def slice_by_index(
    x: Array,
    begin: Array,
    end: Array,
    stride: Array | None = None,
    begin_mask: Array | None = None,
    end_mask: Array | None = None,
    squeeze_mask: Array | None = None,
) -> Array:
    # coremltools refuses to cut one element out of a tensor of most types.
    def is_set(mask: Array | None, axis: int) -> bool:
        return mask is not None and bool(mask[axis])

    index: list[Any] = []
    for axis in range(x.ndim):
        first = None if is_set(begin_mask, axis) else int(begin[axis])
        last = None if is_set(end_mask, axis) else int(end[axis])
        step = None if stride is None else int(stride[axis])
        index.append((first or 0) if is_set(squeeze_mask, axis) else slice(first, last, step))
    return np.asarray(x[tuple(index)])


@kernel
def slice_by_size(x: Array, begin: Array, size: Array) -> Array:
    # coremltools reads a size of 0 as "all the rest", which only -1 means.
    start = np.where(begin < 0, begin + x.shape, begin)
    return x[tuple(map(slice, start, np.where(size < 0, x.shape, start + size)))]


@kernel
def select(cond: Array, a: Array, b: Array) -> Array:
    # coremltools fails where both choices are scalars.
    return np.where(cond, a, b)


@kernel
def gather_nd(
    x: Array, indices: Array, batch_dims: int = 0, validate_indices: bool = False
) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return np.asarray(x[(*batches, *np.moveaxis(indices, -1, 0))])


@kernel
def scatter(
    data: Array,
    indices: Array,
    updates: Array,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Array:
    return _scattered(data, (*[slice(None)] * (axis % data.ndim), indices), updates, mode)


@kernel
def scatter_along_axis(
    data: Array,
    indices: Array,
    updates: Array,
    axis: int = 0,
    mode: str = "add",
    validate_indices: bool = False,
) -> Array:
    # coremltools ignores the mode.
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return _scattered(data, tuple(index), updates, mode)


@kernel
def scatter_nd(
    data: Array, indices: Array, updates: Array, mode: str = "add", validate_indices: bool = False
) -> Array:
    return _scattered(data, tuple(np.moveaxis(indices, -1, 0)), updates, mode)


def _scattered(data: Array, index: Any, updates: Array, mode: str) -> Array:
    result = data.copy()
    if mode == "update":
        result[index] = updates
    else:
        _SCATTER_MODES[mode].at(result, index, updates)
    return result


@kernel
def one_hot(
    indices: Array,
    one_hot_vector_size: int,
    axis: int = -1,
    on_value: Any = 1,
    off_value: Any = 0,
) -> Array:
    hot = np.expand_dims(indices, -1) == np.arange(one_hot_vector_size)
    return np.asarray(np.moveaxis(np.where(hot, on_value, off_value), -1, axis))


@kernel
def argsort(x: Array, axis: int = -1, ascending: bool = False) -> Array:
    # coremltools leaves the order of equal values to the processor's sort.
    return np.argsort(x if ascending else -x.astype(np.float64), axis=axis, kind="stable")


@kernel
def topk(
    x: Array,
    k: int = 1,
    axis: int = -1,
    ascending: bool = False,
    sort: bool = True,
    return_indices: bool = True,
    output_indices_dtype: str = "int32",
) -> tuple[Array, ...]:
    indices = argsort(x, axis, ascending).take(np.arange(k), axis)
    values = np.take_along_axis(x, indices, int(axis))
    return (values, indices) if return_indices else (values,)


@kernel
def cumsum(x: Array, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Array:
    # coremltools fails on `exclusive`.
    direction = slice(None, None, -1 if reverse else 1)
    sums = np.moveaxis(x, axis, 0)[direction].cumsum(axis=0)
    if exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[direction], 0, axis)


@kernel
def range_1d(end: Any, start: Any, step: Any) -> Array:
    # coremltools gives no value for a long range.
    return np.asarray(np.arange(start, end, step))


@kernel
def band_part(x: Array, lower: int = -1, upper: int = -1) -> Array:
    # coremltools multiplies by the band, which turns an infinity outside it into NaN.
    x = x if lower < 0 else np.triu(x, -int(lower))
    return x if upper < 0 else np.tril(x, int(upper))
