"""A bias and the GELU after it as BiasGelu, or as FastGelu for the tanh approximation.

Exporters order the factors in many ways, so a match compares coefficients and not nodes.
"""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from numpy.polynomial import Polynomial

from zoo.graph import operands
from zoo_plugins.passes.fusion.base import Editor, Fusion
from zoo_plugins.passes.fusion.matching import FLOAT

_ROOT = math.sqrt(2 / math.pi)
_CURVES = {
    "Erf": ("BiasGelu", [0, math.sqrt(0.5)]),
    "Tanh": ("FastGelu", [0, _ROOT, 0, 0.044715 * _ROOT]),
}
_BY_APPROXIMATION = {"none": "BiasGelu", "tanh": "FastGelu"}
# Room for constants that were typed with six digits.
_TOLERANCE = 1e-5
_DEEPEST = 6


class FuseBiasGelu(Fusion):
    anchors = ("Erf", "Tanh", "Gelu", "FastGelu")

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        find = _written_out if node.op_type in _CURVES else _single_node
        if (found := find(editor, node)) is None:
            return
        op_type, total, result = found
        if (pair := editor.biased(total)) is None or editor.shapes[total].dtype != FLOAT:
            return
        keeps_shape = editor.shapes[result].shape == editor.shapes[total].shape
        if keeps_shape and (inner := editor.between(pair, [result])) is not None:
            op = editor.builder(node)
            editor.replace(op, {result: editor.fused(op, op_type, *pair)[0]}, inner)


def _single_node(editor: Editor, node: ir.Node) -> tuple[str, ir.Value, ir.Value] | None:
    default = "tanh" if node.op_type == "FastGelu" else "none"
    op_type = _BY_APPROXIMATION.get(node.attributes.get_string("approximate", default))
    if op_type is None or len(operands(node)) != 1:
        return None
    return op_type, operands(node)[0], node.outputs[0]


def _written_out(editor: Editor, curve: ir.Node) -> tuple[str, ir.Value, ir.Value] | None:
    """The operator, input and result of `x * (1 + curve(polynomial(x))) / 2`."""
    op_type, coefficients = _CURVES[curve.op_type]
    for factor, gate, result in _products(editor, curve.outputs[0]):
        x, scale = editor.unscaled(factor)
        argument = _polynomial(editor, operands(curve)[0], x)
        if _equals(gate * scale, [0.5, 0.5]) and _equals(argument, coefficients):
            return op_type, x, result
    return None


def _products(editor: Editor, curve: ir.Value) -> Iterator[tuple[ir.Value, Polynomial, ir.Value]]:
    """Each `factor * gate(curve)` that follows, as the factor, the gate and the product."""
    value, factor, gate = curve, None, Polynomial([0, 1])
    while node := editor.sole_reader(value, "Add", "Mul", "Div"):
        other = editor.other(node, value)
        if (number := editor.number(other)) is None:
            if node.op_type != "Mul" or factor is not None:
                return
            factor = other
        elif node.op_type == "Add" and factor is None:
            gate = gate + number
        elif step := editor.scaled(node.outputs[0]):
            gate = gate * step[1]
        else:
            return
        value = node.outputs[0]
        if factor is not None:
            yield factor, gate, value


def _polynomial(editor: Editor, value: ir.Value, x: ir.Value, depth: int = 0) -> Polynomial | None:
    if editor.source(value) is x:
        return Polynomial([0, 1])
    if (number := editor.number(value)) is not None:
        return Polynomial([number])
    if depth == _DEEPEST or (node := editor.made_by(value, "Add", "Mul", "Div", "Pow")) is None:
        return None
    left, right = (_polynomial(editor, operand, x, depth + 1) for operand in operands(node))
    if left is None or right is None:
        return None
    if node.op_type in ("Add", "Mul"):
        return left + right if node.op_type == "Add" else left * right
    number = editor.number(operands(node)[1])
    if node.op_type == "Div":
        return left * (1 / number) if number else None
    return left ** int(number) if number in (2, 3) else None


def _equals(polynomial: Polynomial | None, coefficients: list[float]) -> bool:
    if polynomial is None or len(polynomial.coef) != len(coefficients):
        return False
    return bool(np.allclose(polynomial.coef, coefficients, rtol=_TOLERANCE, atol=0))
