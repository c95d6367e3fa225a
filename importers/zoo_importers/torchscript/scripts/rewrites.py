"""Rewrites of what torch's exporter refuses, or exports as something else."""

from collections.abc import Callable
from functools import reduce

import torch

from zoo_importers.torchscript.scripts.editing import (
    BOOL,
    FLOAT,
    INT,
    Builder,
    Graph,
    Node,
    Value,
    is_constant,
    nodes_under,
)

_VIEWS = ("aten::select", "aten::slice")
_IN_PLACE = ("aten::add_", "aten::sub_", "aten::mul_", "aten::div_", "aten::clamp_")


def rewrite_for_export(graph: Graph) -> None:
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


def _write_to_view(build: Builder, node: Node) -> Value:
    """The exporter follows a write to `x[i]` back to `x` only if it is a plain assignment."""
    view = node.inputsAt(0)
    if view.node().kind() not in _VIEWS:
        return None
    computed = build.op(node.kind().removesuffix("_"), list(node.inputs()))
    build.op("aten::copy_", [view, computed, False])
    return computed


def _same_tensor(build: Builder, node: Node) -> Value:
    return node.input()


_REWRITES: dict[str, Callable[[Builder, Node], Value]] = {
    "aten::Bool": _to_bool,
    "aten::Int": _to_int,
    "aten::Float": _to_float,
    "aten::__contains__": _contains,
    "aten::cpu": _same_tensor,
    "prim::data": _same_tensor,
    "aten::detach": _same_tensor,
    **dict.fromkeys(_IN_PLACE, _write_to_view),
}
