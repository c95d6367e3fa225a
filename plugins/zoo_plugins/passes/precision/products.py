"""Writing the product of an activation and a constant matrix in integers."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.precision.editing import FLOAT, Array, Editor, constant_of
from zoo_plugins.passes.precision.encoding import Encoding
from zoo_plugins.passes.precision.rounding import round_matrix

_PRODUCTS = frozenset({("", "MatMul"), ("", "Gemm"), ("com.microsoft", "FusedMatMul")})
_AXES_ARE_INPUTS_SINCE = 18
# Beyond this, a sum of products may not fit in 32 bits.
_MOST_ROWS = 2**31 // (255 * 64)


@dataclass(frozen=True, eq=False)
class Product:
    node: ir.Node
    weight: ir.Value
    tensor: ir.TensorProtocol
    transposed: bool

    @property
    def x(self) -> ir.Value:
        """Read each time, since rewriting the product before this one replaces it."""
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    @property
    def alpha(self) -> float:
        return self.node.attributes.get_float("alpha", 1.0)

    def matrix(self) -> Array:
        """As [inputs, outputs], with the node's own factor in it."""
        matrix = self.tensor.numpy().T if self.transposed else self.tensor.numpy()
        return matrix if self.alpha == 1 else matrix * np.float32(self.alpha)


def product_at(node: ir.Node) -> Product | None:
    if not _is_product(node) or (weight := node.inputs[1]) is None:
        return None
    transposed = bool(node.attributes.get_int("transB"))
    # A head that is tied to the embeddings reads their table through a Transpose.
    while (source := weight.producer()) and source.op_type in ("Identity", "Transpose"):
        order = tuple(source.attributes.get_ints("perm") or (1, 0))
        transposed ^= source.op_type == "Transpose" and order == (1, 0)
        weight = source.inputs[0]
        assert weight is not None
    tensor = constant_of(weight)
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) != 2:
        return None
    if not tensor.size or tensor.shape.numpy()[transposed] > _MOST_ROWS:
        return None
    return Product(node, weight, tensor, transposed) if np.isfinite(tensor.numpy()).all() else None


def _is_product(node: ir.Node) -> bool:
    operator = (node.domain, node.op_type)
    if operator == ("com.microsoft", "Attention"):
        return _can_be_split(node)
    unusual = ("transA", "transBatchA", "transBatchB")
    return operator in _PRODUCTS and not any(map(node.attributes.get_int, unusual))


def _can_be_split(attention: ir.Node) -> bool:
    """Whether MultiHeadAttention does all that this node does after its projection."""
    _, _, _, mask, past, *_ = *attention.inputs, None, None, None
    mask_rank = len(mask.shape) if mask is not None and mask.shape is not None else None
    return (
        past is None
        and not any(value.name for value in attention.outputs[1:])
        and not attention.attributes.get_int("do_rotary")
        and mask_rank != 4
    )


@dataclass(frozen=True)
class Quantized:
    """An activation as bytes, which all the products that read it share."""

    data: ir.Value
    scale: ir.Value
    zero_point: ir.Value
    row_scales: ir.Value | None
    balance: Array | None


def quantize(editor: Editor, first: Product, encoding: Encoding, *, per_token: bool) -> Quantized:
    op, x = partial(editor.add, first.node), first.x
    if encoding.balance is not None:
        x = op("Mul", x, editor.weight(f"{x.name}_balance", 1 / encoding.balance))
    if not per_token:
        node = editor.insert(first.node, "DynamicQuantizeLinear", [x], {}, outputs=3)
        data, scale, zero_point = node.outputs
        return Quantized(data, scale, zero_point, None, encoding.balance)

    def number(value: float) -> ir.Value:
        return editor.weight(f"{first.node.name}/number", np.float32(value))

    def along_rows(op_type: str) -> ir.Value:
        if editor.opset < _AXES_ARE_INPUTS_SINCE:
            return op(op_type, x, axes=[-1])
        return op(op_type, x, editor.weight("last_axis", np.array([-1], np.int64)))

    zero = encoding.zero_point
    above = op("Mul", along_rows("ReduceMax"), number(1 / (255 - zero)))
    below = op("Mul", along_rows("ReduceMin"), number(-1 / zero))
    row_scales = op("Max", above, below, number(1e-30))
    zero_point = editor.weight(f"{first.node.name}/zero_point", np.uint8(zero))
    steps = op("Mul", x, op("Reciprocal", row_scales))
    data = op("QuantizeLinear", steps, number(1), zero_point)
    # onnxruntime scales the product inside its kernel only where the scale is itself a product,
    # so this 1 is written in a way that it cannot fold.
    one = op("Cast", op("Greater", op("Cast", op("Size", x), to=FLOAT), number(-1)), to=FLOAT)
    return Quantized(data, one, zero_point, row_scales, encoding.balance)


class Multiplier:
    """Rewrites products. A matrix that several share, as ALBERT's layers do, is stored once."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._stored: dict[object, tuple[ir.Value, ir.Value]] = {}

    def rewrite(self, product: Product, x: Quantized) -> None:
        node, editor = product.node, self._editor
        op = partial(editor.add, node)
        integers, scales = self._weights(product, x.balance)
        sums = op("Cast", op("MatMulInteger", x.data, integers, x.zero_point), to=FLOAT)
        result = op("Mul", sums, op("Mul", x.scale, scales))
        if x.row_scales is not None:
            result = op("Mul", result, x.row_scales)
        if node.op_type == "Attention":
            result = self._attend(product, result)
        elif len(node.inputs) > 2 and (bias := node.inputs[2]) is not None:
            if (beta := node.attributes.get_float("beta", 1.0)) != 1:
                bias = op("Mul", bias, editor.weight("beta", np.float32(beta)))
            result = op("Add", result, bias)
        editor.replace(node, result)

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

    def _attend(self, product: Product, projected: ir.Value) -> ir.Value:
        """QAttention has one scale for all the tokens, so the projection is taken out."""
        node, editor = product.node, self._editor
        _, _, bias, mask, _, scores, *_ = *node.inputs, None, None, None, None
        thirds = [product.matrix().shape[1] // 3] * 3
        ends = np.cumsum([0, *node.attributes.get_ints("qkv_hidden_sizes", thirds)])

        def part(index: int) -> ir.Value:
            bounds = (ends[index], ends[index + 1], 2)
            given = (editor.weight(f"{node.name}/part", np.array([n], np.int64)) for n in bounds)
            return editor.add(node, "Slice", projected, *given)

        inputs = [part(0), part(1), part(2), bias, mask, scores]
        while inputs[-1] is None:
            inputs.pop()
        shared = ("mask_filter_value", "num_heads", "scale", "unidirectional")
        attributes = {name: node.attributes[name] for name in shared if name in node.attributes}
        attention = editor.insert(node, "MultiHeadAttention", inputs, attributes)
        attention.domain = node.domain
        return attention.outputs[0]
