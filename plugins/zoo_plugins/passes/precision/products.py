"""Finding the products of an activation and a constant matrix, and replacing them."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of
from zoo_plugins.passes.precision.editing import Array, Editor

_PRODUCTS = frozenset({("", "MatMul"), ("", "Gemm"), ("com.microsoft", "FusedMatMul")})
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


def residual_of(result: ir.Value) -> ir.Value | None:
    """What a layer's result is added to, which dilutes its error."""
    for node, index in result.uses():
        if (node.op_type == "Add" or node.op_type.startswith("Skip")) and index < 2:
            other = node.inputs[1 - index]
            return other if constant_of(other) is None else residual_of(node.outputs[0])
    return None


def complete(editor: Editor, product: Product, result: ir.Value) -> None:
    """Replace its node by `result`, which is the bare product, and whatever else that node does."""
    node = product.node
    if node.op_type == "Attention":
        result = _attend(editor, product, result)
    elif len(node.inputs) > 2 and (bias := node.inputs[2]) is not None:
        if (beta := node.attributes.get_float("beta", 1.0)) != 1:
            bias = editor.add(node, "Mul", bias, editor.constant(beta))
        result = editor.add(node, "Add", result, bias)
    editor.replace(node, result)


def _attend(editor: Editor, product: Product, projected: ir.Value) -> ir.Value:
    """QAttention has one scale for all the tokens, so the projection is taken out."""
    node = product.node
    _, _, bias, mask, _, scores, *_ = *node.inputs, None, None, None, None
    thirds = [product.matrix().shape[1] // 3] * 3
    ends = np.cumsum([0, *node.attributes.get_ints("qkv_hidden_sizes", thirds)])

    def part(index: int) -> ir.Value:
        bounds = (ends[index], ends[index + 1], 2)
        given = (editor.constant([int(n)], np.int64) for n in bounds)
        return editor.add(node, "Slice", projected, *given)

    inputs = [part(0), part(1), part(2), bias, mask, scores]
    while inputs[-1] is None:
        inputs.pop()
    shared = ("mask_filter_value", "num_heads", "scale", "unidirectional")
    attributes = {name: node.attributes[name] for name in shared if name in node.attributes}
    attention = editor.insert(node, "MultiHeadAttention", inputs, attributes)
    attention.domain = node.domain
    return attention.outputs[0]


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
