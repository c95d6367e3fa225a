"""Recognising `softmax(mask(scale * query @ keys)) @ value`."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from zoo.graph import operands
from zoo_plugins.passes.fusion.matching import FLOAT, Matcher

# Adding a number this low to a score gives the number itself, just as writing it there does.
_ABSORBING = -1e15
_MOST_MASKS = 4
_LAST_AXIS_BY_DEFAULT_SINCE = 13


@dataclass(frozen=True)
class Mask:
    """Added to the scores, or with a `condition`, written over them where that is `hides`."""

    value: ir.Value
    condition: ir.Value | None = None
    hides: bool = True


@dataclass(frozen=True)
class Attending:
    """The tensors are [batch, heads, rows, columns], or all have no axis for the heads."""

    query: ir.Value
    keys: ir.Value
    """Transposed."""
    value: ir.Value
    scale: float
    masks: tuple[Mask, ...]
    """In the order in which they apply."""
    guard: str | None
    """What makes a query that sees no key give zeros: a test for "nan", or the "mask" again."""
    context: ir.Value

    @property
    def inputs(self) -> list[ir.Value]:
        of_masks = (value for mask in self.masks for value in (mask.value, mask.condition))
        return [self.query, self.keys, self.value, *filter(None, of_masks)]


def attending_at(graph: Matcher, softmax: ir.Node, opset: int) -> Attending | None:
    shares = softmax.outputs[0]
    shape = graph.shapes.of(shares)
    axis = softmax.attributes.get_int("axis", -1 if opset >= _LAST_AXIS_BY_DEFAULT_SINCE else 1)
    if len(shape) not in (3, 4) or axis not in (-1, len(shape) - 1):
        return None
    if graph.shapes[shares].dtype != FLOAT or not (found := _scores(graph, operands(softmax)[0])):
        return None
    product, scale, masks = found
    shares, guard = _guarded(graph, shares, masks)
    mixing = graph.sole_reader(shares, "MatMul")
    if mixing is None or graph.source(operands(mixing)[0]) is not shares:
        return None
    query, keys, value = map(graph.source, (*operands(product), operands(mixing)[1]))
    if graph.shapes.of(product.outputs[0]) != shape or not _line_up(graph, query, keys, value):
        return None
    is_own_mask = any(graph.unscaled(mask.value)[0] is product.outputs[0] for mask in masks)
    if is_own_mask or not 0 < scale < math.inf:
        return None
    return Attending(query, keys, value, scale, masks, guard, mixing.outputs[0])


def _scores(
    graph: Matcher, value: ir.Value, masks: tuple[Mask, ...] = ()
) -> tuple[ir.Node, float, tuple[Mask, ...]] | None:
    """The product of queries and keys, its scale, and the masks between it and the value."""
    unscaled, scale = graph.unscaled(value)
    if product := graph.made_by(unscaled, "MatMul"):
        return product, scale, masks
    choices = [(x, Mask(addend)) for x, addend in graph.sides(graph.made_by(value, "Add"))]
    if where := graph.made_by(value, "Where"):
        condition, chosen, otherwise = map(graph.source, operands(where))
        for x, fill, hides in ((otherwise, chosen, True), (chosen, otherwise, False)):
            if (graph.number(fill) or 0) <= _ABSORBING:
                choices.append((x, Mask(fill, condition, hides)))
    for x, mask in choices if len(masks) < _MOST_MASKS else ():
        if found := _scores(graph, x, (mask, *masks)):
            return found
    return None


def _guarded(
    graph: Matcher, shares: ir.Value, masks: tuple[Mask, ...]
) -> tuple[ir.Value, str | None]:
    where = next((node for node in graph.readers(shares) if node.op_type == "Where"), None)
    if where is None:
        return shares, None
    condition, chosen, otherwise = map(graph.source, operands(where))
    hides = otherwise is shares
    kept, fill = (otherwise, chosen) if hides else (chosen, otherwise)
    same_shape = graph.shapes.of(where.outputs[0]) == graph.shapes.of(shares)
    if kept is not shares or graph.number(fill) != 0:
        return shares, None
    test = graph.made_by(condition, "IsNaN")
    if test and hides and same_shape and graph.source(operands(test)[0]) is shares:
        return where.outputs[0], "nan"
    is_same_mask = [(mask.condition, mask.hides) for mask in masks] == [(condition, hides)]
    if is_same_mask and len(graph.shapes.of(where.outputs[0])) == 3:
        return where.outputs[0], "mask"
    return shares, None


def _line_up(graph: Matcher, *tensors: ir.Value) -> bool:
    """MatMul broadcasts over the batch and the heads, and the kernels do not."""
    query, keys, value = shapes = [graph.shapes.of(tensor) for tensor in tensors]
    if len(query) not in (3, 4) or any(len(shape) != len(query) for shape in shapes):
        return False
    fixed = (*query[1:-2], query[-1], value[-1])
    return all(size.fixed for size in fixed) and all(
        shape[0].is_akin(query[0]) and shape[1:-2] == query[1:-2] for shape in (keys, value)
    )
