"""GroupQueryAttention: causal attention whose queries share keys, with a cache and rotary."""

from dataclasses import dataclass

import onnx_ir as ir

from zoo_plugins.passes.lowering.attending import head_count, split_heads
from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.rotary_embedding import turn
from zoo_plugins.passes.lowering.site import NotUnderstood, Precision, Site
from zoo_plugins.passes.opset_builder import END, OpsetBuilder

APPENDS = "zoo.appends"
"""In a node's metadata: every row's new tokens follow the whole of its past."""

_INT32, _INT64 = ir.DataType.INT32, ir.DataType.INT64
_HIDDEN = -1e30
_LENGTHS, _TOTAL, _COSINES, _SINES, _POSITIONS, _BIAS = range(5, 11)
_QUERY_LENGTHS = 16


@dataclass(frozen=True)
class _Places:
    """Where tokens stand in the cache. Sizes are int32, since tract cannot compare two symbols."""

    queries: ir.Value
    """[batch or 1, sequence]"""
    keys: ir.Value
    """[total]"""
    sources: ir.Value | None
    """For each place of each row, its place in the past, the new tokens and one zero after them.
    None where that is the same place."""


class LowerGroupQueryAttention(Lowering):
    op_types = ("GroupQueryAttention",)

    def expand(self, site: Site) -> Results:
        site.limit_inputs(_QUERY_LENGTHS + 1)
        appends = APPENDS in site.node.metadata_props
        for index in range(_BIAS + 1, _QUERY_LENGTHS + (not appends)):
            if (value := site.optional(index)) is not None:
                raise NotUnderstood(f"its input {value.name} is not understood")
        if site.attribute("smooth_softmax", 0) == 1 or site.attribute("causal", 1) != 1:
            raise NotUnderstood("it has another softmax than the causal one")
        site.attribute("qk_output", 0)  # An output that is asked for is refused as such.
        op, pasts = site.op, (site.required(3), site.required(4))
        precision = site.precision(*pasts, site.required(0))
        query, key, value = _by_head(site)
        places = _appended(op, query, pasts[0]) if appends else _written(site, query, pasts[0])
        interleaved = site.attribute("rotary_interleaved", 0)
        if site.attribute("do_rotary", 0):
            query, key = (_rotated(site, x, places, interleaved) for x in (query, key))
        keys, values = (_cache(op, *pair, places) for pair in zip(pasts, (key, value), strict=True))
        return [_attended(site, precision, query, keys, values, places), keys, values]


def _by_head(site: Site) -> list[ir.Value]:
    op, heads, shared = site.op, head_count(site), site.attribute("kv_num_heads", 0)
    if shared < 1 or heads % shared:
        raise NotUnderstood("its kv_num_heads does not divide its num_heads")
    if site.optional(1) is not None:
        return [split_heads(op, site.required(i), n) for i, n in enumerate((heads, shared, shared))]
    packed = split_heads(op, site.required(0), heads + 2 * shared)
    cuts = ((0, heads), (heads, heads + shared), (heads + shared, END))
    return [op.cut(packed, 1, *each) for each in cuts]


def _appended(op: OpsetBuilder, query: ir.Value, past: ir.Value) -> _Places:
    before = op.size(past, 2)
    total = op.Add(before, op.size(query, 2))
    queries = op.Cast(op.Range(before, total, op.constant(1)), to=_INT32)
    return _Places(op.unsqueeze(queries, 0), op.Cast(op.count_to(total), to=_INT32), None)


def _written(site: Site, query: ir.Value, past: ir.Value) -> _Places:
    """Each row's new tokens end at its own length. A first prompt starts at 0, padded or not."""
    op = site.op
    new, stored = (op.Cast(op.size(x, 2), to=_INT32) for x in (query, past))
    total = op.Gather(op.reshape(site.required(_TOTAL), 1), op.constant(0))
    ends = op.Add(op.reshape(site.required(_LENGTHS), -1, 1), op.constant(1, _INT32))
    starts = op.Mul(op.Sub(ends, new), op.Cast(op.Less(new, total), to=_INT32))
    room = op.Where(op.Less(total, stored), stored, total)
    keys = op.Cast(op.count_to(op.Cast(room, to=_INT64)), to=_INT32)
    steps = op.Sub(keys, starts)
    later = op.Add(stored, op.Where(op.Less(steps, new), steps, new))
    queries = op.Add(starts, op.Cast(op.count_to(op.size(query, 2)), to=_INT32))
    return _Places(queries, keys, op.Where(op.Less(keys, starts), keys, later))


def _rotated(site: Site, x: ir.Value, places: _Places, interleaved: int) -> ir.Value:
    op, tables = site.op, (site.required(_COSINES), site.required(_SINES))
    if site.optional(_POSITIONS) is not None:
        raise NotUnderstood("its kernel reads position_ids otherwise in a first prompt")
    if (half := site.fixed_size(tables[0], 1)) is None:
        raise NotUnderstood("the width of its cos_cache is not known")
    cos, sin = (op.unsqueeze(op.Gather(table, places.queries), 1) for table in tables)
    turned = turn(op, op.cut(x, 3, 0, 2 * half), cos, sin, half, interleaved=interleaved)
    if site.fixed_size(site.required(3), 3) == 2 * half:
        return turned
    return op.Concat(turned, op.cut(x, 3, 2 * half, END), axis=3)


def _cache(op: OpsetBuilder, past: ir.Value, new: ir.Value, places: _Places) -> ir.Value:
    joined = op.Concat(past, new, axis=2)
    if places.sources is None:
        return joined
    padded = op.Pad(joined, op.constant([0, 0, 0, 0, 0, 0, 1, 0]))
    spread = op.Concat(
        op.cut(op.Shape(past), 0, 0, 2), op.constant([1]), op.cut(op.Shape(new), 0, 3, 4), axis=0
    )
    return op.GatherElements(padded, op.Expand(op.unsqueeze(places.sources, 1, 3), spread), axis=2)


def _attended(
    site: Site,
    precision: Precision,
    query: ir.Value,
    keys: ir.Value,
    values: ir.Value,
    places: _Places,
) -> ir.Value:
    op, heads, shared = site.op, head_count(site), site.attribute("kv_num_heads", 0)
    size = site.fixed_size(site.required(3), 3)
    if size is None:
        raise NotUnderstood("the size of its heads is not known")
    scale = precision.number(site.attribute("scale", 0.0) or size**-0.5)
    # The queries of a group line up as one longer sequence, so the cache is never repeated.
    # Its length is spelt out, since tract cannot infer a -1 beside a sum of symbols.
    length = op.size(query, 2)
    lined_up = op.Mul(length, op.constant(heads // shared))
    grouped = op.reshape(op.Mul(precision.widen(query), scale), 0, shared, lined_up, size)
    scores = op.MatMul(grouped, op.Transpose(precision.widen(keys), perm=[0, 1, 3, 2]))
    scores = op.reshape(scores, 0, heads, length, 0)
    if cap := site.attribute("softcap", 0.0):
        scores = op.Mul(op.Tanh(op.Div(scores, precision.number(cap))), precision.number(cap))
    if (bias := site.optional(_BIAS)) is not None:
        scores = op.Add(scores, precision.widen(bias))
    distances = op.Sub(op.unsqueeze(places.queries, 1, 3), places.keys)
    hidden = op.Less(distances, op.constant(0, _INT32))
    if (window := site.attribute("local_window_size", -1)) > 0:
        hidden = op.Or(hidden, op.Greater(distances, op.constant(window - 1, _INT32)))
    weights = op.Softmax(op.Where(hidden, precision.number(_HIDDEN), scores), axis=3)
    mixed = op.MatMul(op.reshape(weights, 0, shared, lined_up, 0), precision.widen(values))
    by_head = op.Transpose(op.reshape(mixed, 0, heads, length, size), perm=[0, 2, 1, 3])
    return precision.narrow(op.reshape(by_head, 0, 0, heads * size))
