"""Attention as onnxruntime's MultiHeadAttention, or its Attention after a packed projection.

A mask goes in as the attention bias, with the very numbers that the graph added to the scores.
The kernels' own mask inputs would change what holes, fractions and fully padded rows come to.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.base import Editor, Fusion
from zoo_plugins.passes.fusion.matching import FLOAT
from zoo_plugins.passes.fusion.projections import Projection, joined, parts_of
from zoo_plugins.passes.fusion.scores import Attending, attending_at
from zoo_plugins.passes.fusion.shape_rules import Shape, broadcast
from zoo_plugins.passes.fusion.size import ONE, Size
from zoo_plugins.passes.opset_builder import OpsetBuilder

# From [batch, sequence, heads, size] to [batch, heads, sequence, size], and back.
_SWAP = [0, 2, 1, 3]


@dataclass(frozen=True)
class _Operand:
    """`scale * Transpose(value, order)`. `flat` is what was split into heads to give the value."""

    value: ir.Value
    order: list[int]
    scale: float
    flat: ir.Value | None = None

    def built(self, op: OpsetBuilder, then: Sequence[int] | None = None) -> ir.Value:
        order = [self.order[axis] for axis in then] if then else self.order
        return self.value if order == sorted(order) else op.Transpose(self.value, perm=order)


class FuseAttention(Fusion):
    anchors = ("Softmax",)

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        if (found := attending_at(editor, node, editor.opset)) is None:
            return
        result = _merged(editor, found.context)
        if (inner := editor.between(found.inputs, [result])) is None:
            return
        shape = editor.shapes.of(found.context)
        rank, heads = len(shape), shape[1].fixed or 1 if len(shape) == 4 else 1
        straight = list(range(rank))
        query = _operand(editor, found.query, straight, scalable=True)
        key = _operand(editor, found.keys, [*straight[:-2], rank - 1, rank - 2], scalable=True)
        value = _operand(editor, found.value, straight, scalable=False)
        scale = found.scale * query.scale * key.scale
        by_head = rank == 4 and (key.flat is None or value.flat is None)
        # Keys and values that stay split into heads must have one shape.
        if scale <= 0 or (by_head and editor.shapes.of(found.query)[-1] != shape[-1]):
            return

        op = editor.builder(node)
        bias = _bias(editor, op, found, editor.shapes.of(node.outputs[0]), node.graph)
        if packed := _packed(editor, found, [query, key, value], result):
            parts, inner = packed
            output = _projecting(editor, op, parts, bias, num_heads=heads, scale=scale)
        else:
            inputs = [part.built(op) if rank == 3 else part.flat for part in (query, key, value)]
            if by_head:
                inputs[1:] = key.built(op), value.built(op)
            if inputs[0] is None:
                width = heads * (editor.shapes.of(found.query)[-1].fixed or 0)
                inputs[0] = op.reshape(query.built(op, _SWAP), 0, 0, width)
            (output,) = editor.fused(
                op, "MultiHeadAttention", *inputs, None, None, bias, num_heads=heads, scale=scale
            )
        output = _with_guard(op, found, output)
        if rank == 4 and result is found.context:
            output = op.Transpose(op.reshape(output, 0, 0, heads, shape[3].fixed or -1), perm=_SWAP)
        editor.replace(op, {result: output}, inner)


def _merged(editor: Editor, context: ir.Value) -> ir.Value:
    """The context with its heads side by side, if that is all that the graph wants of it."""
    shape, swap = editor.shapes.of(context), editor.sole_reader(context, "Transpose")
    if swap is None or len(shape) != 4 or list(swap.attributes.get_ints("perm", ())) != _SWAP:
        return context
    merge = editor.sole_reader(swap.outputs[0], "Reshape")
    if merge is None or context.is_graph_output() or swap.outputs[0].is_graph_output():
        return context
    fits = editor.shapes.of(merge.outputs[0]) == (shape[0], shape[2], shape[1] * shape[3])
    return merge.outputs[0] if fits else context


def _operand(editor: Editor, value: ir.Value, order: list[int], *, scalable: bool) -> _Operand:
    def unscaled(x: ir.Value) -> tuple[ir.Value, float]:
        return editor.unscaled(x) if scalable else (editor.source(x), 1.0)

    value, scale = unscaled(value)
    while (node := editor.made_by(value, "Transpose")) and "perm" in node.attributes:
        order = [node.attributes["perm"].as_ints()[axis] for axis in order]
        value, factor = unscaled(operands(node)[0])
        scale *= factor
    if order == _SWAP and (split := editor.made_by(value, "Reshape")):
        batch, length, heads, size = editor.shapes.of(value)
        before = editor.shapes.of(flat := operands(split)[0])
        if len(before) == 3 and all(map(Size.is_akin, before, (batch, length, heads * size))):
            return _Operand(value, order, scale, editor.source(flat))
    return _Operand(value, order, scale)


def _packed(
    editor: Editor, found: Attending, inputs: Sequence[_Operand], result: ir.Value
) -> tuple[list[Projection], list[ir.Value]] | None:
    """The parts of a packed projection that feeds only this attention, and all that then goes."""
    flats = [part.flat for part in inputs if part.flat is not None]
    split = editor.made_by(flats[0], "Split") if len(flats) == len(inputs) else None
    if split is None or set(flats) != set(split.outputs) or not (parts := parts_of(editor, split)):
        return None
    ends = [parts[0].x, *found.inputs[len(inputs) :]]
    if (inner := editor.between(ends, [result])) is None:
        return None
    return [parts[split.outputs.index(flat)] for flat in flats], inner


def _projecting(
    editor: Editor,
    op: OpsetBuilder,
    parts: Sequence[Projection],
    bias: ir.Value | None,
    **attributes: float,
) -> ir.Value:
    widths = [part.weights.width for part in parts]
    return editor.fused(
        op,
        "Attention",
        parts[0].x,
        joined(editor, [part.weights for part in parts], FLOAT, "qkv"),
        joined(editor, [part.bias for part in parts], FLOAT, "qkv"),
        None,
        None,
        bias,
        qkv_hidden_sizes=widths if len(set(widths)) > 1 else None,
        **attributes,
    )[0]


def _bias(
    editor: Editor, op: OpsetBuilder, found: Attending, scores: Shape, graph: ir.Graph | None
) -> ir.Value | None:
    """All masks as one [batch or 1, heads or 1, queries, keys], built once for all layers."""
    key = (graph, found.masks, scores)
    if not found.masks or key in editor.shared:
        return editor.shared.get(key)
    total: ir.Value | None = None
    for mask in found.masks:
        if mask.condition is None:
            total = op.plus(mask.value, total)
        else:
            choices = [mask.value, op.constant(0.0) if total is None else total]
            total = op.Where(mask.condition, *(choices if mask.hides else choices[::-1]))
    target = (*[ONE] * (len(scores) - 2), *scores[-2:])
    given = broadcast(*map(editor.shapes.of, found.inputs[3:]))
    if len(given) != len(scores) or given[-2:] != scores[-2:]:
        total = op.Expand(total, editor.vector(op, graph, target))
    assert total is not None
    editor.shared[key] = total if len(scores) == 4 else op.unsqueeze(total, 1)
    return editor.shared[key]


def _with_guard(op: OpsetBuilder, found: Attending, output: ir.Value) -> ir.Value:
    """Zeros for a query that sees no key, where the graph asked for them."""
    if found.guard == "nan":
        return op.Where(op.IsNaN(output), op.constant(0.0), output)
    if found.guard == "mask":
        (mask,) = found.masks
        seen = op.Cast(op.Not(mask.condition) if mask.hides else mask.condition, to=FLOAT)
        sees_any = op.Greater(op.over("ReduceSum", seen, [-1]), op.constant(0.0))
        return op.Where(sees_any, output, op.constant(0.0))
    return output
