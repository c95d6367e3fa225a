"""Rewrites of what torch's exporter refuses, or exports as something else."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from zoo_importers._torch.editing import (
    BOOL,
    FIRST_OPSET,
    FLOAT,
    INT,
    Builder,
    Graph,
    Node,
    Value,
    is_constant,
    nodes_under,
)

_SURE_SQUEEZE = "aten::squeeze_copy"


def rewrite_for_export(graph: Graph) -> None:
    torch.onnx.register_custom_op_symbolic(_SURE_SQUEEZE, _export_sure_squeeze, FIRST_OPSET)
    for node in nodes_under(graph):
        rewrite = _REWRITES.get(node.kind())
        if rewrite and (value := rewrite(Builder(graph, node), node)) is not None:
            node.output().replaceAllUsesWith(value)
            node.destroy()


# The exporter drops every conversion between numbers, so `int(x / 2)` would not round.
def _to_bool(build: Builder, node: Node) -> Value:
    source = node.input()
    if source.type().kind() != "TensorType":
        return build.op("aten::ne", [source, 0], BOOL)
    return build.op("aten::Bool", [_without_axes(build, source, torch.bool)], BOOL)


def _to_int(build: Builder, node: Node) -> Value:
    if node.input().node().kind() == "prim::NumToTensor":
        return None
    return build.op("aten::Int", [_without_axes(build, node.input(), torch.int64)], INT)


def _to_float(build: Builder, node: Node) -> Value:
    return build.op("aten::Float", [_without_axes(build, node.input(), torch.float32)], FLOAT)


def _without_axes(build: Builder, value: Value, dtype: object) -> Value:
    tensor = build.tensor(value, dtype)
    if value.type().kind() != "TensorType" or _is_a_size(value):
        return tensor
    return build.op("aten::reshape", [tensor, build.list_of([], INT)])


def _is_a_size(value: Value) -> bool:
    """A trace computes its sizes as tensors. Their arithmetic has no axes to take away."""
    node = value.node()
    if node.kind() in ("prim::NumToTensor", "prim::Constant"):
        return True
    is_arithmetic = node.kind()[6:] in ("add", "sub", "mul", "div", "floor_divide", "detach")
    return is_arithmetic and all(map(_is_a_size, node.inputs()))


def _contains(build: Builder, node: Node) -> Value:
    items, wanted = node.inputs()
    if not is_constant(items) or wanted.type().kind() not in ("IntType", "FloatType"):
        return None
    tests = [build.op("aten::eq", [wanted, item], BOOL) for item in items.toIValue()]
    return reduce(lambda a, b: build.op("aten::__or__", [a, b], BOOL), tests, build.value(False))


def _squeeze(build: Builder, node: Node) -> Value:
    """The exporter puts an If around it, in case the size is not 1, and then knows no rank."""
    source, *axes = node.inputs()
    ranks = source.type().dim(), node.output().type().dim()
    if not axes or type(axes[0].toIValue()) is not int or None in ranks or ranks[0] == ranks[1]:
        return None
    return build.op(_SURE_SQUEEZE, [source, axes[0].toIValue() % ranks[0]], node.output().type())


def _export_sure_squeeze(g: Any, x: Value, axis: Value) -> Value:
    return g.op("Squeeze", x, g.op("Constant", value_t=axis.node().t("value").reshape(1)))


def _transpose(build: Builder, node: Node) -> Value:
    """The exporter needs the rank for it, and often loses track of that."""
    source, *axes = node.inputs()
    rank = source.type().dim()
    if not rank or not all(map(is_constant, axes)):
        return None
    order, (first, second) = list(range(rank)), (axis.toIValue() for axis in axes)
    order[first], order[second] = order[second], order[first]
    return build.op("aten::permute", [source, order], node.output().type())


def _unflatten(build: Builder, node: Node) -> Value:
    """As a reshape to a list of known length, whose rank the exporter can tell."""
    source, axis, parts = node.inputs()
    rank = source.type().dim()
    is_listed = parts.node().kind() == "prim::ListConstruct"
    if not rank or not is_constant(axis) or not (is_listed or is_constant(parts)):
        return None
    sizes = [build.op("aten::size", [source, place], INT) for place in range(rank)]
    place = axis.toIValue() % rank
    sizes[place : place + 1] = parts.node().inputs() if is_listed else parts.toIValue()
    return build.op("aten::reshape", [source, build.list_of(sizes, INT)], node.output().type())


def _same_tensor(build: Builder, node: Node) -> Value:
    return node.input()


_REWRITES: dict[str, Callable[[Builder, Node], Value]] = {
    "aten::Bool": _to_bool,
    "aten::Int": _to_int,
    "aten::Float": _to_float,
    "aten::__contains__": _contains,
    "aten::squeeze": _squeeze,
    "aten::transpose": _transpose,
    "aten::unflatten": _unflatten,
    "aten::cpu": _same_tensor,
    "prim::data": _same_tensor,
    "aten::detach": _same_tensor,
}
