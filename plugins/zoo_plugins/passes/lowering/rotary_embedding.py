"""onnxruntime's RotaryEmbedding: pairs of features, turned by an angle for each position."""

import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site
from zoo_plugins.passes.opset_builder import END, OpsetBuilder


class LowerRotaryEmbedding(Lowering):
    op_types = ("RotaryEmbedding",)

    def expand(self, site: Site) -> Results:
        site.limit_inputs(4)
        op = site.op
        x, positions, cosines, sines = map(site.required, range(4))
        heads, width = site.attribute("num_heads", 0), site.attribute("rotary_embedding_dim", 0)
        site.attribute("is_packed_batching", 0)  # It only lifts a check of the length.
        if site.attribute("scale", 1.0) != 1:
            raise NotUnderstood("it has a scale, to which onnxruntime gives no meaning")
        if width and (width % 2 or site.fixed_size(cosines, 1) not in (None, width // 2)):
            raise NotUnderstood("its caches are not half as wide as rotary_embedding_dim")
        rank = site.rank(x)
        if rank not in (3, 4) or (rank == 3 and width and heads < 1):
            raise NotUnderstood("its input cannot be split into heads")

        precision = site.precision(cosines, sines, x)
        sequence_axis, heads_axis = (1, 2) if rank == 3 else (2, 1)
        if site.rank(positions) < 2:
            steps = op.unsqueeze(op.count_to(op.size(x, sequence_axis)), 0)
            positions = op.Add(steps, positions)
        cos, sin = (
            op.unsqueeze(precision.widen(op.Gather(cache, positions)), heads_axis)
            for cache in (cosines, sines)
        )
        half = width // 2 or site.size(cosines, 1)
        turned = width or (2 * half if isinstance(half, int) else op.Add(half, half))
        data = precision.widen(x)
        if rank == 3:
            data = (
                op.reshape(data, 0, 0, heads, -1) if width else op.reshape(data, 0, 0, -1, turned)
            )

        part = op.cut(data, 3, 0, width) if width else data
        result = turn(op, part, cos, sin, half, interleaved=site.attribute("interleaved", 0))
        if width:
            result = op.Concat(result, op.cut(data, 3, width, END), axis=3)
        return [precision.narrow(op.reshape(result, 0, 0, -1) if rank == 3 else result)]


def turn(
    op: OpsetBuilder,
    x: ir.Value,
    cos: ir.Value,
    sin: ir.Value,
    half: int | ir.Value,
    *,
    interleaved: int,
) -> ir.Value:
    if interleaved:
        pairs = op.reshape(x, 0, 0, 0, -1, 2)
        real, imaginary = op.pick(pairs, 4, 0), op.pick(pairs, 4, 1)
    else:
        real, imaginary = op.cut(x, 3, 0, half), op.cut(x, 3, half, END)
    parts = (
        op.Sub(op.Mul(real, cos), op.Mul(imaginary, sin)),
        op.Add(op.Mul(real, sin), op.Mul(imaginary, cos)),
    )
    if not interleaved:
        return op.Concat(*parts, axis=3)
    return op.reshape(op.Concat(*(op.unsqueeze(part, 4) for part in parts), axis=4), 0, 0, 0, -1)
