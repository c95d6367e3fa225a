"""EmbedLayerNormalization: BERT's three embeddings, their layer norm, and each row's length."""

import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.norms import normalize
from zoo_plugins.passes.lowering.site import NotUnderstood, Site

_INT32 = ir.DataType.INT32


class LowerEmbedLayerNorm(Lowering):
    op_types = ("EmbedLayerNormalization",)

    def expand(self, site: Site) -> Results:
        site.limit_inputs(9)
        op = site.op
        ids, words, positions, gamma, beta = map(site.required, (0, 2, 3, 5, 6))
        segment_ids, segments, mask, position_ids = map(site.optional, (1, 4, 7, 8))
        if (segment_ids is None) != (segments is None):
            raise NotUnderstood("it has only one of the segment ids and their embedding")
        site.attribute("mask_index_type", 0)  # It only guides onnxruntime's shape inference.
        if position_ids is None:
            position_ids = op.count_to(op.size(ids, 1))

        precision = site.precision(words, positions, gamma, beta)
        total = precision.total(
            op.Gather(words, ids),
            op.Gather(positions, position_ids),
            None if segments is None else op.Gather(segments, segment_ids),
        )
        result = normalize(
            site,
            precision,
            total,
            precision.widen(gamma),
            precision.widen(beta),
            epsilon=site.attribute("epsilon", 1e-12),
        )
        return precision.narrow(result.output), _lengths(site, ids, mask), precision.narrow(total)


def _lengths(site: Site, ids: ir.Value, mask: ir.Value | None) -> ir.Value:
    """The kernel counts the ones wherever they stand, and gives zeros without a mask."""
    op = site.op
    if mask is None:
        ones = op.Sub(ids, ids)
    else:
        ones = op.Cast(op.Equal(mask, op.constant(1, _INT32)), to=_INT32)
    return op.over("ReduceSum", ones, [1], keepdims=0)
