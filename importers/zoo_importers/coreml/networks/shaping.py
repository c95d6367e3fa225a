"""Layers that make, reshape, join and split blobs of any rank."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.networks import weights
from zoo_importers.coreml.networks.network import Layer, Network, Params, axis_of, rank, shape

_MOST_PARTS = 65536


def squeeze(net: Network, p: Params, x: Value) -> Value:
    sizes = shape(x)
    if p.squeezeAll and None in sizes:
        raise ZooError("squeezeAll on a flexible shape gives a rank that depends on the data")
    named = range(len(sizes)) if p.squeezeAll else (axis_of(x, axis) for axis in p.axes)
    return net.squeeze(x, *(axis for axis in named if sizes[axis] in (1, None)))


def concat_nd(net: Network, p: Params, *xs: Value) -> Value:
    if not p.interleave:
        return net.Concat(*xs, axis=p.axis)
    axis = axis_of(xs[0], p.axis)
    sizes = net.sizes(xs[0])
    sizes[axis] = -1
    return net.reshape(_stacked(net, xs, axis + 1), sizes)


def split_nd(net: Network, p: Params, x: Value) -> Sequence[Value]:
    if p.splitSizes:
        return net.node("Split", x, net.ints(p.splitSizes), axis=p.axis, outputs=len(p.splitSizes))
    return _split_evenly(net, x, p.axis, p.numSplits)


def tile(net: Network, p: Params, x: Value, repeats: Value | None = None) -> Value:
    if repeats is not None:
        return net.Tile(x, net.vector(repeats))
    return net.Tile(x, net.ints([1] * (rank(x) - len(p.reps)) + list(p.reps)))


def constant_pad(net: Network, p: Params, x: Value, amounts: Value | None = None) -> Value:
    if amounts is None and not p.padToGivenOutputSizeMode:
        pads = net.ints([*p.padAmounts[::2], *p.padAmounts[1::2]])
        return net.Pad(x, pads, net.number(p.value))
    given = net.ints(p.padAmounts) if amounts is None else net.vector(amounts)
    sides = net.Transpose(net.reshape(given, [rank(x), 2]))
    if p.padToGivenOutputSizeMode:
        # Each number is then the size to reach by padding on that side.
        sides = net.Max(net.Sub(sides, net.Shape(x)), net.constant(0))
    return net.Pad(x, net.reshape(sides, [-1]), net.number(p.value))


def range_dynamic(
    net: Network, p: Params, end: Value, start: Value | None = None, step: Value | None = None
) -> Value:
    return net.Range(
        net.number(p.startValue) if start is None else net.scalar(start),
        net.scalar(end),
        net.number(p.stepSizeValue) if step is None else net.scalar(step),
    )


def _constant(net: Network, p: Params, *outer: int) -> Value:
    return net.weight(weights.read(p.data, [math.prod(p.shape)]).reshape([*outer, *p.shape]))


def _filled(net: Network, p: Params, sizes: Value) -> Value:
    return net.ConstantOfShape(sizes, value=ir.tensor(np.array([p.value], np.float32)))


def _stacked(net: Network, xs: Sequence[Value], axis: int) -> Value:
    return net.Concat(*(net.unsqueeze(x, axis) for x in xs), axis=axis)


def _split_evenly(net: Network, x: Value, axis: int, parts: int) -> Sequence[Value]:
    if not 0 < parts <= (shape(x)[axis_of(x, axis)] or _MOST_PARTS):
        raise ZooError(f"it splits axis {axis} of {shape(x)} into {parts} parts")
    return net.node("Split", x, axis=axis, outputs=parts)


LAYERS: dict[str, Layer] = {
    "loadConstant": lambda net, p: _constant(net, p, 1, 1),
    "loadConstantND": _constant,
    "getShape": lambda net, p, x: net.floats(net.Shape(x)),
    "fillLike": lambda net, p, x: _filled(net, p, net.joined(net.sizes(x))),
    "fillStatic": lambda net, p: _filled(net, p, net.ints(p.targetShape)),
    "fillDynamic": lambda net, p, sizes: _filled(net, p, net.vector(sizes)),
    "rangeStatic": lambda net, p: range_dynamic(net, p, net.number(p.endValue)),
    "rangeDynamic": range_dynamic,
    "broadcastToLike": lambda net, p, x, like: net.Expand(x, net.joined(net.sizes(like))),
    "broadcastToStatic": lambda net, p, x: net.Expand(x, net.ints(p.targetShape)),
    "broadcastToDynamic": lambda net, p, x, sizes: net.Expand(x, net.vector(sizes)),
    "reshapeLike": lambda net, p, x, like: net.reshape(x, net.sizes(like)),
    "reshapeStatic": lambda net, p, x: net.reshape(x, list(p.targetShape)),
    "reshapeDynamic": lambda net, p, x, sizes: net.Reshape(x, net.vector(sizes)),
    "rankPreservingReshape": lambda net, p, x: net.reshape(x, list(p.targetShape)),
    "flattenTo2D": lambda net, p, x: net.Flatten(x, axis=p.axis),
    "squeeze": squeeze,
    "expandDims": lambda net, p, x: net.unsqueeze(x, *p.axes),
    "transpose": lambda net, p, x: net.Transpose(x, perm=[axis_of(x, axis) for axis in p.axes]),
    "concat": lambda net, p, *xs: net.Concat(*xs, axis=-5 if p.sequenceConcat else -3),
    "concatND": concat_nd,
    "stack": lambda net, p, *xs: _stacked(net, xs, p.axis),
    "split": lambda net, p, x: _split_evenly(net, x, -3, p.nOutputs),
    "splitND": split_nd,
    "tile": tile,
    "sequenceRepeat": lambda net, p, x: net.Tile(x, net.ints([p.nRepetitions or 1, 1, 1, 1, 1])),
    "constantPad": constant_pad,
}
