"""Reductions, running sums and sorting."""

from collections.abc import Sequence

from onnx_ir import Value

from zoo_importers.coreml.networks.network import Layer, Network, Params, choice, rank

_AXES = {"CHW": [-3, -2, -1], "HW": [-2, -1], "C": [-3], "H": [-2], "W": [-1]}
_MODES = {"AVG": "Mean", "SUMSQUARE": "SumSquare"}
_KINDS = ("L1", "L2", "Max", "Min", "Sum", "Prod", "Mean", "LogSum", "SumSquare", "LogSumExp")


def reduce(net: Network, p: Params, x: Value) -> Value:
    mode, axes = choice(p, "mode"), _AXES[choice(p, "axis")]
    if mode == "ARGMAX":
        (axis,) = axes
        return net.floats(net.ArgMax(x, axis=axis))
    if mode == "LOGSUM":
        # A sum of logarithms, where reduceLogSum is the logarithm of a sum.
        mode, x = "SUM", net.Log(net.affine(x, 1, p.epsilon or 1e-6))
    return _reduced(net, _MODES.get(mode, mode.capitalize()), x, axes, keep=True)


def top_k(net: Network, p: Params, x: Value, k: Value | None = None) -> Sequence[Value]:
    count = net.ints([p.K]) if k is None else net.vector(k)
    largest = int(not p.useBottomK)
    values, places = net.node("TopK", x, count, axis=p.axis, largest=largest, outputs=2)
    return values, net.floats(places)


def arg_sort(net: Network, p: Params, x: Value) -> Value:
    count = net.joined([net.sizes(x)[p.axis]])
    _, places = net.node("TopK", x, count, axis=p.axis, largest=int(p.descending), outputs=2)
    return net.floats(places)


def cumulative_sum(net: Network, p: Params, x: Value, axis: Value | None = None) -> Value:
    along = net.constant(p.axis) if axis is None else net.scalar(net.indices(axis))
    return net.CumSum(x, along, exclusive=int(p.excludeFinalSum), reverse=int(p.reverse))


def _reduced(net: Network, kind: str, x: Value, axes: list[int], keep: bool) -> Value:
    if kind == "Sum":
        return net.ReduceSum(x, net.ints(axes), keepdims=int(keep))
    return net.node(f"Reduce{kind}", x, axes=axes, keepdims=int(keep))[0]


def _reduction(kind: str) -> Layer:
    def layer(net: Network, p: Params, x: Value) -> Value:
        axes = range(rank(x)) if p.reduceAll or not p.axes else p.axes
        return _reduced(net, kind, x, list(axes), p.keepDims)

    return layer


def _position(op_type: str) -> Layer:
    return lambda net, p, x: net.floats(
        net.node(op_type, x, axis=p.axis, keepdims=int(not p.removeDim))[0]
    )


LAYERS: dict[str, Layer] = {
    **{f"reduce{kind}": _reduction(kind) for kind in _KINDS},
    "reduce": reduce,
    "argMax": _position("ArgMax"),
    "argMin": _position("ArgMin"),
    "argSort": arg_sort,
    "topK": top_k,
    "cumSum": cumulative_sum,
}
