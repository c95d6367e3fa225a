"""Operations that make, join, pad and rearrange tensors."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.program.calls import END, Call, Converter


def reshape_from_the_right(call: Call) -> ir.Value:
    """Since iOS 17 a zero takes the size of the axis that is as far from the end."""
    op, given = call.op, call.operand("shape")
    added = len(call.results[0].shape) - call.rank()
    if not added or (given.array is not None and given.array.all()):
        return op.Reshape(call["x"], call.cast("shape"))
    sizes = call.ints(*[1] * added, op.Shape(call["x"], start=max(-added, 0)))
    shape = call.cast("shape")
    return op.Reshape(call["x"], op.Where(op.Equal(shape, call.ints(0)), sizes, shape))


def _reshape_like(call: Call) -> ir.Value:
    begins, ends, masks = (
        [np.asarray(each.array).item() for each in call.operands(name)]
        for name in ("begins", "ends", "end_masks")
    )
    parts = [
        call.op.Shape(like, start=begin, end=None if to_the_end else end)
        for like, begin, end, to_the_end in zip(
            call.values("ref_tensors"), begins, ends, masks, strict=True
        )
    ]
    return call.op.Reshape(call["x"], call.ints(*parts))


def _squeeze(call: Call) -> ir.Value:
    if "axes" not in call:
        return call.op.Squeeze(call["x"])
    # As in torch, an axis of another size stays.
    shape = call.operand("x").shape
    axes = [axis for axis in call.items("axes") if shape[axis] in (1, None)]
    return call.op.Squeeze(call["x"], call.ints(*axes)) if axes else call["x"]


def _transpose(call: Call) -> ir.Value:
    return call.op.Transpose(call["x"], perm=[axis % call.rank() for axis in call.items("perm")])


def _stacked(call: Call, axis: int) -> ir.Value:
    parts = [call.op.Unsqueeze(each, call.ints(axis)) for each in call.values("values")]
    return call.op.Concat(*parts, axis=axis)


def _concat(call: Call) -> ir.Value:
    op, axis, interleave = call.op, call.axis(of="values"), call.item("interleave", False)
    if call.rank("values") == 0:
        return _stacked(call, 0)
    if not interleave:
        return op.Concat(*call.values("values"), axis=axis)
    after = op.Shape(call["values"], start=axis + 1)
    return op.Reshape(_stacked(call, axis + 1), call.ints(*[0] * axis, -1, after))


def _split(call: Call) -> Sequence[ir.Value]:
    call.ignore("num_splits")
    sizes = [call.cast("split_sizes")] if "split_sizes" in call else []
    return call.op.node("Split", call["x"], *sizes, outputs=len(call.results), axis=call.axis())


def _pad(call: Call) -> ir.Value:
    op, count = call.op, call.fixed_size("pad", 0)
    none = [0] * (call.rank() - count // 2)
    if (pads := call.operand("pad").array) is not None:
        amounts = call.ints(*none, *pads[::2], *none, *pads[1::2])
    else:
        starts, ends = (
            op.Gather(call.cast("pad"), call.ints(*range(at, count, 2))) for at in (0, 1)
        )
        amounts = call.ints(*none, starts, *none, ends)
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}
    filling = call.number(call.item("constant_val", 0))
    return op.Pad(call["x"], amounts, filling, mode=call.choice("mode", modes, "constant"))


def _filled(call: Call, shape: ir.Value) -> ir.Value:
    return call.op.Expand(call.number(call.item("value", 0)), shape)


def _range(call: Call) -> ir.Value:
    dtype = call.results[0].dtype
    bounds = [call.op.Squeeze(call.cast(name, dtype)) for name in ("start", "end", "step")]
    return call.op.Range(*bounds)


def _reverse(call: Call) -> ir.Value:
    axes = call.items("axes", range(call.rank()))
    starts, ends = call.ints(*[-1] * len(axes)), call.ints(*[-END] * len(axes))
    return call.op.Slice(call["x"], starts, ends, call.ints(*axes), starts)


def _reverse_sequence(call: Call) -> ir.Value:
    op, rank = call.op, call.rank()
    first = [call.item(name, 0) % rank for name in ("seq_axis", "batch_axis")]
    order = [*first, *(axis for axis in range(rank) if axis not in first)]
    turned = op.ReverseSequence(op.Transpose(call["x"], perm=order), call.cast("lengths"))
    return op.Transpose(turned, perm=np.argsort(order).tolist())


def _pixel_unshuffle(call: Call) -> ir.Value:
    factor, channels = call.item("downscale_factor"), call.fixed_size("x", 1)
    order = np.arange(channels * factor**2).reshape(-1, channels).T.ravel()
    deep = call.op.SpaceToDepth(call["x"], blocksize=factor)
    return call.op.Gather(deep, call.weight(order), axis=1)


def _space_to_batch(call: Call) -> ir.Value:
    op, blocks, pads = call.op, call.items("block_shape"), call.array("paddings")
    padded = op.Pad(call["x"], call.ints(0, 0, *pads[:, 0], 0, 0, *pads[:, 1]))
    sizes = [
        op.Div(op.Shape(padded, start=axis, end=axis + 1), call.ints(block))
        for axis, block in enumerate(blocks, start=2)
    ]
    pairs = [part for pair in zip(sizes, blocks, strict=True) for part in pair]
    rank = 2 + len(pairs)
    order = [*range(3, rank, 2), 0, 1, *range(2, rank, 2)]
    moved = op.Transpose(op.Reshape(padded, call.ints(0, 0, *pairs)), perm=order)
    return op.Reshape(moved, call.ints(-1, call.size("x", 1), *sizes))


def _batch_to_space(call: Call) -> ir.Value:
    op, blocks = call.op, call.items("block_shape")
    count = len(blocks)
    split = op.Reshape(call["x"], call.ints(*blocks, -1, op.Shape(call["x"], start=1)))
    order = [count, count + 1, *(axis for at in range(count) for axis in (count + 2 + at, at))]
    sizes = op.Mul(op.Shape(call["x"], start=2), call.ints(*blocks))
    whole = op.Reshape(op.Transpose(split, perm=order), call.ints(0, 0, sizes))
    return _cropped(call, whole, call.array("crops").tolist())


def _cropped(call: Call, value: ir.Value, margins: list[list[int]]) -> ir.Value:
    """Without the two margins of each of the last axes."""
    starts = call.ints(*(before for before, _ in margins))
    ends = call.ints(*(-after or END for _, after in margins))
    return call.op.Slice(value, starts, ends, call.ints(*range(-len(margins), 0)))


CONVERTERS: dict[str, Converter] = {
    "batch_to_space": _batch_to_space,
    "concat": _concat,
    "crop": lambda c: _cropped(c, c["x"], [c.items("crop_height"), c.items("crop_width")]),
    "depth_to_space": lambda c: c.op.DepthToSpace(c["x"], blocksize=c.item("block_size")),
    "expand_dims": lambda c: c.op.Unsqueeze(c["x"], c.ints(*c.items("axes"))),
    "fill": lambda c: _filled(c, c.cast("shape")),
    "fill_like": lambda c: _filled(c, c.op.Shape(c["ref_tensor"])),
    "flatten2d": lambda c: c.op.Flatten(c["x"], axis=c.item("axis", 1)),
    "pad": _pad,
    "pixel_shuffle": lambda c: c.op.DepthToSpace(
        c["x"], blocksize=c.item("upscale_factor"), mode="CRD"
    ),
    "pixel_unshuffle": _pixel_unshuffle,
    "range_1d": _range,
    "reshape": lambda c: c.op.Reshape(c["x"], c.cast("shape")),
    "reshape_like": _reshape_like,
    "reverse": _reverse,
    "reverse_sequence": _reverse_sequence,
    "shape": lambda c: c.op.Cast(c.op.Shape(c["x"]), to=ir.DataType.INT32),
    "space_to_batch": _space_to_batch,
    "space_to_depth": lambda c: c.op.SpaceToDepth(c["x"], blocksize=c.item("block_size")),
    "split": _split,
    "squeeze": _squeeze,
    "stack": lambda c: _stacked(c, c.item("axis")),
    "tile": lambda c: c.op.Tile(c["x"], c.cast("reps")),
    "transpose": _transpose,
}
