"""Finding `softmax(queries @ keys * scale + masks) @ values`, in whatever steps it is written."""

import math
from typing import Any

import onnx_ir as ir

from zoo_plugins.backends.torch_runtime.fusing.attending import ATTEND, PREPARE_MASK, swallows
from zoo_plugins.backends.torch_runtime.graph import Graph, Links, Node, Value, standard
from zoo_plugins.backends.torch_runtime.tensors import DTYPES

_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_LONGEST = 8

# Each node between the product and the softmax, with the input by which the scores enter it.
Path = list[tuple[Node, int]]


def fuse_attention(node: Node, links: Links) -> list[Node] | None:
    if node.op != "MatMul":
        return None
    shares = node.inputs[0]
    casts: list[Node] = []
    while (cast := links.private_maker(shares, "Cast")) and cast.attributes["to"] in _FLOATS:
        shares, casts = cast.inputs[0], [*casts, cast]
    softmax = links.private_maker(shares, "Softmax")
    if softmax is None or not (path := _path_to(softmax.inputs[0], links, _LONGEST)):
        return None
    product, steps = path[0][0], path[1:]
    scale, mask, nodes = 1.0, None, []
    for step, entry in steps:
        other = step.inputs[1 - entry] if step.op in ("Mul", "Div", "Add") else Value()
        if step.op in ("Mul", "Div"):
            if mask is not None:
                return None
            scale *= other.number if step.op == "Mul" else 1 / other.number
        elif step.op == "Add" and mask is None:
            mask = other
        elif step.op != "Cast":
            if mask is None:
                mask = Value(step.inputs[3 - entry].constant.new_zeros(()))
            # The same step, on the masks so far in place of the scores.
            operands = [mask if i == entry else value for i, value in enumerate(step.inputs)]
            nodes.append(standard(step.op, operands, mask := Value()))

    (query, _), (keys, _), (values, widened) = (
        _before_widening(value, links, nodes) for value in (*product.inputs, node.inputs[1])
    )
    masks: list[Value] = []
    if mask is not None:
        masks = [mask, Value(), Value()]
        nodes.append(Node("Attention", PREPARE_MASK, [mask, query], masks[1:]))
    attributes: dict[str, Any] = {
        "scale": scale,
        "axis": softmax.attributes.get("axis", -1 if softmax.opset >= 13 else 1),
        "to_the_end": softmax.opset < 13,
        "result_type": DTYPES[ir.DataType.FLOAT] if widened else None,
    }
    fused = [node, softmax, *casts, *(step for step, _ in path)]
    names = tuple(name for each in fused for name in each.names)
    inputs = [query, keys, values, *masks]
    return [*nodes, Node("Attention", ATTEND, inputs, node.outputs, attributes, names=names)]


def share_masks(graph: Graph) -> None:
    """Layers with one mask prepare it for the first one's queries, and so do it only once."""
    first: dict[Value, Value] = {}
    for node in graph.nodes:
        if node.kernel is PREPARE_MASK:
            node.inputs[1] = first.setdefault(*node.inputs)


def _path_to(scores: Value, links: Links, room: int) -> Path | None:
    node = links.private_maker(scores, "MatMul", "Mul", "Div", "Add", "Cast", "Where")
    if node is None or not room:
        return None
    if node.op == "MatMul":
        # With a weight, it is a layer and not attention.
        return None if node.inputs[1].constant is not None else [(node, 0)]
    for entry in _entries(node):
        if path := _path_to(node.inputs[entry], links, room - 1):
            return [*path, (node, entry)]
    return None


def _entries(node: Node) -> list[int]:
    """The inputs that could be the scores, given what the others are."""
    if node.op == "Cast":
        return [0] if node.attributes["to"] in _FLOATS else []
    if node.op == "Where":
        return [entry for entry in (1, 2) if _hides(node.inputs[3 - entry])]
    if node.op == "Add":
        return [0, 1]
    entries = (0, 1) if node.op == "Mul" else (0,)
    return [entry for entry in entries if _is_scale(node.inputs[1 - entry].number)]


def _is_scale(number: Any) -> bool:
    return isinstance(number, float) and 0 < number < math.inf


def _hides(fill: Value) -> bool:
    """Whether adding this to a score is the same as putting it in the score's place."""
    return isinstance(fill.number, float) and fill.number <= swallows(fill.constant.dtype)


def _before_widening(value: Value, links: Links, nodes: list[Node]) -> tuple[Value, bool]:
    """An operand without its cast to float32: the fused kernels sum in float32 anyway."""
    transpose = links.maker(value, "Transpose")
    cast = links.maker(transpose.inputs[0] if transpose else value, "Cast")
    if cast is None or cast.attributes["to"] != ir.DataType.FLOAT:
        return value, False
    if transpose is None:
        return cast.inputs[0], True
    nodes.append(standard("Transpose", cast.inputs, narrow := Value(), **transpose.attributes))
    nodes[-1].names = transpose.names
    return narrow, True
