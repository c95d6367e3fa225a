"""The limit on tensors that a graph makes from a few numbers, which a runtime would just try."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from zoo._errors import ZooError
from zoo._graphs.cutting import all_nodes

MAX_ELEMENTS = 2**32
_MOST_AXES = 64


def check_declared_sizes(model: ir.Model, source: str) -> None:
    for node, _ in all_nodes(model):
        if not node.domain and _least_elements(node) > MAX_ELEMENTS:
            name = node.name or next((value.name for value in node.outputs), "")
            raise ZooError(
                f"{source}: the {node.op_type} node {name!r} makes a tensor of more than the "
                f"limit of {MAX_ELEMENTS:,} elements",
                "check the sizes that the model was exported with",
            )


def _least_elements(node: ir.Node) -> float:
    """Zero where that depends on the inputs."""
    match node.op_type, node.inputs:
        case ("ConstantOfShape", [sizes]) | ("Expand" | "Tile", [_, sizes]):
            return math.prod(_numbers(sizes) or [0])
        case "Range", [_, _, _]:
            match [_numbers(value) for value in node.inputs]:
                case [[start], [limit], [step]] if step:
                    return (limit - start) / step
        case (("RandomNormal" | "RandomUniform"), _) if "shape" in node.attributes:
            attribute = node.attributes["shape"]
            if attribute.type == ir.AttributeType.INTS and not attribute.is_ref():
                return math.prod(attribute.as_ints()[:_MOST_AXES])
    return 0


def _numbers(value: ir.Value | None) -> list[float]:
    """Those of a small constant."""
    if value is None:
        return []
    content = value.const_value
    if (node := value.producer()) is not None and node.op_type == "Constant":
        content = next((attribute.value for attribute in node.attributes.values()), None)
    if isinstance(content, ir.TensorProtocol):
        content = content.numpy().ravel().tolist() if content.size <= _MOST_AXES else None
    listed: Sequence[Any] = content if isinstance(content, list | tuple) else [content]
    return list(listed[:_MOST_AXES]) if all(isinstance(x, int | float) for x in listed) else []
