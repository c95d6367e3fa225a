"""onnxruntime's Attention: one projection to queries, keys and values, then self-attention."""

from itertools import accumulate, pairwise

import onnx_ir as ir

from zoo_plugins.passes.lowering.attending import attend, head_count, split_heads
from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site


class LowerAttention(Lowering):
    op_types = ("Attention",)

    def expand(self, site: Site) -> Results:
        for name in ("do_rotary", "past_present_share_buffer"):
            if site.attribute(name, 0):
                raise NotUnderstood(f"it sets {name}")
        site.attribute("rotary_embedding_dim", 0)
        site.limit_inputs(6)
        op, x, weights = site.op, site.required(0), site.required(1)
        bias, mask, past, attention_bias = map(site.optional, range(2, 6))
        heads, widths = head_count(site), _widths(site, weights)

        # Cutting the product, and not the weights, leaves them where they are.
        projected = op.plus(op.MatMul(x, weights), bias)
        if widths:
            bounds = pairwise(accumulate(widths, initial=0))
            parts = [op.cut(projected, 2, start, end) for start, end in bounds]
        else:
            thirds = op.reshape(projected, 0, 0, 3, -1)
            parts = [op.pick(thirds, 2, index) for index in range(3)]
        query, key, value = (split_heads(op, part, heads) for part in parts)
        if past is not None:
            key = op.Concat(op.pick(past, 0, 0), key, axis=2)
            value = op.Concat(op.pick(past, 0, 1), value, axis=2)

        output, _ = attend(
            site,
            site.precision(weights, x, bias),
            query,
            key,
            value,
            head_size=widths[0] // heads if widths else None,
            mask=mask,
            bias=attention_bias,
            past_length=op.constant(0) if past is None else op.size(past, 3),
        )
        return output, op.Concat(op.unsqueeze(key, 0), op.unsqueeze(value, 0), axis=0)


def _widths(site: Site, weights: ir.Value) -> tuple[int, ...]:
    """The hidden sizes of the queries, keys and values. Empty if they are equal but not known."""
    no_sizes: tuple[int, ...] = ()
    widths, total = site.attribute("qkv_hidden_sizes", no_sizes), site.fixed_size(weights, 1)
    if not widths and total is not None:
        widths = (total // 3,) * 3
    if widths and (len(widths) != 3 or total not in (None, sum(widths))):
        raise NotUnderstood("its weights do not split into queries, keys and values")
    return widths
