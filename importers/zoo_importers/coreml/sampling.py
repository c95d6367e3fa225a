"""Resizing one axis where onnxruntime's Resize is not exact. Axes count from the end."""

import onnx_ir as ir

from zoo.graph import Builder


def nearest_to_centres(op: Builder, x: ir.Value, axis: int, size: ir.Value) -> ir.Value:
    """In floats, a centre on the edge between two pixels would fall to either side."""
    halves, whole = _centres(op, size)
    return op.Gather(x, op.Div(op.Mul(halves, _size(op, x, axis)), whole), axis=axis)


def linear_inside_corners(op: Builder, x: ir.Value, axis: int, size: ir.Value) -> ir.Value:
    """Resize would skip an axis that keeps its size, although its samples move."""
    (halves, whole), last = _centres(op, size), op.Sub(_size(op, x, axis), op.constant(1))
    places = op.Mul(halves, last)
    below = op.Div(places, whole)
    above = op.Min(op.Add(below, op.constant(1)), last)
    share = op.Div(*(op.Cast(n, to=ir.DataType.FLOAT) for n in (op.Mod(places, whole), whole)))
    share = op.Reshape(share, op.constant([-1, *[1] * (-axis - 1)]))
    low, high = (op.Gather(x, indices, axis=axis) for indices in (below, above))
    return op.Add(low, op.Mul(op.Sub(high, low), share))


def _centres(op: Builder, size: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The centres of `size` pixels as fractions: 1, 3, 5, ... over twice the size."""
    steps = op.Range(op.constant(0), size, op.constant(1))
    return op.Add(op.Add(steps, steps), op.constant(1)), op.Add(size, size)


def _size(op: Builder, x: ir.Value, axis: int) -> ir.Value:
    return op.Gather(op.Shape(x), op.constant(axis))
