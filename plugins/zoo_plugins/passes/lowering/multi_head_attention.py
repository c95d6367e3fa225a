"""MultiHeadAttention: self- or cross-attention over inputs that are already projected."""

import onnx_ir as ir

from zoo_plugins.passes.lowering.attending import attend, head_count, split_heads
from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site
from zoo_plugins.passes.opset_builder import END


class LowerMultiHeadAttention(Lowering):
    op_types = ("MultiHeadAttention",)

    def expand(self, site: Site) -> Results:
        site.limit_inputs(8)  # The further ones belong to a cache that is updated in place.
        op, heads = site.op, head_count(site)
        mask, attention_bias, past_key, past_value = map(site.optional, range(4, 8))
        if (past_key is None) != (past_value is None):
            raise NotUnderstood("it has only one of past_key and past_value")
        query, key, value = _heads(site, heads)
        past_length = op.constant(0)
        if past_key is not None:
            key, value = op.Concat(past_key, key, axis=2), op.Concat(past_value, value, axis=2)
            past_length = op.size(past_key, 2)

        first = site.required(0)
        width = site.fixed_size(first, -1)
        is_packed = site.optional(1) is None
        output, scores = attend(
            site,
            site.precision(*map(site.optional, (0, 1, 2, 3, 5, 6))),
            query,
            key,
            value,
            head_size=width if width is None or is_packed else width // heads,
            mask=mask,
            bias=attention_bias,
            past_length=past_length,
        )
        return output, key, value, scores


def _heads(site: Site, heads: int) -> list[ir.Value]:
    """The queries, keys and values with their biases, each as [batch, heads, sequence, size]."""
    op, query = site.op, site.required(0)
    key, value, bias = map(site.optional, (1, 2, 3))

    def unpacked(packed: ir.Value, count: int) -> list[ir.Value]:
        if site.rank(packed) != 5:
            raise NotUnderstood(f"{packed.name} is not packed, and an input after it is missing")
        return [op.reshape(op.pick(packed, 3, index), 0, 0, -1) for index in range(count)]

    ready: list[ir.Value] = []
    if key is None:
        flat = unpacked(query, 3)
    elif value is None:
        flat = [query, *unpacked(key, 2)]
    elif (site.facts(key).rank or site.rank(value)) == 4:
        # These come from a cache, so they have their bias already.
        flat, ready = [query], [key, value]
    else:
        flat = [query, key, value]
    if bias is not None:
        width = site.size(query, 2) if key is not None else op.size(flat[0], 2)
        twice = 2 * width if isinstance(width, int) else op.Add(width, width)
        bounds: list[int | ir.Value] = [0, width, twice, END]
        flat = [op.Add(x, op.cut(bias, 0, *bounds[i : i + 2])) for i, x in enumerate(flat)]
    return [*(split_heads(op, x, heads) for x in flat), *ready]
