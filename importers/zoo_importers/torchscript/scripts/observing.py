"""Ranks, types and settings, read from a run.

A saved graph knows none of them, and torch's own layers branch on them all the time. They follow
from the inputs' ranks and types, which the signature fixes.
"""

from collections.abc import Sequence
from typing import Any

import torch

from zoo_importers._torch.editing import (
    INT,
    TENSOR,
    Builder,
    Graph,
    Node,
    Value,
    as_function,
)

_SETTINGS = frozenset(
    {
        *("aten::is_grad_enabled", "aten::is_autocast_enabled", "aten::is_autocast_cpu_enabled"),
        *("aten::is_floating_point", "aten::is_complex", "aten::has_torch_function"),
        *("prim::requires_grad", "prim::is_nested", "prim::is_cuda", "prim::is_cpu"),
        *("prim::is_quantized", "prim::is_sparse", "prim::device", "prim::type"),
        "prim::isinstance",
    }
)
# The rank of what these give may differ from run to run.
_UNSTEADY = ("prim::If", "prim::Loop")
_KNOWN = ("prim::Constant", "prim::NumToTensor", "prim::Uninitialized")


def observe(graph: Graph, inputs: Sequence[Any]) -> bool:
    """Note what is new outside the branches and loops. False if there was nothing."""
    tensors, settings = _unknown(graph)
    if not tensors and not settings:
        return False
    probe = graph.copy()
    build = Builder(probe, probe.return_node())
    probed_tensors, probed_settings = _unknown(probe)
    for _ in list(probe.outputs()):
        probe.eraseOutput(0)
    no_elements = build.list_of([0], INT)
    for value in probed_tensors:
        probe.registerOutput(build.op("aten::dim", [value], INT))
        probe.registerOutput(build.op("aten::new_empty", [value, no_elements, *[None] * 4]))
    for value in probed_settings:
        probe.registerOutput(value)
    with torch.no_grad(), torch.jit.optimized_execution(False):
        found = iter(as_function(probe)(*(tensor.clone() for tensor in inputs)))
    for value in tensors:
        rank, empty = next(found), next(found)
        value.setType(TENSOR.with_dtype(empty.dtype).with_sizes([None] * rank))
    for value, setting in zip(settings, found, strict=True):
        value.replaceAllUsesWith(Builder(graph, value.node()).value(setting))
        value.node().destroy()
    return True


def _unknown(graph: Graph) -> tuple[list[Value], list[Value]]:
    nodes = [node for node in graph.nodes() if node.kind() not in (*_UNSTEADY, *_KNOWN)]
    values = [*graph.inputs(), *(value for node in nodes for value in node.outputs())]
    tensors = [
        one for one in values if one.type().kind() == "TensorType" and one.type().dim() is None
    ]
    return tensors, [node.output() for node in nodes if _is_setting(node)]


def _is_setting(node: Node) -> bool:
    if node.kind() in ("aten::__is__", "aten::__isnot__"):
        return all(value.type().kind() == "TensorType" for value in node.inputs())
    return node.kind() in _SETTINGS
