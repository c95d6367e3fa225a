"""Operators that work along axes."""

from functools import partial

import numpy as np

from zoo_plugins.exporters.coreml.operators.shapes import flatten
from zoo_plugins.exporters.coreml.program import Unsupported, Value, is_constant, is_float
from zoo_plugins.exporters.coreml.site import Converter, Site

_REDUCTIONS = {
    "ReduceL1": "reduce_l1_norm",
    "ReduceL2": "reduce_l2_norm",
    "ReduceLogSumExp": "reduce_log_sum_exp",
    "ReduceMax": "reduce_max",
    "ReduceMean": "reduce_mean",
    "ReduceMin": "reduce_min",
    "ReduceProd": "reduce_prod",
    "ReduceSum": "reduce_sum",
    "ReduceSumSquare": "reduce_sum_square",
}


def reduction(operation: str, site: Site) -> Value:
    axes, keep = site.setting("axes", 1), bool(site.attribute("keepdims", 1))
    if site.attribute("noop_with_empty_axes", 0) and not axes:
        raise Unsupported("noop_with_empty_axes=1")
    if operation == "reduce_mean" and not is_float(site.x):
        raise Unsupported("of integers")
    return site.emit(operation, x=site.x, axes=axes or list(range(site.rank)), keep_dims=keep)


def global_pool(operation: str, site: Site) -> Value:
    return site.emit(operation, x=site.x, axes=list(range(2, site.rank)), keep_dims=True)


def position(operation: str, site: Site) -> Value:
    site.require("select_last_index", 0)
    keep = bool(site.attribute("keepdims", 1))
    return site.emit(operation, x=site.x, axis=site.axis(0), keep_dims=keep)


def cumsum(site: Site) -> Value:
    flags = {name: bool(site.attribute(name, 0)) for name in ("exclusive", "reverse")}
    return site.emit("cumsum", x=site.x, axis=site.constant(1).item() % site.rank, **flags)


def softmax(site: Site, *, log: bool = False) -> Value:
    x, axis = site.x, site.axis(-1 if site.opset >= 13 else 1)
    # Before opset 13 it spans every axis from `axis` on.
    if is_flat := site.opset < 13 and axis != site.rank - 1:
        x, axis = flatten(site, axis), 1
    if log:
        x = site.emit("sub", x=x, y=site.emit("reduce_max", x=x, axes=[axis], keep_dims=True))
        total = site.emit("reduce_log_sum_exp", x=x, axes=[axis], keep_dims=True)
        result = site.emit("sub", x=x, y=total)
    else:
        result = site.emit("softmax", x=x, axis=axis)
    if is_flat:
        return site.emit("reshape", x=result, shape=site.fixed_shape(range(site.rank)))
    return result


def top_k(site: Site) -> Value:
    site.attribute("sorted")
    count, axis = site.attribute("k", site.input(1)), site.axis(-1)
    smallest = not site.attribute("largest", 1)
    if isinstance(count, int) or is_constant(count):
        return site.emit("topk", x=site.x, k=np.ravel(count).item(), axis=axis, ascending=smallest)
    order = site.emit("argsort", x=site.x, axis=axis, ascending=smallest)
    first = site.emit("range_1d", start=0, end=site.emit("squeeze", x=count), step=1)
    indices = site.emit("gather", x=order, indices=first, axis=axis)
    return site.emit("gather_along_axis", x=site.x, indices=indices, axis=axis), indices


OPERATORS: dict[str, Converter] = {
    **{name: partial(reduction, operation) for name, operation in _REDUCTIONS.items()},
    "ArgMax": partial(position, "reduce_argmax"),
    "ArgMin": partial(position, "reduce_argmin"),
    "CumSum": cumsum,
    "GlobalAveragePool": partial(global_pool, "reduce_mean"),
    "GlobalMaxPool": partial(global_pool, "reduce_max"),
    "LogSoftmax": partial(softmax, log=True),
    "Softmax": softmax,
    "TopK": top_k,
}
