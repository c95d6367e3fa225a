"""Layer norms and RMS norms over the last axis, as one node or written out."""

from dataclasses import dataclass

import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.matching import Matcher

NORM_OPERATORS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")


@dataclass(frozen=True)
class Norm:
    x: ir.Value
    gamma: ir.Value
    beta: ir.Value | None
    epsilon: float
    centred: bool
    result: ir.Value


def norm_node(graph: Matcher, node: ir.Node) -> Norm | None:
    x, gamma, *beta = operands(node)
    if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
        return None
    axis, stash = node.attributes.get_int("axis", -1), node.attributes.get_int("stash_type", 1)
    if axis not in (-1, len(graph.shapes.of(x)) - 1) or stash != ir.DataType.FLOAT:
        return None
    if not all(graph.is_row_for(row, x) for row in (gamma, *beta)):
        return None
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    centred = node.op_type == "LayerNormalization"
    return Norm(graph.source(x), gamma, next(iter(beta), None), epsilon, centred, node.outputs[0])


def written_out_norm(graph: Matcher, root: ir.Node) -> Norm | None:
    """Around a Sqrt: `x / sqrt(mean(x * x) + epsilon) * gamma`, with `x` centred or not."""
    for variance, addend in graph.sides(graph.made_by(operands(root)[0], "Add")):
        square = _averaged(graph, variance)
        x = None if square is None else _squared(graph, square)
        if x is not None and (epsilon := graph.number(addend)) is not None and epsilon >= 0:
            deviation = root.outputs[0]
            return _scaled(graph, x, deviation, epsilon) or _folded(graph, x, deviation, epsilon)
    return None


def _scaled(graph: Matcher, x: ir.Value, deviation: ir.Value, epsilon: float) -> Norm | None:
    unit = _divided(graph, x, deviation)
    if unit is None or (scaling := graph.sole_reader(unit, "Mul")) is None:
        return None
    gamma, beta, result = graph.other(scaling, unit), None, scaling.outputs[0]
    if not graph.is_row_for(gamma, x) or graph.shapes.of(result) != graph.shapes.of(x):
        return None
    if (centring := _centring(graph, x)) is None:
        return Norm(x, gamma, None, epsilon, False, result)
    shift = None if result.is_graph_output() else graph.sole_reader(result, "Add")
    if shift and graph.is_row_for(graph.other(shift, result), x):
        beta, result = graph.other(shift, result), shift.outputs[0]
    return Norm(centring[0], gamma, beta, epsilon, True, result)


def _folded(graph: Matcher, centred: ir.Value, deviation: ir.Value, epsilon: float) -> Norm | None:
    """TensorFlow's form: `x * gain + (beta - mean * gain)`, with `gain = gamma / deviation`."""
    centring, inverse = _centring(graph, centred), graph.sole_reader(deviation, "Reciprocal")
    scaling = None if inverse is None else graph.sole_reader(inverse.outputs[0], "Mul")
    if centring is None or inverse is None or scaling is None:
        return None
    (x, mean), gain = centring, scaling.outputs[0]
    products = {
        graph.other(n, gain): n.outputs[0] for n in graph.readers(gain) if n.op_type == "Mul"
    }
    total = graph.sole_reader(products[x], "Add") if products.keys() == {x, mean} else None
    if total is None or (shift := graph.made_by(graph.other(total, products[x]), "Sub")) is None:
        return None
    gamma, (beta, taken) = graph.other(scaling, inverse.outputs[0]), operands(shift)
    fits = graph.source(taken) is products[mean] and graph.shapes.of(gain) == graph.shapes.of(x)
    if not fits or not all(graph.is_row_for(row, x) for row in (gamma, beta)):
        return None
    return Norm(x, gamma, beta, epsilon, True, total.outputs[0])


def _centring(graph: Matcher, value: ir.Value) -> tuple[ir.Value, ir.Value] | None:
    """`x` and its mean, if the value is their difference."""
    if (node := graph.made_by(value, "Sub")) is None:
        return None
    x, mean = map(graph.source, operands(node))
    return (x, mean) if _averaged(graph, mean) is x else None


def _divided(graph: Matcher, x: ir.Value, deviation: ir.Value) -> ir.Value | None:
    if (node := graph.sole_reader(deviation, "Div", "Reciprocal")) is None:
        return None
    *above, below = map(graph.source, operands(node))
    if below is not deviation:
        return None
    if above == [x]:
        return node.outputs[0]
    product = graph.sole_reader(node.outputs[0], "Mul")
    if product is None or any(graph.number(value) != 1 for value in above):
        return None
    return product.outputs[0] if graph.other(product, node.outputs[0]) is x else None


def _averaged(graph: Matcher, value: ir.Value) -> ir.Value | None:
    """What the value is the mean of, over the last axis, which it keeps."""
    node = graph.made_by(value, "ReduceMean")
    if node is None or not node.attributes.get_int("keepdims", 1):
        return None
    x, *given = operands(node)
    axes = graph.shapes[given[0]].numbers if given else node.attributes.get_ints("axes")
    return graph.source(x) if list(axes or ()) in ([-1], [len(graph.shapes.of(x)) - 1]) else None


def _squared(graph: Matcher, value: ir.Value) -> ir.Value | None:
    if (node := graph.made_by(value, "Pow", "Mul")) is None:
        return None
    x, other = map(graph.source, operands(node))
    return x if (graph.number(other) == 2 if node.op_type == "Pow" else other is x) else None
