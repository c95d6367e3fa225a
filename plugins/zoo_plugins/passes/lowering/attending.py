"""Scaled dot-product attention with onnxruntime's masks, over [batch, heads, sequence, size]."""

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.lowering.site import NotUnderstood, Precision, Site
from zoo_plugins.passes.opset_builder import OpsetBuilder

_INT64 = ir.DataType.INT64
_LOWEST = float(np.finfo(np.float32).min)


def head_count(site: Site) -> int:
    if (heads := site.attribute("num_heads", 0)) < 1:
        raise NotUnderstood("it has no num_heads")
    return heads


def split_heads(op: OpsetBuilder, x: ir.Value, heads: int) -> ir.Value:
    return op.Transpose(op.reshape(x, 0, 0, heads, -1), perm=[0, 2, 1, 3])


def attend(
    site: Site,
    precision: Precision,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    *,
    head_size: int | None,
    mask: ir.Value | None,
    bias: ir.Value | None,
    past_length: ir.Value,
) -> tuple[ir.Value, ir.Value]:
    """The merged heads, and the scores that went into the softmax."""
    op = site.op
    if precision.working is None:
        raise NotUnderstood("the type of its input is not known")
    scale = site.attribute("scale", 0.0) or (head_size and head_size**-0.5)
    if scale:
        factor = precision.number(scale)
    else:
        factor = op.Reciprocal(op.Sqrt(op.Cast(op.size(query, 3), to=precision.working)))
    keys = op.Transpose(precision.widen(key), perm=[0, 1, 3, 2])
    scores = op.Mul(op.MatMul(precision.widen(query), keys), factor)

    offsets = None if bias is None else precision.widen(bias)
    penalty = precision.number(site.attribute("mask_filter_value", -10000.0))
    if mask is not None and (visible := _visible(site, mask, query, key)) is not None:
        offsets = op.plus(op.Where(visible, precision.number(0), penalty), offsets)
    scores = op.plus(scores, offsets)
    if site.attribute("unidirectional", 0) == 1:
        future = _future(op, query, key, past_length)
        scores = op.Where(future, precision.number(_LOWEST), scores)

    mixed = op.MatMul(op.Softmax(scores, axis=3), precision.widen(value))
    merged = op.reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), 0, 0, -1)
    return precision.narrow(merged), precision.narrow(scores)


def _positions(op: OpsetBuilder, heads: ir.Value) -> ir.Value:
    return op.count_to(op.size(heads, 2))


def _future(op: OpsetBuilder, query: ir.Value, key: ir.Value, past_length: ir.Value) -> ir.Value:
    """The keys after each query. The kernel hides none from the last, however many there are."""
    steps = op.unsqueeze(_positions(op, query), 1)
    later = op.Greater(op.unsqueeze(_positions(op, key), 0), op.Add(steps, past_length))
    not_last = op.Less(steps, op.Sub(op.size(query, 2), op.constant(1)))
    return op.unsqueeze(op.And(later, not_last), 0, 1)


def _visible(site: Site, mask: ir.Value, query: ir.Value, key: ir.Value) -> ir.Value | None:
    """Which keys count, in a shape that broadcasts to [batch, heads, queries, keys]."""
    op, rank = site.op, site.rank(mask)
    if rank == 1:
        return op.unsqueeze(_within_bounds(op, mask, query, key), 1, 2)
    if rank == 2 and site.fixed_size(mask, 1) == 1:
        return None  # onnxruntime's placeholder for no mask.
    visible = op.Greater(mask, op.constant(0, ir.DataType.INT32))
    if rank in (2, 3):
        return op.unsqueeze(visible, *range(1, 5 - rank))
    if rank == 4 and site.node.op_type == "Attention":
        # A square of the longest length, of which these queries use the last rows so far.
        total = op.size(key, 2)
        return op.cut(op.cut(visible, 3, 0, total), 2, op.Sub(total, op.size(query, 2)), total)
    raise NotUnderstood(f"its mask has rank {rank}")


def _within_bounds(op: OpsetBuilder, mask: ir.Value, query: ir.Value, key: ir.Value) -> ir.Value:
    """A flat mask has each row's end. Only one of twice the batch size goes on with the starts."""
    batch = op.size(query, 0)
    rows, bounds = op.count_to(batch), op.Cast(mask, to=_INT64)
    ends = op.Gather(bounds, rows)
    has_starts = op.Equal(_as_number(op, op.size(mask, 0)), _as_number(op, op.Add(batch, batch)))
    following = op.Gather(op.Concat(bounds, bounds, axis=0), op.Add(rows, batch))
    starts = op.Mul(following, op.Cast(has_starts, to=_INT64))
    positions = op.unsqueeze(_positions(op, key), 0)
    started = op.Not(op.Less(positions, op.unsqueeze(starts, 1)))
    return op.And(started, op.Less(positions, op.unsqueeze(ends, 1)))


def _as_number(op: OpsetBuilder, size: ir.Value) -> ir.Value:
    """tract keeps int64 sizes symbolic, and cannot compare two symbols."""
    return op.Cast(size, to=ir.DataType.INT32)
