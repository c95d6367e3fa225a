"""Linear layers with constant weights, and weights that are rearranged only when they are saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.base import Editor


@dataclass(frozen=True)
class Columns:
    """A range on the last axis of a constant. Without one, that many zeros."""

    of: ir.Value | None
    start: int
    end: int

    @property
    def width(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class Projection:
    x: ir.Value
    weights: Columns
    bias: Columns
    result: ir.Value


def projection_at(editor: Editor, node: ir.Node) -> Projection | None:
    """A MatMul, with its bias if nothing else reads the product."""
    if node.domain or node.op_type != "MatMul":
        return None
    x, weights = map(editor.source, operands(node))
    tensor, result, bias = editor.tensor(weights), node.outputs[0], None
    if tensor is None or len(tensor.shape) != 2 or not tensor.size:
        return None
    width = tensor.shape.numpy()[1]
    if add := editor.sole_reader(result, "Add"):
        row = editor.tensor(addend := editor.other(add, result))
        is_bias = row is not None and row.shape.numpy() == (width,)
        if is_bias and editor.between([x], add.outputs) is not None:
            result, bias = add.outputs[0], addend
    return Projection(x, Columns(weights, 0, width), Columns(bias, 0, width), result)


def parts_of(editor: Editor, split: ir.Node) -> list[Projection] | None:
    """The three projections whose packed result a Split takes apart."""
    packed = editor.source(operands(split)[0])
    node = editor.made_by((editor.biased(packed) or [packed])[0], "MatMul")
    whole = None if node is None else projection_at(editor, node)
    if whole is None or whole.result is not packed or len(split.outputs) != 3:
        return None
    widths = [size.fixed or 0 for part in split.outputs for size in editor.shapes.of(part)[-1:]]
    last = (-1, len(editor.shapes.of(packed)) - 1)
    if split.attributes.get_int("axis", 0) not in last or len(widths) != 3 or not all(widths):
        return None
    if editor.between([whole.x], split.outputs) is None:
        return None
    bounds = pairwise(accumulate(widths, initial=0))
    return [
        Projection(whole.x, Columns(whole.weights.of, *cut), Columns(whole.bias.of, *cut), part)
        for part, cut in zip(split.outputs, bounds, strict=True)
    ]


def joined(editor: Editor, parts: Sequence[Columns], dtype: ir.DataType, role: str) -> ir.Value:
    """The columns side by side. Layers that share their weights share the result too."""
    first = next((part.of for part in parts if part.of is not None), None)
    width = sum(part.width for part in parts)
    in_order = all(a.of is b.of and a.end == b.start for a, b in pairwise(parts))
    if first is not None and in_order and editor.shapes.of(first)[-1].fixed == width:
        return first
    if (key := (*parts, dtype)) in editor.shared:
        return editor.shared[key]
    tensors = [None if part.of is None else editor.tensor(part.of) for part in parts]
    rows = next((tensor.shape.numpy()[:-1] for tensor in tensors if tensor is not None), ())
    cuts = [(part.start, part.end) for part in parts]

    def read() -> ir.TensorProtocol:
        arrays = [
            np.zeros(end - start, dtype.numpy()) if t is None else t.numpy()[..., start:end]
            for t, (start, end) in zip(tensors, cuts, strict=True)
        ]
        return ir.Tensor(np.concatenate(arrays, axis=-1), dtype)

    name = editor.names.claim(f"{'zeros' if first is None else first.name}.{role}")
    shape = ir.Shape([*rows, width])
    value = ir.val(name, dtype, shape, const_value=ir.LazyTensor(read, dtype, shape, name=name))
    editor.model.graph.register_initializer(value)
    editor.shared[key] = value
    return value
