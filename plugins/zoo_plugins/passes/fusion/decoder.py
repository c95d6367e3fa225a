"""A decoder's attention as GroupQueryAttention, which can extend its cache where it lies.

A token that sees no other, as padding on the left does, gets other values than before. Nothing
reads them, but they keep this from being an exact pass, so it is the last step of those that round.
"""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.base import Editor, Fusion
from zoo_plugins.passes.fusion.matching import FLOAT
from zoo_plugins.passes.lowering.group_query_attention import APPENDS
from zoo_plugins.passes.opset_builder import OpsetBuilder

_BY_HEAD = (0, 2, 1, 3)
_HEAD_MULTIPLE = 8


@dataclass(frozen=True)
class _Attention:
    """As the checkpoint importer writes it. The first three are [batch, heads, sequence, size]."""

    query: ir.Value
    key: ir.Value
    value: ir.Value
    caches: tuple[ir.Node, ir.Node]
    """What joins the past to the key, and to the value."""
    bias: ir.Value
    scale: float
    heads: int
    shared: int
    size: int
    result: ir.Value


class FuseDecoder(Fusion):
    anchors = ("Softmax",)

    def fuse(self, editor: Editor, node: ir.Node) -> None:
        inputs = {value.name: value for value in editor.model.graph.inputs}
        found = _attention(editor, node)
        if found is None or not {"input_ids", "attention_mask"} <= inputs.keys():
            return
        op = editor.builder(node)
        sizes = _Sizes(editor, op, inputs["input_ids"], inputs["attention_mask"])
        pasts = [operands(cache)[0] for cache in found.caches]
        results = editor.fused(
            op,
            "GroupQueryAttention",
            _merged(editor, op, found.query, found.size, sizes),
            _merged(editor, op, found.key, found.size, sizes),
            _merged(editor, op, found.value, found.size, sizes),
            *pasts,
            sizes.last_places(),
            sizes.total(),
            *[None] * 3,
            found.bias,
            *[None] * 5,
            sizes.new_tokens(),  # Without it, a batch takes only one token after its past.
            num_heads=found.heads,
            kv_num_heads=found.shared,
            scale=found.scale,
            outputs=3,
        )
        op.nodes[-1].metadata_props[APPENDS] = "true"
        old = (found.result, *(cache.outputs[0] for cache in found.caches))
        editor.replace(op, dict(zip(old, results, strict=True)) | sizes.without_the(pasts[0]))


def _attention(editor: Editor, softmax: ir.Node) -> _Attention | None:
    biased = editor.made_by(operands(softmax)[0], "Add")
    scores = biased and editor.made_by(operands(biased)[0], "MatMul")
    mixed = editor.sole_reader(softmax.outputs[0], "MatMul")
    turned = scores and editor.made_by(operands(scores)[1], "Transpose")
    if biased is None or scores is None or mixed is None or turned is None:
        return None
    keys, values = _cache(editor, operands(turned)[0]), _cache(editor, operands(mixed)[1])
    grouped = editor.made_by(operands(scores)[0], "Reshape")
    scaled = editor.made_by(operands(grouped or scores)[0], "Mul")
    blinding = scaled and editor.made_by(operands(scaled)[1], "Mul")
    scale = blinding and editor.number(operands(blinding)[1])
    ungrouped = editor.sole_reader(mixed.outputs[0], "Reshape") if grouped else mixed
    by_token = ungrouped and editor.sole_reader(ungrouped.outputs[0], "Transpose")
    merged = by_token and editor.sole_reader(by_token.outputs[0], "Reshape")
    if keys is None or values is None or scaled is None or merged is None or not scale:
        return None
    shapes = {tuple(operands(cache)[0].shape or ())[1::2] for cache in (keys, values)}
    shared, size = next(iter(shapes))
    width, bias = editor.tensor(operands(merged)[1]), operands(biased)[1]
    if len(shapes) > 1 or not isinstance(shared, int) or not isinstance(size, int) or width is None:
        return None
    if grouped and (repeated := editor.made_by(bias, "Concat")):
        bias = operands(repeated)[0]
    if size % _HEAD_MULTIPLE or not _is_causal(editor, bias):
        return None
    return _Attention(
        query=operands(scaled)[0],
        key=operands(keys)[1],
        value=operands(values)[1],
        caches=(keys, values),
        bias=bias,
        scale=scale,
        heads=int(width.numpy()[-1]) // size,
        shared=shared,
        size=size,
        result=merged.outputs[0],
    )


def _cache(editor: Editor, present: ir.Value) -> ir.Node | None:
    joined = editor.made_by(present, "Concat")
    if joined is None or len(joined.inputs) != 2 or joined.attributes.get_int("axis") != 2:
        return None
    past = operands(joined)[0]
    is_cache = past.is_graph_input() and past.dtype == FLOAT and len(past.shape or ()) == 4
    return joined if is_cache and joined.outputs[0].is_graph_output() else None


def _is_causal(editor: Editor, bias: ir.Value) -> bool:
    """Whether the mask hides every key after its query, as the fused operator always does."""
    hiding = editor.made_by(bias, "Where")
    hidden = hiding and editor.made_by(operands(hiding)[0], "And")
    unseen = hidden and editor.made_by(operands(hidden)[0], "Not")
    needed = [operands(unseen)[0]] if unseen else []
    while needed:
        if (node := editor.made_by(needed.pop(), "And", "LessOrEqual")) is None:
            continue
        if node.op_type == "And":
            needed += operands(node)
        elif editor.made_by(operands(node)[0], "Range"):
            return True
    return False


class _Sizes:
    """What every layer needs to know of the step. The first layer builds it."""

    def __init__(self, editor: Editor, op: OpsetBuilder, ids: ir.Value, mask: ir.Value) -> None:
        self._editor, self._op, self._ids, self._mask = editor, op, ids, mask

    def total(self) -> ir.Value:
        return self.once("total", lambda: self._int32(self._op.size(self._mask, 1)))

    def last_places(self) -> ir.Value:
        one = ir.DataType.INT32
        return self.once(
            "last", lambda: self._each(self._op.Sub(self.total(), self._op.constant(1, one)))
        )

    def new_tokens(self) -> ir.Value:
        return self.once("new", lambda: self._each(self._int32(self._op.size(self._ids, 1))))

    def token_numbers(self) -> ir.Value:
        """[batch, sequence], counting on from row to row."""
        op, ids = self._op, self._ids
        return self.once("numbers", lambda: op.Reshape(op.count_to(op.Size(ids)), op.Shape(ids)))

    def without_the(self, past: ir.Value) -> dict[ir.Value, ir.Value]:
        """A cache that is extended in place is longer than its past, so the mask tells that."""
        op, replaced = self._op, {}
        for shape in (node for node in past.consumers() if node.op_type == "Shape"):
            for node in shape.outputs[0].consumers():
                if node.op_type == "Gather" and self._editor.number(operands(node)[1]) == 2:
                    length = op.Sub(op.size(self._mask, 1), op.size(self._ids, 1))
                    replaced[node.outputs[0]] = length
        return replaced

    def once(self, key: object, build: Callable[[], ir.Value]) -> ir.Value:
        if key not in self._editor.shared:
            self._editor.shared[key] = build()
        return self._editor.shared[key]

    def _int32(self, value: ir.Value) -> ir.Value:
        return self._op.Cast(value, to=ir.DataType.INT32)

    def _each(self, value: ir.Value) -> ir.Value:
        return self._op.Expand(value, self._op.cut(self._op.Shape(self._ids), 0, 0, 1))


def _merged(editor: Editor, op: OpsetBuilder, x: ir.Value, size: int, sizes: _Sizes) -> ir.Value:
    """[batch, sequence, heads * size], without the steps that only took the heads apart."""
    if rotation := _rotation(editor, x):
        plain, cos, sin = rotation

        # Each token has a row of its own. The sine is negated in its first half.
        def table(angles: ir.Value) -> ir.Value:
            return sizes.once(
                angles, lambda: op.cut(op.reshape(angles, -1, size), 1, size // 2, size)
            )

        inputs = _merged(editor, op, plain, size, sizes), sizes.token_numbers()
        return editor.fused(op, "RotaryEmbedding", *inputs, table(cos), table(sin), outputs=1)[0]
    turned = editor.made_by(x, "Transpose")
    if turned is None or tuple(turned.attributes.get_ints("perm", ())) != _BY_HEAD:
        return op.reshape(op.Transpose(x, perm=list(_BY_HEAD)), 0, 0, -1)
    apart = editor.made_by(operands(turned)[0], "Reshape")
    shape = editor.tensor(operands(apart)[1]) if apart else None
    if apart and shape is not None and shape.numpy().tolist()[:2] == [0, 0]:
        return operands(apart)[0]
    return op.reshape(operands(turned)[0], 0, 0, -1)


def _rotation(editor: Editor, rotated: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """`x`, `cos` and `sin`, if it is `x * cos + swapped halves of x * sin`."""
    total = editor.made_by(rotated, "Add")
    own, other = (editor.made_by(x, "Mul") for x in operands(total)) if total else (None, None)
    swapped = other and editor.made_by(operands(other)[0], "Concat")
    halves = swapped and editor.made_by(operands(swapped)[0], "Split")
    if own is None or other is None or swapped is None or halves is None:
        return None
    x = operands(own)[0]
    is_swap = list(halves.inputs) == [x] and list(swapped.inputs) == list(halves.outputs)[::-1]
    return (x, operands(own)[1], operands(other)[1]) if is_swap else None
