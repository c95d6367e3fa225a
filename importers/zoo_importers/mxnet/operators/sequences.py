"""Operators on padded sequences and their lengths."""

from typing import Literal

from onnx_ir import Value

from zoo_importers.mxnet.dimensions import Dim
from zoo_importers.mxnet.network import Network, axis_of, rank
from zoo_importers.mxnet.operators.table import needed, operator

_DRAWN_LENGTH = 7
"""Made-up lengths stay within the shortest sequence that verification makes up."""


def lengths(op: Network, value: Value, longest: Dim) -> Value:
    return op.integers(value, 1, longest if isinstance(longest, int) else _DRAWN_LENGTH)


def row_lengths(op: Network, x: Value, value: Value | None, axis: int) -> Value:
    """The length of each row of `x`, whose time runs along `axis`."""
    dims = op.dims(x)
    op.expect(needed(value), dims[axis_of(x, 1 - axis)])
    op.dimensions.name([dims[axis], dims[1 - axis]], "sequence", "batch")
    return lengths(op, needed(value), dims[axis])


@operator("SequenceMask")
def sequence_mask(
    op: Network,
    x: Value,
    length: Value | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: Literal[0, 1] = 0,
) -> Value:
    if not use_sequence_length:
        return x
    ends = op.along(row_lengths(op, x, length, axis), 1 - axis, rank(x))
    places = op.along(op.steps(op.sizes(x)[axis]), axis, rank(x))
    return op.shaped(op.Where(op.Less(places, ends), x, op.scalar(value, x)), op.dims(x))


@operator("SequenceLast")
def sequence_last(
    op: Network,
    x: Value,
    length: Value | None = None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0, 1] = 0,
) -> Value:
    if not use_sequence_length:
        return op.Gather(x, op.constant(-1), axis=axis_of(x, axis))
    last = op.unsqueeze(op.Sub(row_lengths(op, x, length, axis), op.constant(1)), 1)
    rows = op.swap(x, axis, 1)
    batch, _, *rest = op.dims(rows)
    return op.shaped(op.GatherND(rows, last, batch_dims=1), [batch, *rest])


@operator("SequenceReverse")
def sequence_reverse(
    op: Network,
    x: Value,
    length: Value | None = None,
    *,
    use_sequence_length: bool = False,
    axis: Literal[0] = 0,
) -> Value:
    if use_sequence_length:
        ends = row_lengths(op, x, length, axis)
    else:
        ends = op.expand(op.vector(op.sizes(x)[0]), op.sizes(x)[axis_of(x, 1)])
    return op.ReverseSequence(x, ends, time_axis=0, batch_axis=1)
