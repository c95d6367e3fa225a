"""Passes that put one fast operator in the place of several, mostly the lowerings in reverse."""

from zoo.plugin import PassSpec


def _spec(name: str, target: str, description: str) -> PassSpec:
    return PassSpec(
        name=f"fuse-{name}", target=f"{__name__}.{target}", description=description, kind="fuse"
    )


SPECS: tuple[PassSpec, ...] = (
    _spec("qkv", "qkv:FuseQkv", "pack the query, key and value projections into one"),
    _spec("bias-gelu", "bias_gelu:FuseBiasGelu", "fuse a bias with the GELU after it"),
    _spec(
        "skip-layer-norm",
        "skip_layer_norm:FuseSkipLayerNorm",
        "fuse a residual sum with the norm after it",
    ),
    _spec("attention", "attention:FuseAttention", "fuse attention with its mask"),
    PassSpec(
        name="fuse-pointwise",
        target=f"{__name__}.pointwise:FusePointwise",
        description="write linear layers as 1x1 convolutions",
        kind="fuse",
        precedes_rounding=False,
    ),
    # No runtime refuses a packed projection, so the search for a fix has no use for this one.
    PassSpec(
        name="lower-qkv",
        target=f"{__name__}.qkv:LowerQkv",
        description="take a packed projection apart into query, key and value",
    ),
)
