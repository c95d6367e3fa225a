"""Rotary positions: each pair of a head's numbers turns by an angle that grows with the place."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.rope import Rope


@dataclass(frozen=True)
class Rotation:
    """Both are [batch, 1, sequence, head size]."""

    cos: Value
    sin: Value
    """Negated in its first half, which saves each layer from negating."""


def rotation_at(net: Network, positions: Value, rope: Rope, head_size: int) -> Rotation:
    """Computed at each step: a table for a long context would outweigh a small model."""
    op = net.op
    half = rope.frequencies(head_size)
    with op.scope("rotary"):
        signed = net.computed("rotary.frequencies", [head_size], lambda: np.append(-half, half))
        places = op.Unsqueeze(op.Cast(positions, to=ir.DataType.FLOAT), net.constant([1, 3]))
        angles = op.Mul(places, signed)
        cos, sin = op.Cos(angles), op.Sin(angles)
        if rope.gain != 1:
            cos, sin = (op.Mul(x, net.constant(float(rope.gain))) for x in (cos, sin))
        return Rotation(cos, sin)


def rotate(net: Network, x: Value, rotation: Rotation) -> Value:
    """A number in the first half of a head is paired with the one at its place in the second."""
    op = net.op
    first, second = op.node("Split", x, outputs=2, axis=3)
    partners = op.Concat(second, first, axis=3)
    return op.Add(op.Mul(x, rotation.cos), op.Mul(partners, rotation.sin))
