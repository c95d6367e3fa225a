"""Three projections of one input as a single wider one, and back."""

from collections.abc import Sequence

import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.base import Editor, Fusion
from zoo_plugins.passes.fusion.projections import Projection, joined, parts_of, projection_at
from zoo_plugins.passes.opset_builder import OpsetBuilder

_SPLIT_AS_INPUT_SINCE = 13


class FuseQkv(Fusion):
    anchors = ("MatMul",)

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        parts = _trio(editor, node)
        if not parts or not _owns_its_weights(editor, parts):
            return
        op = editor.builder(node)
        packed, widths = _project(editor, op, parts, "qkv"), [p.weights.width for p in parts]
        if editor.opset >= _SPLIT_AS_INPUT_SINCE:
            results = op.node("Split", packed, op.constant(widths), axis=-1, outputs=3)
        else:
            results = op.node("Split", packed, split=widths, axis=-1, outputs=3)
        editor.replace(op, {p.result: new for p, new in zip(parts, results, strict=True)})


class LowerQkv(Fusion):
    anchors = ("Split",)

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        if parts := parts_of(editor, node):
            op = editor.builder(node)
            roles = zip(parts, "qkv", strict=True)
            editor.replace(op, {p.result: _project(editor, op, [p], role) for p, role in roles})


def _project(editor: Editor, op: OpsetBuilder, parts: Sequence[Projection], role: str) -> ir.Value:
    dtype = editor.shapes[parts[0].weights.of].dtype
    assert dtype is not None
    product = op.MatMul(parts[0].x, joined(editor, [p.weights for p in parts], dtype, role))
    if all(part.bias.of is None for part in parts):
        return product
    return op.Add(product, joined(editor, [p.bias for p in parts], dtype, role))


def _trio(editor: Editor, node: ir.Node) -> list[Projection]:
    """The projections of a MatMul's input in the graph's order, if it is among just three."""
    x = editor.source(operands(node)[0])
    found = {
        reader: part
        for reader in editor.readers(x)
        if reader.graph is node.graph and (part := projection_at(editor, reader)) and part.x is x
        if part.result.uses() or part.result.is_graph_output()
    }
    if len(found) != 3 or node not in found or node.graph is None:
        return []
    return [found[each] for each in node.graph if each in found]


def _owns_its_weights(editor: Editor, parts: Sequence[Projection]) -> bool:
    """Whether each use of the matrices is packed alike, so that none has to be stored twice."""
    columns = [part.weights for part in parts]
    matrices = {each.of for each in columns if each.of is not None}
    if (*columns, editor.shapes[columns[0].of].dtype) in editor.shared:
        return True
    return len(matrices) == len(parts) and all(
        reader.op_type == "MatMul" and [p.weights for p in _trio(editor, reader)] == columns
        for matrix in matrices
        for reader in editor.readers(matrix)
    )
