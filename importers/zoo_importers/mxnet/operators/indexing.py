"""Slices, splits and look-ups."""

from collections.abc import Sequence
from typing import Literal

from onnx_ir import DataType, Value

from zoo_importers.mxnet.dimensions import Misfit
from zoo_importers.mxnet.network import Network, Size, axis_of, expect_rank, rank
from zoo_importers.mxnet.operators.shapes import squeeze
from zoo_importers.mxnet.operators.table import Ints, TypeName, computed_type, operator

Bounds = tuple[int | None, ...]

_FAR = 2**63 - 1


@operator("slice crop")
def strided_slice(op: Network, x: Value, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Value:
    bounds = zip(begin, end, step or (None,) * len(begin), strict=True)
    return _sliced(op, x, {axis: slice(*each) for axis, each in enumerate(bounds)})


@operator("slice_axis")
def slice_axis(op: Network, x: Value, *, axis: int, begin: int, end: int | None) -> Value:
    return _sliced(op, x, {axis: slice(begin, end)})


@operator("reverse flip")
def reverse(op: Network, x: Value, *, axis: Ints) -> Value:
    return op.shaped(_sliced(op, x, dict.fromkeys(axis, slice(None, None, -1))), op.dims(x))


def _sliced(op: Network, x: Value, cuts: dict[int, slice]) -> Value:
    dims, rows = op.dims(x), []
    for axis, cut in cuts.items():
        axis, step = axis_of(x, axis), cut.step or 1
        if not cut.start and cut.stop is None and step == 1:
            continue
        start = (0 if step > 0 else -1) if cut.start is None else cut.start
        stop = (_FAR if step > 0 else -_FAR) if cut.stop is None else cut.stop
        rows.append((start, stop, axis, step))
        if isinstance(size := dims[axis], int):
            dims[axis] = len(range(size)[cut])
        else:
            # MXNet refuses a start outside the axis, so a cut of one element is just that.
            is_single = step == 1 and (stop - start == 1 or (start, stop) == (-1, _FAR))
            dims[axis] = 1 if is_single else None
    if not rows:
        return x
    return op.shaped(op.Slice(x, *(op.vector(*column) for column in zip(*rows, strict=True))), dims)


@operator("slice_like")
def slice_like(op: Network, x: Value, like: Value, *, axes: Ints = ()) -> Value:
    if not axes:
        expect_rank(like, rank(x))
    chosen = [axis_of(x, axis) for axis in axes or range(rank(x))]
    if len(chosen) == 1 and isinstance(limit := op.dims(x)[chosen[0]], int):
        op.dimensions.at_most(op.dims(like)[axis_of(like, chosen[0])], limit)
    return _window(op, x, {axis: (0, op.sizes(like)[axis_of(like, axis)]) for axis in chosen})


@operator("Crop", ignoring="num_args")
def crop(
    op: Network,
    x: Value,
    like: Value | None = None,
    *,
    offset: tuple[int, int] = (0, 0),
    h_w: tuple[int, int] = (0, 0),
    center_crop: bool = False,
) -> Value:
    for each in (x, like or x):
        expect_rank(each, 4)
    sizes: Sequence[Size] = h_w if like is None else op.sizes(like)[2:]
    starts: Sequence[Size] = offset
    if center_crop:
        spare = op.Sub(op.vector(*op.sizes(x)[2:]), op.vector(*sizes))
        starts = op.node("Split", op.Div(spare, op.vector(2)), outputs=2)
    return _window(op, x, {2: (starts[0], sizes[0]), 3: (starts[1], sizes[1])})


def _window(op: Network, x: Value, spans: dict[int, tuple[Size, Size]]) -> Value:
    """By axis, where it starts and how long it is."""
    starts, sizes = (op.vector(*column) for column in zip(*spans.values(), strict=True))
    y = op.Slice(x, starts, op.Add(starts, sizes), op.vector(*spans))
    dims = [op.dim(spans[at][1]) if at in spans else dim for at, dim in enumerate(op.dims(x))]
    return op.shaped(y, dims)


@operator("SliceChannel split")
def split(
    op: Network, x: Value, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> Sequence[Value]:
    axis = axis_of(x, axis)
    if squeeze_axis:
        op.dimensions.equate(op.dims(x)[axis], num_outputs)
    dims = op.dims(x)
    dims[axis] = op.dim(op.over(op.sizes(x)[axis], num_outputs))
    parts = [op.shaped(part, dims) for part in op.node("Split", x, axis=axis, outputs=num_outputs)]
    return [squeeze(op, part, axis=(axis,)) for part in parts] if squeeze_axis else parts


@operator("_split_v2")
def split_at(
    op: Network,
    x: Value,
    *,
    indices: Ints,
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: int = 0,
) -> Sequence[Value]:
    if sections:
        return split(op, x, num_outputs=sections, axis=axis, squeeze_axis=squeeze_axis)
    bounds = zip(indices, (*indices[1:], None), strict=True)
    parts = [slice_axis(op, x, axis=axis, begin=begin, end=end) for begin, end in bounds]
    return [squeeze(op, part, axis=(axis,)) for part in parts] if squeeze_axis else parts


@operator("Embedding _contrib_SparseEmbedding", ignoring="sparse_grad deterministic")
def embedding(
    op: Network,
    ids: Value,
    weight: Value,
    *,
    input_dim: int,
    output_dim: int,
    dtype: TypeName = "float32",
) -> Value:
    op.expect_weight(weight, input_dim, output_dim)
    return take(op, weight, ids)


@operator("take")
def take(
    op: Network,
    x: Value,
    indices: Value,
    *,
    axis: int = 0,
    mode: Literal["clip", "wrap", "raise"] = "clip",
) -> Value:
    axis = axis_of(x, axis)
    if indices in op.counts and isinstance(rows := op.dims(x)[axis], int):
        op.dimensions.at_most(op.counts[indices], rows)
    return op.Gather(x, _inside(op, indices, op.sizes(x)[axis], mode), axis=axis)


@operator("pick choose_element_0index")
def pick(
    op: Network,
    x: Value,
    index: Value,
    *,
    axis: int = -1,
    keepdims: bool = False,
    mode: Literal["clip", "wrap"] = "clip",
) -> Value:
    axis, dims = axis_of(x, axis), op.dims(x)
    index = _inside(op, index, op.sizes(x)[axis], mode)
    if rank(index) < rank(x):
        index = op.unsqueeze(index, axis)
    op.expect(index, *dims[:axis], 1, *dims[axis + 1 :])
    picked = op.GatherElements(x, index, axis=axis)
    return picked if keepdims else squeeze(op, picked, axis=(axis,))


@operator("batch_take")
def batch_take(op: Network, x: Value, indices: Value) -> Value:
    expect_rank(x, 2)
    return pick(op, x, indices)


@operator("gather_nd")
def gather_nd(op: Network, x: Value, indices: Value) -> Value:
    places = op.transpose(op.cast(indices, DataType.INT64), *range(1, rank(indices)), 0)
    if not isinstance(op.dims(indices)[0], int):
        raise Misfit("the first size of its indices has to be fixed")
    return op.GatherND(x, places)


@operator("one_hot")
def one_hot(
    op: Network,
    indices: Value,
    *,
    depth: int,
    on_value: float = 1,
    off_value: float = 0,
    dtype: TypeName = "float32",
) -> Value:
    places = op.unsqueeze(op.integers(indices, 0, depth - 1), rank(indices))
    on, off = (op.constant(value, DataType.FLOAT) for value in (on_value, off_value))
    return op.cast(op.Where(op.Equal(places, op.steps(depth)), on, off), computed_type(dtype))


def _inside(op: Network, indices: Value, count: Size, mode: str) -> Value:
    whole = op.integers(indices, 0, count - 1 if isinstance(count, int) else 1)
    if mode == "raise":
        return whole
    if mode == "wrap":
        return op.Mod(whole, op.vector(count))
    if isinstance(count, int):
        return op.Clip(whole, op.constant(0), op.constant(count - 1))
    return op.Clip(whole, op.constant(0), op.Squeeze(op.Sub(op.vector(count), op.vector(1))))
