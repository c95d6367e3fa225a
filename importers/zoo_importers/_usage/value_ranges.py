"""The values that a graph's inputs may hold, read from what the graph does with them."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from zoo.plugin import ValueRange
from zoo_importers._usage.config import Config

# The outputs of these hold values of their first input, and no others.
_CARRIERS = frozenset(
    {
        "Cast",
        "CastLike",
        "Expand",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
    }
)
# By operator and the position of its indices: the position of the table that they look up.
_TABLES = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
}
# Inputs that take a mask or, with one axis, the length of each row.
_MASKS_OR_LENGTHS = frozenset(
    {
        ("Attention", 3),
        ("QAttention", 5),
        ("MultiHeadAttention", 4),
        ("EmbedLayerNormalization", 7),
        ("GRU", 4),
        ("LSTM", 4),
        ("RNN", 4),
        ("ReverseSequence", 1),
    }
)


def value_ranges(model: ir.Model, config: Config) -> dict[str, ValueRange]:
    ranges = {
        value.name: _range_of(value, model, config)
        for value in model.graph.inputs
        if isinstance(value.type, ir.TensorType) and not value.is_initializer()
    }
    return {name: found for name, found in ranges.items() if name and found is not None}


def _range_of(value: ir.Value, model: ir.Model, config: Config) -> ValueRange | None:
    name, dtype = (value.name or "").lower(), value.dtype
    if dtype is None or dtype == ir.DataType.STRING:
        return None
    uses = list(_uses(value, model))
    sizes = [size for node, index in uses if (size := _table_size(node, index))]
    if sizes and "mask" not in name:
        high = min(sizes) - 1
        if dtype.is_integer() and dtype.bitwidth >= 8:
            high = min(high, int(np.iinfo(dtype.numpy()).max))
        padding = config.pad_token_id if name == "input_ids" else None
        return ValueRange(
            0, high, padding if padding is not None and 0 <= padding <= high else None
        )
    if sizes and name.endswith(("ids", "positions")):
        return ValueRange(0, min(sizes) - 1)
    masking = any((node.op_type, index) in _MASKS_OR_LENGTHS for node, index in uses)
    if "mask" in name or (masking and dtype.is_integer()):
        # One is the only length that suits rows of every size.
        is_length = value.shape is not None and len(value.shape) < 2
        return ValueRange(1, 1) if is_length else ValueRange(1, 1, padding=0)
    return None


def _uses(source: ir.Value, model: ir.Model) -> Iterator[tuple[ir.Node, int]]:
    """Each place that the values of `source` reach unchanged."""
    pending, seen = [source], {source}
    while pending:
        for node, index in pending.pop().uses():
            yield node, index
            if (function := model.functions.get(node.op_identifier())) is not None:
                reached = list(function.inputs[index : index + 1])
            elif node.op_type == "Concat" or (node.op_type in _CARRIERS and index == 0):
                reached = list(node.outputs)
            else:
                continue
            pending += [value for value in reached if value not in seen]
            seen.update(reached)


def _table_size(node: ir.Node, index: int) -> int | None:
    position = _TABLES.get((node.op_type, index))
    if position is None or position >= len(node.inputs):
        return None
    shape = _table_shape(node.inputs[position])
    attribute = node.attributes.get("axis") or node.attributes.get("gather_axis")
    axis = 0 if attribute is None else attribute.value
    if shape is None or not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        return None
    size = shape[axis]
    return size if isinstance(size, int) else None


def _table_shape(table: ir.Value | None) -> ir.Shape | None:
    while table is not None:
        if table.const_value is not None:
            return ir.Shape(table.const_value.shape.numpy())
        producer = table.producer()
        if producer is None:
            break
        if producer.op_type == "Constant" and "value" in producer.attributes:
            tensor = producer.attributes["value"].value
            return getattr(tensor, "shape", None)
        if producer.op_type not in ("Cast", "DequantizeLinear", "Identity") or not producer.inputs:
            break
        table = producer.inputs[0]
    return None if table is None else table.shape
