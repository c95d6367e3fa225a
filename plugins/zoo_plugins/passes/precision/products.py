"""Finding the products of an activation and a constant matrix."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of
from zoo_plugins.passes.precision.editing import Array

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
