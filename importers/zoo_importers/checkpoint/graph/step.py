"""One step of a decoder: new tokens attend to the cached past and to each other."""

from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import Value

from zoo_importers._layers.network import Network, named
from zoo_importers._transformers.cache import PAST, PRESENT, layer_names
from zoo_importers.checkpoint.config import Config
from zoo_importers.checkpoint.graph.rotary import Rotation, rotate

# Far lower than the encoders' -30000, since a large score must never let the future in.
# No row is hidden throughout, so it does no harm that float16 makes this an infinity.
_HIDDEN = -1e30


@dataclass(frozen=True)
class _Mask:
    """A query with no key to see, such as padding on the left, weighs all keys alike.

    That is what transformers' eager attention comes to, and it keeps the cache finite.
    """

    bias: Value
    """What to add to the scores: [batch, 1, group * sequence, total_sequence]."""
    sees_any: Value
    """1 or 0, to multiply the queries by: [batch, 1, sequence, 1]."""


def soft_capped(net: Network, x: Value, cap: float | None) -> Value:
    """Small values stay, and none passes the cap."""
    if cap is None:
        return x
    return net.op.Mul(net.op.Tanh(net.op.Div(x, net.constant(cap))), net.constant(cap))


class Step:
    """Adds the past to a network's inputs, and gathers the present as the layers are built."""

    def __init__(self, net: Network, config: Config) -> None:
        self._net, self._config = net, config
        self._masks: dict[int | None, _Mask] = {}
        self.present: list[Value] = []
        net.inputs["attention_mask"].shape = ir.Shape(["batch", "total_sequence"])
        for layer in range(config.num_hidden_layers):
            for name in layer_names(PAST, layer):
                net.inputs[name] = named(ir.val(name), name, self._cache_dims("past_sequence"))

        op, const = net.op, net.constant
        with op.scope("places"):
            past = net.select(op.Shape(net.inputs[layer_names(PAST, 0)[0]]), 2, axis=0)
            total = op.Add(past, net.select(op.Shape(net.inputs["input_ids"]), 1, axis=0))
            self._key_places = op.Range(const(0), total, const(1))
            self._query_places = op.Range(past, total, const(1))
            self._kept = op.Cast(net.inputs["attention_mask"], to=ir.DataType.BOOL)

    def positions(self) -> Value:
        """[batch, sequence]: the count of unmasked tokens before each, or a masked one's index."""
        op, const = self._net.op, self._net.constant
        with op.scope("positions"):
            # tract takes a cast to int64 for a symbolic size, which it cannot sum.
            ones = op.Cast(self._kept, to=ir.DataType.INT32)
            counts = op.Sub(op.CumSum(ones, const(1)), ones)
            counts, kept = (op.Gather(x, self._query_places, axis=1) for x in (counts, self._kept))
            return op.Where(kept, counts, op.Cast(self._query_places, to=ir.DataType.INT32))

    def attend(
        self,
        layer: int,
        query: Value,
        key: Value,
        value: Value,
        *,
        scale: float,
        rotation: Rotation | None = None,
    ) -> Value:
        """Causal attention over projections of shape [batch, sequence, heads * head size]."""
        net, config = self._net, self._config
        op, const = net.op, net.constant
        heads, shared, size = config.num_attention_heads, config.key_value_heads, config.head_size
        query = self._by_head(query, heads)
        key, value = self._by_head(key, shared), self._by_head(value, shared)
        if rotation is not None:
            query, key = self._turned(query, rotation), self._turned(key, rotation)
        keys, values = self._extend_cache(layer, key, value)

        mask = self._mask(config.windows[layer] if config.windows else None)
        query = op.Mul(query, op.Mul(mask.sees_any, const(scale)))
        # The queries of a group line up as one longer sequence, so the cache is never repeated.
        if shared != heads:
            query = op.Reshape(query, const([0, shared, -1, size]))
        scores = op.MatMul(query, op.Transpose(keys, perm=[0, 1, 3, 2]))
        scores = soft_capped(net, scores, config.attn_logit_softcapping)
        context = op.MatMul(op.Softmax(op.Add(scores, mask.bias), axis=3), values)
        if shared != heads:
            context = op.Reshape(context, const([0, heads, -1, size]))
        return op.Reshape(op.Transpose(context, perm=[0, 2, 1, 3]), const([0, 0, heads * size]))

    def _turned(self, x: Value, rotation: Rotation) -> Value:
        net, rest = self._net, self._config.head_size - rotation.width
        if not rest:
            return rotate(net, x, rotation)
        parts = net.op.node("Split", x, net.constant([rotation.width, rest]), outputs=2, axis=3)
        return net.op.Concat(rotate(net, parts[0], rotation), parts[1], axis=3)

    def _by_head(self, x: Value, heads: int) -> Value:
        op, shape = self._net.op, self._net.constant([0, 0, heads, self._config.head_size])
        return op.Transpose(op.Reshape(x, shape), perm=[0, 2, 1, 3])

    def _cache_dims(self, length: str) -> list[int | str]:
        return ["batch", self._config.key_value_heads, length, self._config.head_size]

    def _extend_cache(self, layer: int, *new: Value) -> list[Value]:
        net, dims = self._net, self._cache_dims("total_sequence")
        parts = zip(layer_names(PAST, layer), new, layer_names(PRESENT, layer), strict=True)
        extended = [
            named(net.op.Concat(net.inputs[past], added, axis=2), present, dims)
            for past, added, present in parts
        ]
        self.present += extended
        return extended

    def _mask(self, window: int | None) -> _Mask:
        """Layers with the same window share one."""
        if window not in self._masks:
            with self._net.op.scope("mask"):
                self._masks[window] = self._build_mask(window)
        return self._masks[window]

    def _build_mask(self, window: int | None) -> _Mask:
        op, const = self._net.op, self._net.constant
        queries = op.Unsqueeze(self._query_places, const([1]))
        near = op.LessOrEqual(self._key_places, queries)
        if window is not None:
            near = op.And(near, op.Greater(self._key_places, op.Sub(queries, const(window))))
        seen = op.And(op.Unsqueeze(self._kept, const([1, 2])), near)
        sees_any = op.ReduceMax(op.Cast(seen, to=ir.DataType.FLOAT), axes=[3])
        hidden = op.And(op.Not(seen), op.Cast(sees_any, to=ir.DataType.BOOL))
        bias = op.Where(hidden, const(_HIDDEN), const(0.0))
        if (group := self._config.num_attention_heads // self._config.key_value_heads) > 1:
            bias = op.Concat(*[bias] * group, axis=2)
        return _Mask(bias, sees_any)
