"""A program of `torch.export`: what it may not call, and the names in its graph."""

import operator
from typing import Any

import onnx_ir as ir
import torch
from torch._prims_common import is_contiguous_or_false

from zoo.plugin import ZooError
from zoo_importers._calls.modes import check_mode, is_always_random
from zoo_importers._calls.signature import Signature
from zoo_importers._torch.symbols import arguments_of, rename_symbols

_PARTS = ("slice", "select", "narrow", "diagonal", "as_strided")


def name_inputs(model: ir.Model, signature: Signature) -> None:
    """Give the outputs the inputs' dimensions. The program's other symbols mean nothing here."""
    for value, slot in zip(model.graph.inputs, signature.inputs, strict=True):
        value.name = slot.name
    shapes = {slot.name: slot.shape for slot in signature.inputs}
    names = {
        str(old): new
        for value in model.graph.inputs
        for old, new in zip(value.shape or (), shapes[value.name or ""], strict=False)
    }
    rename_symbols(model, names)


def checked_calls(program: Any, file: str) -> list[Any]:
    """Its calls of operators. Raises for one that no graph can follow."""
    graphs = (module.graph for module in program.graph_module.modules() if hasattr(module, "graph"))
    calls = [node for graph in graphs for node in graph.nodes if hasattr(node.target, "_schema")]
    for node in calls:
        check_mode(node.target.name(), arguments_of(node), file)
        _check_strided(node, file)
    return calls


def random_operator(calls: list[Any]) -> str | None:
    return next((node.target.name() for node in calls if _is_random(node)), None)


def _check_strided(node: Any, file: str) -> None:
    """A graph has a tensor's values in order, and nothing else of its memory."""
    if not node.target.name().startswith("aten::as_strided"):
        return
    x, has_offset = node.args[0], arguments_of(node).get("storage_offset") is not None
    if not is_contiguous_or_false(x.meta["val"]) or (has_offset and _is_part(x)):
        raise ZooError(
            f"{file} calls as_strided on a view that is transposed, or is a part of its memory",
            "call it on `clone(memory_format=torch.contiguous_format)`, with strides for that",
        )


def _is_part(node: Any) -> bool:
    """Loading forgets where a view starts, so the operators that made it are asked."""
    if node.target is operator.getitem:
        return bool(getattr(node.args[0].target, "is_view", False))
    if not getattr(node.target, "is_view", False):
        return False
    return node.target._opname in _PARTS or _is_part(node.args[0])


def _is_random(node: Any) -> bool:
    names = [argument.name for argument in node.target._schema.arguments]
    return is_always_random(torch.Tag.nondeterministic_seeded in node.target.tags, names)
