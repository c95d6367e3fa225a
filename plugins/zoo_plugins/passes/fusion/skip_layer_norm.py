"""A residual sum, its bias and its norm as SkipLayerNormalization, or the Simplified one."""

import onnx_ir as ir

from zoo_plugins.passes.fusion.base import Editor, Fusion
from zoo_plugins.passes.fusion.matching import FLOAT
from zoo_plugins.passes.fusion.norms import NORM_OPERATORS, norm_node, written_out_norm

_RANKS = (2, 3)


class FuseSkipLayerNorm(Fusion):
    anchors = (*NORM_OPERATORS, "Sqrt")

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        norm = (written_out_norm if node.op_type == "Sqrt" else norm_node)(editor, node)
        if norm is None or any(editor.shapes[v].dtype != FLOAT for v in (norm.x, norm.gamma)):
            return
        inner = editor.between([norm.x], [norm.result])
        if inner is None or norm.x.graph is not node.graph:
            return
        if (terms := _terms(editor, norm.x)) is None:
            return
        x, skip, bias = terms
        own = {value.producer() for value in (*inner, norm.result)}
        # Where the norm comes before a layer, the sum goes on as the next residual.
        keeps_sum = _is_needed(editor, norm.x, own)
        op = editor.builder(node)
        outputs = editor.fused(
            op,
            "SkipLayerNormalization" if norm.centred else "SkipSimplifiedLayerNormalization",
            *(
                (x, skip, norm.gamma, norm.beta, bias)
                if norm.centred
                else (x, skip, norm.gamma, bias)
            ),
            epsilon=float(norm.epsilon),
            outputs=4 if keeps_sum else 1,
        )
        results = {norm.result: outputs[0]}
        if keeps_sum:
            results[norm.x] = outputs[3]
        editor.replace(op, results, inner)
        for statistic in outputs[1:3]:
            statistic.name = ""


def _terms(editor: Editor, total: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value | None] | None:
    """The input, the skip and the bias. The first two have the shape of the sum."""
    shape = editor.shapes.of(total)
    outer = editor.biased(total)
    pairs = list(editor.sides(editor.made_by(outer[0] if outer else total, "Add")))
    if len(shape) not in _RANKS or not pairs or any(editor.shapes.of(v) != shape for v in pairs[0]):
        return None
    if outer:
        terms = (*pairs[0], outer[1])
        return None if editor.between(terms, [total]) is None else terms
    for x, skip in pairs:
        inner = editor.biased(x)
        if inner and x is not skip and editor.between([*inner, skip], [total]) is not None:
            return inner[0], skip, inner[1]
    return (*pairs[0], None)


def _is_needed(editor: Editor, value: ir.Value, own: set[ir.Node | None]) -> bool:
    """Whether anything but the norm's `own` nodes needs the value or a copy of it."""
    return value.is_graph_output() or any(
        editor.source(node.outputs[0]) is not editor.source(value)
        or _is_needed(editor, node.outputs[0], own)
        for node in value.consumers()
        if node not in own
    )
