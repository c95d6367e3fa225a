"""Slices, gathers, scatters and masks."""

from collections.abc import Sequence

from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.networks.network import (
    FLOAT,
    Layer,
    Network,
    Params,
    axis_of,
    choice,
    fixed_size,
    rank,
)
from zoo_importers.coreml.suppression import Rule, padded_selection

END = 2**63 - 1
_AXES = {"CHANNEL_AXIS": -3, "HEIGHT_AXIS": -2, "WIDTH_AXIS": -1}


def slice_axis(net: Network, p: Params, x: Value) -> Value:
    bounds = (p.startIndex, p.endIndex, _AXES[choice(p, "axis")], p.stride)
    return net.Slice(x, *(net.ints([bound]) for bound in bounds))


def slice_static(net: Network, p: Params, x: Value) -> Value:
    first, last = _open_bounds(p, x)
    starts = [first.get(axis, begin) for axis, begin in enumerate(p.beginIds)]
    ends = [last.get(axis, end) for axis, end in enumerate(p.endIds)]
    for axis in _marked(p.squeezeMasks):
        ends[axis] = starts[axis] + 1 or END
    return _sliced(net, p, x, net.ints(starts), net.ints(ends))


def slice_dynamic(net: Network, p: Params, x: Value, begin: Value, *more: Value) -> Value:
    if len(more) > 1:
        raise ZooError("strides and masks that are inputs are not supported")

    def where(axes: Sequence[int], marked: Value, others: Value) -> Value:
        mask = net.constant([axis in axes for axis in range(rank(x))])
        return net.Where(mask, marked, others) if axes else others

    given = (net.vector(begin), net.vector(more[0]) if more else net.ints(p.endIds))
    starts, ends = (
        where(list(opened), net.ints([opened.get(axis, 0) for axis in range(rank(x))]), bounds)
        for opened, bounds in zip(_open_bounds(p, x), given, strict=True)
    )
    if squeezed := _marked(p.squeezeMasks):
        after = net.Add(starts, net.constant(1))
        after = net.Where(net.Equal(after, net.constant(0)), net.constant(END), after)
        ends = where(squeezed, after, ends)
    return _sliced(net, p, x, starts, ends)


def slice_by_size(net: Network, p: Params, x: Value, begin: Value) -> Value:
    return net.Gather(x, net.Add(net.vector(begin), _counting(net, p.size)), axis=p.axis)


def sliding_windows(net: Network, p: Params, x: Value) -> Value:
    size = net.scalar(net.joined([net.sizes(x)[p.axis]]))
    limit = net.Sub(size, net.constant(p.windowSize - 1))
    starts = net.unsqueeze(net.Range(net.constant(0), limit, net.constant(p.step or 1)), 1)
    return net.Gather(x, net.Add(starts, _counting(net, p.windowSize)), axis=p.axis)


def reverse(net: Network, x: Value, axes: Sequence[int]) -> Value:
    back, front = net.ints([-1] * len(axes)), net.ints([-END] * len(axes))
    return net.Slice(x, back, front, net.ints(axes), back) if axes else x


def reverse_sequence(net: Network, p: Params, x: Value, lengths: Value) -> Value:
    first = [axis_of(x, p.sequenceAxis), axis_of(x, p.batchAxis)]
    order, back = _to_front(x, first)
    return net.Transpose(
        net.ReverseSequence(net.Transpose(x, perm=order), net.vector(lengths)), perm=back
    )


def scatter(net: Network, p: Params, x: Value, places: Value, updates: Value) -> Value:
    axis = axis_of(x, p.axis)
    order, back = _to_front(x, [axis])
    rows = net.reshape(updates, [*net.sizes(x, 0, axis), -1, *net.sizes(x, axis + 1)])
    x, rows = (net.Transpose(value, perm=order) for value in (x, rows))
    result = _scattered(net, p, "ScatterND", x, net.reshape(places, [-1, 1]), rows)
    return net.Transpose(result, perm=back)


def one_hot(net: Network, p: Params, x: Value, size: Value | None = None) -> Value:
    depth = net.ints([p.oneHotVectorSize]) if size is None else net.vector(size)
    values = net.constant([p.offValue, p.onValue], FLOAT)
    return net.OneHot(net.indices(x), depth, values, axis=p.axis)


def band_part(net: Network, p: Params, x: Value) -> Value:
    if p.numLower >= 0:
        x = net.Trilu(x, net.constant(-p.numLower), upper=1)
    return net.Trilu(x, net.constant(p.numUpper), upper=0) if p.numUpper >= 0 else x


def _marked(mask: Sequence[bool]) -> list[int]:
    return [axis for axis, marked in enumerate(mask) if marked]


def _strides(p: Params, x: Value) -> list[int]:
    squeezed = _marked(p.squeezeMasks)
    strides = p.strides if len(p.strides) == rank(x) else list(p.strides or [1]) * rank(x)
    return [1 if axis in squeezed else stride for axis, stride in enumerate(strides)]


def _open_bounds(p: Params, x: Value) -> tuple[dict[int, int], dict[int, int]]:
    """The starts and the ends, by axis, that the masks put in place of the given ones."""
    forwards = [stride > 0 for stride in _strides(p, x)]
    return (
        {axis: 0 if forwards[axis] else -1 for axis in _marked(p.beginMasks)},
        {axis: END if forwards[axis] else -END for axis in _marked(p.endMasks)},
    )


def _sliced(net: Network, p: Params, x: Value, starts: Value, ends: Value) -> Value:
    result = net.Slice(x, starts, ends, net.ints(range(rank(x))), net.ints(_strides(p, x)))
    return net.squeeze(result, *_marked(p.squeezeMasks))


def _counting(net: Network, count: int) -> Value:
    return net.Range(net.constant(0), net.constant(count), net.constant(1))


def _to_front(x: Value, first: list[int]) -> tuple[list[int], list[int]]:
    """The permutation that brings these axes to the front, and the one that undoes it."""
    order = first + [axis for axis in range(rank(x)) if axis not in first]
    return order, [order.index(axis) for axis in range(rank(x))]


def _scattered(
    net: Network, p: Params, op_type: str, x: Value, places: Value, updates: Value, **axis: int
) -> Value:
    mode = choice(p, "mode").removeprefix("SCATTER_")
    if mode in ("MAX", "MIN"):
        raise ZooError(f"the mode SCATTER_{mode} is not supported")
    if mode in ("SUB", "DIV"):
        updates = net.Neg(updates) if mode == "SUB" else net.Reciprocal(updates)
    reduction = {"UPDATE": None, "ADD": "add", "SUB": "add", "MUL": "mul", "DIV": "mul"}[mode]
    return net.node(op_type, x, net.indices(places), updates, reduction=reduction, **axis)[0]


def suppression(
    net: Network,
    p: Params,
    boxes: Value,
    scores: Value,
    overlap: Value | None = None,
    least_score: Value | None = None,
    most_boxes: Value | None = None,
) -> list[Value]:
    rule = Rule(
        net.constant([p.iouThreshold]) if overlap is None else net.reshape(overlap, [1]),
        net.constant([p.scoreThreshold]) if least_score is None else net.reshape(least_score, [1]),
        net.ints([p.maxBoxes]) if most_boxes is None else net.vector(most_boxes),
        p.perClassSuppression,
    )
    return list(map(net.floats, padded_selection(net, boxes, scores, fixed_size(boxes, 0), rule)))


LAYERS: dict[str, Layer] = {
    "slice": slice_axis,
    "sliceStatic": slice_static,
    "sliceDynamic": slice_dynamic,
    "sliceBySize": slice_by_size,
    "slidingWindows": sliding_windows,
    "reverse": lambda net, p, x: reverse(net, x, _marked(p.reverseDim)),
    "reverseSeq": reverse_sequence,
    "gather": lambda net, p, x, places: net.Gather(x, net.indices(places), axis=p.axis),
    "gatherND": lambda net, p, x, places: net.GatherND(x, net.indices(places)),
    "gatherAlongAxis": lambda net, p, x, at: net.GatherElements(x, net.indices(at), axis=p.axis),
    "scatter": scatter,
    "scatterND": lambda net, p, x, at, updates: _scattered(net, p, "ScatterND", x, at, updates),
    "scatterAlongAxis": lambda net, p, x, at, updates: _scattered(
        net, p, "ScatterElements", x, at, updates, axis=p.axis
    ),
    "NonMaximumSuppression": suppression,
    "oneHot": one_hot,
    "whereNonZero": lambda net, p, x: net.floats(net.Transpose(net.NonZero(x))),
    "matrixBandPart": band_part,
    "lowerTriangular": lambda net, p, x: net.Trilu(x, net.constant(p.k), upper=0),
    "upperTriangular": lambda net, p, x: net.Trilu(x, net.constant(p.k), upper=1),
}
