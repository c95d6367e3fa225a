"""Operators that move, join, repeat or pad elements without changing them."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from onnx_ir import Value

from zoo_importers.mxnet.dimensions import Misfit
from zoo_importers.mxnet.network import Network, Size, axis_of, expect_rank, rank
from zoo_importers.mxnet.operators.table import Ints, Unsupported, operator

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


@operator("Reshape reshape")
def reshape(
    op: Network,
    x: Value,
    *,
    shape: Ints = (),
    reverse: bool = False,
    target_shape: Ints = (),
    keep_highest: bool = False,
) -> Value:
    if not shape:
        if not target_shape:
            raise Unsupported("neither shape nor target_shape")
        # The oldest form, in which 0 is inferred.
        shape, reverse = tuple(size or _INFER for size in target_shape), False
        shape = (_COPY, *shape[1:]) if keep_highest else shape
    step = -1 if reverse else 1
    try:
        sizes = _decoded(op, list(shape[::step]), op.sizes(x)[::step])
    except IndexError:
        raise Misfit(f"shape={shape} does not suit {rank(x)} axes") from None
    if sizes.count(_INFER) > 1 or min(shape) < _SPLIT:
        raise Unsupported(f"shape={shape}")
    return op.reshape(x, *sizes[::step])


def _decoded(op: Network, codes: list[int], own: list[Size]) -> list[Size]:
    sizes: list[Size] = []
    while codes:
        code = codes.pop(0)
        if code == _COPY:
            sizes.append(own.pop(0))
        elif code == _COPY_REST:
            sizes, own = sizes + own, []
        elif code == _MERGE:
            sizes.append(op.times(own.pop(0), own.pop(0)))
        elif code == _SPLIT:
            whole, first, second = own.pop(0), codes.pop(0), codes.pop(0)
            sizes.append(op.over(whole, second) if first == _INFER else first)
            sizes.append(op.over(whole, first) if second == _INFER else second)
        else:
            sizes.append(code)
            del own[:1]
    return sizes


@operator("reshape_like")
def reshape_like(
    op: Network,
    x: Value,
    like: Value,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Value:
    own = op.sizes(x)
    own[lhs_begin:lhs_end] = op.sizes(like)[rhs_begin:rhs_end]
    return op.reshape(x, *own)


@operator("Flatten flatten")
def flatten(op: Network, x: Value) -> Value:
    return op.flatten(x)


@operator("transpose")
def transpose(op: Network, x: Value, *, axes: Ints = ()) -> Value:
    return op.transpose(x, *([axis_of(x, axis) for axis in axes] or reversed(range(rank(x)))))


@operator("SwapAxis swapaxes")
def swap_axes(op: Network, x: Value, *, dim1: int = 0, dim2: int = 0) -> Value:
    return op.swap(x, dim1, dim2)


@operator("expand_dims")
def expand_dims(op: Network, x: Value, *, axis: int) -> Value:
    return op.unsqueeze(x, axis_of(x, axis, extra=1))


@operator("squeeze")
def squeeze(op: Network, x: Value, *, axis: Ints | None = None) -> Value:
    dims = op.dims(x)
    if axis is None:
        # A batch of one stays, since a graph has one rank for every size.
        if any(not isinstance(dim, int) for dim in dims[1:]):
            raise Misfit("without an axis, it needs an input of a fixed size")
        axis = tuple(at for at, dim in enumerate(dims) if dim == 1)
    axes = {axis_of(x, each) for each in axis}
    for at in axes:
        op.dimensions.equate(dims[at], 1)
    return op.reshape(x, *([size for at, size in enumerate(op.sizes(x)) if at not in axes] or [1]))


@operator("Concat concat", ignoring="num_args")
def concat(op: Network, first: Value, *others: Value, dim: int = 1) -> Value:
    axis, dims = axis_of(first, dim), op.dims(first)
    for other in others:
        op.expect(other, *dims[:axis], None, *dims[axis + 1 :])
    y, dims = op.concat([first, *others], axis), op.dims(first)
    return op.shaped(y, [*dims[:axis], op.dims(y)[axis], *dims[axis + 1 :]])


operator("_rnn_param_concat", ignoring="num_args")(concat)


@operator("stack", ignoring="num_args")
def stack(op: Network, *parts: Value, axis: int = 0) -> Value:
    return concat(op, *(expand_dims(op, part, axis=axis) for part in parts), dim=axis)


@operator("tile")
def tile(op: Network, x: Value, *, reps: Ints) -> Value:
    x = op.unsqueeze(x, *range(len(reps) - rank(x)))
    reps = (1,) * (rank(x) - len(reps)) + reps
    dims = [op.dimensions.product(pair) for pair in zip(op.dims(x), reps, strict=True)]
    return op.shaped(op.Tile(x, op.vector(*reps)), dims)


@operator("repeat")
def repeat(op: Network, x: Value, *, repeats: int, axis: int | None = None) -> Value:
    x = op.reshape(x, -1) if axis is None else x
    at, sizes = axis_of(x, axis or 0), op.sizes(x)
    copies = op.expand(op.unsqueeze(x, at + 1), *sizes[: at + 1], repeats, *sizes[at + 1 :])
    return op.reshape(copies, *sizes[:at], op.times(sizes[at], repeats), *sizes[at + 1 :])


@operator("broadcast_to")
def broadcast_to(op: Network, x: Value, *, shape: Ints = ()) -> Value:
    expect_rank(x, len(shape))
    return op.expand(x, *(size or own for size, own in zip(shape, op.sizes(x), strict=True)))


@operator("broadcast_axis broadcast_axes")
def broadcast_axis(op: Network, x: Value, *, axis: Ints = (), size: Ints = ()) -> Value:
    return _broadcast(op, x, axis, size)


@operator("broadcast_like")
def broadcast_like(
    op: Network, x: Value, like: Value, *, lhs_axes: Ints = (), rhs_axes: Ints = ()
) -> Value:
    if not lhs_axes:
        expect_rank(x, rank(like))
        return op.expand(x, *op.sizes(like))
    return _broadcast(op, x, lhs_axes, [op.sizes(like)[axis_of(like, at)] for at in rhs_axes])


def _broadcast(op: Network, x: Value, axes: Ints, sizes: Sequence[Size]) -> Value:
    changed = {axis_of(x, axis): size for axis, size in zip(axes, sizes, strict=True)}
    return op.expand(x, *(changed.get(at, own) for at, own in enumerate(op.sizes(x))))


@operator("Pad pad")
def pad(
    op: Network,
    x: Value,
    *,
    mode: Literal["constant", "edge", "reflect"],
    pad_width: Ints,
    constant_value: float = 0,
) -> Value:
    expect_rank(x, len(pad_width) // 2)
    before, after = pad_width[::2], pad_width[1::2]
    y = op.Pad(x, op.vector(*before, *after), op.scalar(constant_value, x), mode=mode)
    grown = zip(op.dims(x), before, after, strict=True)
    return op.shaped(y, [op.dimensions.derive(dim, partial(np.add, a + b)) for dim, a, b in grown])


@operator("depth_to_space")
def depth_to_space(op: Network, x: Value, *, block_size: int) -> Value:
    expect_rank(x, 4)
    return op.DepthToSpace(x, blocksize=block_size)


@operator("space_to_depth")
def space_to_depth(op: Network, x: Value, *, block_size: int) -> Value:
    expect_rank(x, 4)
    return op.SpaceToDepth(x, blocksize=block_size)
