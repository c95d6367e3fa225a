"""Slices, gathers and scatters."""

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.program.calls import END, FLOAT, INT64, Call, Converter, Operand
from zoo_importers.coreml.program.constants import Array
from zoo_importers.coreml.suppression import Rule, padded_selection


def _sliced(call: Call, value: ir.Value) -> ir.Value:
    op, rank = call.op, call.rank()
    from_start, to_end, squeezed = (
        call.array(f"{name}_mask", [False] * rank).astype(bool)
        for name in ("begin", "end", "squeeze")
    )
    strides = np.where(squeezed, 1, call.array("stride", [1] * rank)).astype(np.int64)

    def bound(name: str, masked: Array, otherwise: Array) -> ir.Value:
        if (array := call.operand(name).array) is not None:
            return op.constant(np.where(masked, otherwise, array), INT64)
        return op.Where(op.constant(masked), op.constant(otherwise, INT64), call.cast(name))

    starts = bound("begin", from_start, np.where(strides > 0, 0, -1))
    ends = bound("end", to_end | squeezed, np.where(strides > 0, END, -END))
    value = op.Slice(value, starts, ends, call.ints(*range(rank)), call.ints(*strides))
    # A squeezed axis was cut only at its start, since the end of the index -1 would be 0.
    for axis in reversed(np.flatnonzero(squeezed).tolist()):
        value = op.Gather(value, op.constant(0), axis=axis)
    return value


def _slice_by_size(call: Call) -> ir.Value:
    op, x, begin, size = call.op, call["x"], call.cast("begin"), call.cast("size")
    zero = call.ints(0)
    starts = op.Where(op.Less(begin, zero), op.Add(begin, op.Shape(x)), begin)
    return op.Slice(x, starts, op.Where(op.Less(size, zero), call.ints(END), op.Add(starts, size)))


def _counting(call: Call, end: ir.Value, step: int = 1) -> ir.Value:
    op = call.op
    return op.Range(op.constant(0), op.Squeeze(end), op.constant(step))


def _slice_update(call: Call) -> ir.Value:
    op, x, flat = call.op, call["x"], call.ints(-1)
    places = _sliced(call, op.Reshape(_counting(call, op.Size(x)), op.Shape(x)))
    parts = [op.Reshape(each, flat) for each in (x, places, call["update"])]
    return op.Reshape(op.ScatterElements(*parts), op.Shape(x))


def _sliding_windows(call: Call) -> ir.Value:
    op, axis, size = call.op, call.axis(), call.item("size")
    last = op.Sub(call.ints(call.size("x", axis)), call.ints(size - 1))
    starts = op.Unsqueeze(_counting(call, last, call.item("stride", 1)), call.ints(1))
    return op.Gather(call["x"], op.Add(starts, call.weight(np.arange(size))), axis=axis)


def _unwrapped(indices: Operand, size: int | None) -> Operand:
    """The indices from before coremltools' `select(i >= 0, i, i + size)`, which Gather includes.

    Without it, the table that an input indexes can be told from the graph.
    """
    maker = indices.producer
    if maker is not None and maker.type == "cast" and maker.operand("x").dtype == indices.dtype:
        return _unwrapped(maker.operand("x"), size)
    if maker is not None and maker.type == "select" and size is not None:
        plain = maker.operand("a")
        if _is(maker.operand("cond"), "greater_equal", plain, 0) and _is(
            maker.operand("b"), "add", plain, size
        ):
            return _unwrapped(plain, size)
    return indices


def _is(result: Operand, operation: str, x: Operand, y: int) -> bool:
    maker = result.producer
    if maker is None or maker.type != operation or maker.operand("x") is not x:
        return False
    number = maker.operand("y").array
    return number is not None and number.ndim == 0 and bool(number == y)


def _indices(call: Call) -> ir.Value:
    call.ignore("validate_indices")
    return call.cast("indices")


def _gather(call: Call) -> ir.Value:
    op, axis, batch = call.op, call.axis(0), call.item("batch_dims", 0)
    if not batch:
        call.ignore("validate_indices")
        indices = _unwrapped(call.operand("indices"), call.operand("x").shape[axis])
        return op.Gather(call["x"], op.Cast(indices.in_graph(call.root), to=INT64), axis=axis)
    order = [*range(batch), axis, *(each for each in range(batch, call.rank()) if each != axis)]
    places = op.Unsqueeze(_indices(call), call.ints(-1))
    found = op.GatherND(op.Transpose(call["x"], perm=order), places, batch_dims=batch)
    first, last = call.rank("indices"), call.rank("indices") + axis - batch
    rest = range(last, len(call.results[0].shape))
    return op.Transpose(
        found, perm=[*range(batch), *range(first, last), *range(batch, first), *rest]
    )


def _scattered(call: Call, op_type: str, indices: ir.Value, **attributes: int) -> ir.Value:
    modes = {"update": "none", "add": "add", "sub": "add", "mul": "mul"}
    if call.results[0].dtype == FLOAT:
        modes["div"] = "mul"
    reduction, updates = call.choice("mode", modes, "add"), call["updates"]
    if inverse := {"sub": "Neg", "div": "Reciprocal"}.get(call.item("mode", "add")):
        updates = call.op.node(inverse, updates)[0]
    return call.op.node(op_type, call["data"], indices, updates, reduction=reduction, **attributes)[
        0
    ]


def _scatter(call: Call) -> ir.Value:
    op, axis = call.op, call.axis(0, of="data")
    column = op.Reshape(_indices(call), call.ints(-1, *[1] * (call.rank("data") - axis - 1)))
    indices = op.Expand(column, op.Shape(call["updates"]))
    return _scattered(call, "ScatterElements", indices, axis=axis)


def _one_hot(call: Call) -> ir.Value:
    op, rank, dtype = call.op, call.rank("indices") + 1, call.results[0].dtype
    axis = call.item("axis", -1) % rank
    classes = _counting(call, call.cast("one_hot_vector_size"))
    classes = op.Reshape(classes, call.ints(-1, *[1] * (rank - axis - 1)))
    hot = op.Equal(op.Unsqueeze(_indices(call), call.ints(axis)), classes)
    on, off = (
        call.cast(name, dtype) if name in call else call.number(default)
        for name, default in (("on_value", 1), ("off_value", 0))
    )
    return op.Where(hot, on, off)


def _band_part(call: Call) -> ir.Value:
    op, x = call.op, call["x"]
    rows, columns = (_counting(call, call.ints(call.size("x", axis))) for axis in (-2, -1))
    above = op.Sub(columns, op.Unsqueeze(rows, call.ints(1)))
    lower, upper = (call.item(name, -1) for name in ("lower", "upper"))
    inside = op.And(
        op.GreaterOrEqual(above, op.constant(-END if lower < 0 else -lower)),
        op.LessOrEqual(above, op.constant(END if upper < 0 else upper)),
    )
    if call.results[0].dtype == ir.DataType.BOOL:
        return op.And(inside, x)
    return op.Where(inside, x, call.number(0))


def _suppression(call: Call) -> list[ir.Value]:
    """From iOS 17 on it has no score threshold and no count, and the boxes are on the last axis."""
    op, is_old = call.op, "score_threshold" in call

    def turned(value: ir.Value) -> ir.Value:
        return value if is_old else op.Transpose(value, perm=[0, 2, 1])

    rule = Rule(
        op.constant([float(call.item("iou_threshold"))]),
        op.constant([float(call.item("score_threshold", -np.inf))]),
        call.ints(call.item("max_boxes")),
        call.item("per_class_suppression", False),
    )
    boxes, scores, *numbers = padded_selection(
        op, turned(call["boxes"]), turned(call["scores"]), call.fixed_size("boxes", 0), rule
    )
    numbers = [op.Cast(each, to=ir.DataType.INT32) for each in numbers[: 1 + is_old]]
    return [turned(boxes), turned(scores), *numbers]


CONVERTERS: dict[str, Converter] = {
    "band_part": _band_part,
    "gather": _gather,
    "gather_along_axis": lambda c: c.op.GatherElements(c["x"], _indices(c), axis=c.axis(0)),
    "gather_nd": lambda c: c.op.GatherND(c["x"], _indices(c), batch_dims=c.item("batch_dims", 0)),
    "non_maximum_suppression": _suppression,
    "non_zero": lambda c: c.op.Cast(c.op.Transpose(c.op.NonZero(c["x"])), to=ir.DataType.INT32),
    "one_hot": _one_hot,
    "scatter": _scatter,
    "scatter_along_axis": lambda c: _scattered(
        c, "ScatterElements", _indices(c), axis=c.axis(0, of="data")
    ),
    "scatter_nd": lambda c: _scattered(c, "ScatterND", _indices(c)),
    "slice_by_index": lambda c: _sliced(c, c["x"]),
    "slice_by_size": _slice_by_size,
    "slice_update": _slice_update,
    "sliding_windows": _sliding_windows,
}
