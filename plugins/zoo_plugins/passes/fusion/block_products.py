"""Several MatMulNBits of one input as a single wider one, which rounds that input once."""

from collections.abc import Hashable, Sequence

import numpy as np
import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.base import Editor, Fusion

_SPLIT_AS_INPUT_SINCE = 13


class FuseBlockProducts(Fusion):
    anchors = ("MatMulNBits",)

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        x, form = operands(node)[0], _form(node)
        parts = [each for each in x.consumers() if _form(each) == form]
        if form is None or len(parts) < 2 or editor.opset < _SPLIT_AS_INPUT_SINCE:
            return
        op, widths = editor.builder(node), [part.attributes.get_int("N", 0) for part in parts]
        stored = zip(*(operands(part)[1:] for part in parts), strict=True)
        weights = [_joined(editor, values) for values in stored]
        attributes = {name: each.value for name, each in node.attributes.items()}
        (product,) = editor.fused(
            op, "MatMulNBits", x, *weights, outputs=1, **attributes | {"N": sum(widths)}
        )
        results = op.node("Split", product, op.constant(widths), axis=-1, outputs=len(parts))
        editor.replace(op, {p.outputs[0]: new for p, new in zip(parts, results, strict=True)})


def _form(node: ir.Node) -> Hashable | None:
    """What products have to share to be joined. None for one whose weights are not its own."""
    is_read = node.outputs[0].uses() or node.outputs[0].is_graph_output()
    if node.op_type != "MatMulNBits" or None in node.inputs or not is_read:
        return None
    weights = operands(node)[1:]
    if len(weights) > 3 or any(w.const_value is None or len(w.uses()) > 1 for w in weights):
        return None
    attributes = sorted((name, each.value) for name, each in node.attributes.items() if name != "N")
    layouts = [(w.dtype, tuple(w.shape or ())[1:]) for w in weights]
    return node.graph, tuple(attributes), tuple(layouts)


def _joined(editor: Editor, values: Sequence[ir.Value]) -> ir.Value:
    tensors = [value.const_value for value in values if value.const_value is not None]
    first, name = tensors[0], editor.names.claim(f"{values[0].name}.joined")
    shape = ir.Shape([sum(tensor.shape.numpy()[0] for tensor in tensors), *first.shape.numpy()[1:]])
    tensor = ir.LazyTensor(
        lambda: ir.Tensor(np.concatenate([each.numpy() for each in tensors])),
        first.dtype,
        shape,
        name=name,
    )
    joined = ir.Value(name=name, const_value=tensor, shape=shape, type=ir.TensorType(first.dtype))
    editor.model.graph.register_initializer(joined)
    return joined
