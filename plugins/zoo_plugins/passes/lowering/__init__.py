"""Passes that write onnxruntime's fused operators out in standard ones."""

from zoo.plugin import PassSpec


def _spec(name: str, target: str, operators: str, revision: int = 1) -> PassSpec:
    return PassSpec(
        name=f"lower-{name}",
        target=f"{__name__}.{target}",
        description=f"Write {operators} in standard operators",
        kind="lower",
        revision=revision,
    )


SPECS: tuple[PassSpec, ...] = (
    _spec("attention", "attention:LowerAttention", "onnxruntime's Attention"),
    _spec(
        "block-quantized",
        "block_quantized:LowerBlockQuantized",
        "MatMulNBits and GatherBlockQuantized",
    ),
    _spec("embed-layer-norm", "embed_layer_norm:LowerEmbedLayerNorm", "EmbedLayerNormalization"),
    _spec("fused-matmul", "fused_matmul:LowerFusedMatMul", "FusedMatMul"),
    _spec("gelu", "gelu:LowerGelu", "Gelu, BiasGelu, FastGelu and QuickGelu", revision=2),
    _spec(
        "group-query-attention",
        "group_query_attention:LowerGroupQueryAttention",
        "GroupQueryAttention",
    ),
    _spec("layer-norm", "layer_norm:LowerLayerNorm", "LayerNormalization before opset 17"),
    _spec(
        "multi-head-attention", "multi_head_attention:LowerMultiHeadAttention", "MultiHeadAttention"
    ),
    _spec(
        "rotary-embedding", "rotary_embedding:LowerRotaryEmbedding", "onnxruntime's RotaryEmbedding"
    ),
    _spec(
        "simplified-layer-norm",
        "simplified_layer_norm:LowerSimplifiedLayerNorm",
        "the Simplified layer norms",
    ),
    _spec("skip-layer-norm", "skip_layer_norm:LowerSkipLayerNorm", "SkipLayerNormalization"),
)
