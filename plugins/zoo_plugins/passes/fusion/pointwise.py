"""A linear layer as a 1x1 convolution over its tokens, with its bias and its activation.

onnxruntime's convolutions keep their channels in blocks, and on x86 beat its matrix products.
"""

import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.base import Editor, Fusion
from zoo_plugins.passes.fusion.bias_gelu import FuseBiasGelu
from zoo_plugins.passes.fusion.matching import FLOAT, MICROSOFT, Matcher

_BLOCK, _NARROWEST = 16, 128
_WITHOUT_BIAS = {"BiasGelu": "Gelu", "FastGelu": "FastGelu"}


class FusePointwise(Fusion):
    anchors = ("MatMul",)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        # A decoder's step has one token, and a matrix product is the better at that.
        if any(str(value.name).startswith("past_key_values") for value in model.graph.inputs):
            return ir.passes.PassResult(model, modified=False)
        matcher = Matcher(model)
        if not any(_suits(matcher, node) for node in model.graph):
            return ir.passes.PassResult(model, modified=False)
        FuseBiasGelu()(model)
        return super().call(model)

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        if node.graph is not editor.model.graph or not _suits(editor, node):
            return
        x, weights = map(editor.source, operands(node))
        result, bias, activation = _what_follows(editor, node.outputs[0])
        op = editor.builder(node)
        if ("kernel", weights) not in editor.shared:  # Runtimes fold this as they load.
            editor.shared["kernel", weights] = op.unsqueeze(op.Transpose(weights), 2, 3)
        if ("picture", x) not in editor.shared:
            editor.shared["picture", x] = op.Transpose(op.unsqueeze(x, 1), perm=[0, 3, 1, 2])
        inputs = editor.shared["picture", x], editor.shared["kernel", weights]
        y = op.Conv(*inputs, bias) if bias is not None else op.Conv(*inputs)
        if activation is not None:
            y = op.Relu(y) if activation == "Relu" else editor.fused(op, activation, y)[0]
        tokens = op.over("Squeeze", op.Transpose(y, perm=[0, 2, 3, 1]), [1])
        editor.replace(op, {result: tokens})
        editor.shared["picture", tokens] = y


def _suits(matcher: Matcher, node: ir.Node) -> bool:
    tensor = matcher.tensor(operands(node)[1]) if node.op_type == "MatMul" else None
    if tensor is None or tensor.dtype != FLOAT:
        return False
    sizes = tensor.shape.numpy()
    is_in_blocks = all(size >= _NARROWEST and not size % _BLOCK for size in sizes)
    return len(sizes) == 2 and is_in_blocks and len(matcher.shapes.of(operands(node)[0])) == 3


def _what_follows(
    editor: Editor, product: ir.Value
) -> tuple[ir.Value, ir.Value | None, str | None]:
    """The result of all that the convolution takes over, with the bias and the activation."""
    result, bias = product, None
    if (node := _next(result)) is not None and len(operands(node)) == 2:
        row = editor.other(node, result)
        if editor.tensor(row) is not None and editor.is_row_for(row, result):
            if node.domain == MICROSOFT and node.op_type in _WITHOUT_BIAS:
                return node.outputs[0], row, _WITHOUT_BIAS[node.op_type]
            if node.op_identifier()[:2] == ("", "Add"):
                result, bias = node.outputs[0], row
    if (node := _next(result)) is not None and node.op_identifier()[:2] == ("", "Relu"):
        return node.outputs[0], bias, "Relu"
    return result, bias, None


def _next(value: ir.Value) -> ir.Node | None:
    readers = value.consumers()
    is_alone = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if is_alone and readers[0].graph is value.graph else None
