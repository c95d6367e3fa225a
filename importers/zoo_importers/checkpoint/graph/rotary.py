"""Rotary positions: each pair of a head's numbers turns by an angle that grows with the place."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.rope import Rope


@dataclass(frozen=True)
class Rotation:
    """Both are [batch, 1, sequence, width]."""

    cos: Value
    sin: Value
    """Negated in its first half, which saves each layer from negating."""
    width: int
    """How many of a head's numbers turn."""


def rotation_at(net: Network, positions: Value, rope: Rope, head_size: int, name: str) -> Rotation:
    """Computed at each step: a table for a long context would outweigh a small model."""
    op, width = net.op, rope.width(head_size)

    def frequencies(name: str, *, long: bool) -> Value:
        half = rope.frequencies(head_size, long=long)
        return net.computed(name, [width], lambda: np.append(-half, half))

    with op.scope(name):
        signed = frequencies(f"{name}.frequencies", long=False)
        places = op.Unsqueeze(op.Cast(positions, to=ir.DataType.FLOAT), net.constant([1, 3]))
        if rope.switch:
            # As in transformers, the farthest position of a step decides for all of its tokens.
            is_long = op.Greater(op.ReduceMax(places, keepdims=0), net.constant(rope.switch - 0.5))
            signed = op.Where(is_long, frequencies(f"{name}.long_frequencies", long=True), signed)
        angles = op.Mul(places, signed)
        cos, sin = op.Cos(angles), op.Sin(angles)
        if rope.gain != 1:
            cos, sin = (op.Mul(x, net.constant(float(rope.gain))) for x in (cos, sin))
        return Rotation(cos, sin, width)


def rotate(net: Network, x: Value, rotation: Rotation) -> Value:
    """A number in the first half of a head is paired with the one at its place in the second."""
    op = net.op
    first, second = op.node("Split", x, outputs=2, axis=3)
    partners = op.Concat(second, first, axis=3)
    return op.Add(op.Mul(x, rotation.cos), op.Mul(partners, rotation.sin))
