"""Writing products in integers, with standard operators that onnxruntime fuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.precision.editing import FLOAT, Array, Editor
from zoo_plugins.passes.precision.encoding import Encoding
from zoo_plugins.passes.precision.products import Product, complete
from zoo_plugins.passes.precision.rounding import TINY, round_matrix

_AXES_ARE_INPUTS_SINCE = 18


@dataclass(frozen=True)
class _Quantized:
    """An activation as bytes, which all the products that read it share."""

    data: ir.Value
    scale: ir.Value
    zero_point: ir.Value
    row_scales: ir.Value | None
    balance: Array | None


class IntegerWriter:
    """Rewrites products. A matrix that several share, as ALBERT's layers do, is stored once."""

    def __init__(self, editor: Editor, *, per_token: bool) -> None:
        self._editor = editor
        self._per_token = per_token
        self._ones: dict[ir.Graph | None, ir.Value] = {}
        self._stored: dict[object, tuple[ir.Value, ir.Value]] = {}

    def rewrite(self, products: Sequence[Product], encoding: Encoding) -> None:
        """These read one activation. Call it in the order of the graph."""
        x = self._quantize(products[0], encoding)
        for product in products:
            self._multiply(product, x)

    def _quantize(self, first: Product, encoding: Encoding) -> _Quantized:
        node, editor, x = first.node, self._editor, first.x
        op = partial(editor.add, node)
        if encoding.balance is not None:
            x = op("Mul", x, editor.weight(f"{x.name}_balance", 1 / encoding.balance))
        if not self._per_token:
            data, scale, zero_point = editor.insert(
                node, "DynamicQuantizeLinear", [x], {}, 3
            ).outputs
            return _Quantized(data, scale, zero_point, None, encoding.balance)

        def along_rows(op_type: str) -> ir.Value:
            if editor.opset < _AXES_ARE_INPUTS_SINCE:
                return op(op_type, x, axes=[-1])
            return op(op_type, x, editor.constant([-1], np.int64))

        zero = encoding.zero_point
        above = op("Mul", along_rows("ReduceMax"), editor.constant(1 / (255 - zero)))
        below = op("Mul", along_rows("ReduceMin"), editor.constant(-1 / zero))
        row_scales = op("Max", above, below, editor.constant(float(TINY)))
        steps = op("Mul", x, op("Reciprocal", row_scales))
        zero_point = editor.constant(zero, np.uint8)
        data = op("QuantizeLinear", steps, editor.constant(1), zero_point)
        return _Quantized(data, self._one(first), zero_point, row_scales, encoding.balance)

    def _one(self, first: Product) -> ir.Value:
        """A 1 that onnxruntime cannot fold.

        It scales the sums inside its kernel only where their scale is a product of two values.
        """
        graph, op = first.node.graph, partial(self._editor.add, first.node)
        if graph not in self._ones:
            size = op("Cast", op("Size", first.x), to=FLOAT)
            self._ones[graph] = op("Cast", op("Greater", size, self._editor.constant(-1)), to=FLOAT)
        return self._ones[graph]

    def _multiply(self, product: Product, x: _Quantized) -> None:
        node, editor = product.node, self._editor
        op = partial(editor.add, node)
        integers, scales = self._weights(product, x.balance)
        sums = op("Cast", op("MatMulInteger", x.data, integers, x.zero_point), to=FLOAT)
        result = op("Mul", sums, op("Mul", x.scale, scales))
        if x.row_scales is not None:
            result = op("Mul", result, x.row_scales)
        complete(editor, product, result)

    def _weights(self, product: Product, balance: Array | None) -> tuple[ir.Value, ir.Value]:
        form = (product.transposed, product.alpha)
        key = (product.weight, form, None if balance is None else balance.tobytes())
        if key not in self._stored:
            matrix = product.matrix()
            integers, scales = round_matrix(
                matrix if balance is None else matrix * balance[:, None]
            )
            self._stored[key] = (
                self._editor.weight(f"{product.weight.name}_int8", integers),
                self._editor.weight(f"{product.weight.name}_scale", scales),
            )
        return self._stored[key]
