"""The keys of config.json that decide the arithmetic, under one set of names."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from zoo.plugin import ZooError
from zoo_importers._pretrained.documents import Declined
from zoo_importers.checkpoint.rope import Rope

Size = Annotated[int, Meta(ge=1, le=1 << 24)]
Depth = Annotated[int, Meta(ge=1, le=1000)]
Factor = Annotated[float, Meta(gt=0, le=1e18)]
Classes = Annotated[int, Meta(ge=0, le=1 << 22)]


class Config(Struct, frozen=True, kw_only=True):
    """The names and defaults are those of transformers' BERT."""

    vocab_size: Size = 30522
    hidden_size: Size = 768
    num_hidden_layers: Depth = 12
    num_attention_heads: Size = 12
    intermediate_size: Size = 3072
    hidden_act: str = "gelu"
    max_position_embeddings: Size = 512
    type_vocab_size: Size = 2
    layer_norm_eps: Annotated[float, Meta(ge=0)] = 1e-12
    pad_token_id: int | None = 0
    tie_word_embeddings: bool = True
    position_embedding_type: str | None = "absolute"
    sinusoidal: bool = False
    pruned_heads: dict[str, list[int]] | None = None
    id2label: dict[str, Any] | None = None
    num_labels: Classes | None = None

    # ALBERT
    embedding_size: Size = 128
    num_hidden_groups: Depth = 1
    inner_group_num: Annotated[int, Meta(ge=1, le=16)] = 1

    # XLM and FlauBERT
    gelu_activation: bool = True
    pre_norm: bool = False
    causal: bool = False
    asm: bool = False
    summary_type: Literal["first", "last", "mean", "cls_index"] = "first"
    summary_use_proj: bool = True
    summary_proj_to_labels: bool = True
    summary_activation: str | None = None

    # GPT-2
    n_inner: Size | None = None
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False

    # Llama and its kin
    num_key_value_heads: Size | None = None
    head_dim: Annotated[int, Meta(ge=1, le=1 << 16)] | None = None
    attention_bias: bool = False
    qkv_bias: bool = False
    mlp_bias: bool = False
    use_sliding_window: bool = False
    sliding_window: Annotated[int, Meta(ge=0, le=1 << 40)] | None = None
    max_window_layers: int = 0
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    windows: tuple[int | None, ...] = ()
    """How many tokens each layer sees, a token's own among them. None is all."""
    sliding_window_pattern: Depth = 6
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: Depth = 4
    ropes: tuple[Rope | None, ...] = ()
    """For each layer. None leaves its queries and keys unturned."""
    packed_projections: bool = False
    """One matrix makes the queries, keys and values, and one the gate and what it gates."""
    qk_norm: Literal["each_head", "all_heads"] | None = None
    norm_places: Literal["before", "after", "around"] = "before"
    norm_offset: float = 0.0
    """What is added to a norm's stored gains."""
    embedding_multiplier: Factor = 1.0
    residual_multiplier: Factor = 1.0
    attention_multiplier: Factor | None = None
    query_pre_attn_scalar: Factor | None = None
    logits_scaling: Factor = 1.0
    attn_logit_softcapping: Factor | None = None
    final_logit_softcapping: Factor | None = None

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def attention_scale(self) -> float:
        return self.attention_multiplier or (self.query_pre_attn_scalar or self.head_size) ** -0.5

    @property
    def key_value_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def classes(self) -> int:
        return len(self.id2label or ()) or self.num_labels or 2


def same_names(*fields: str) -> dict[str, str]:
    return {field: field for field in fields}


COMMON_KEYS = {
    "_num_labels": "num_labels",
    **same_names(
        "vocab_size",
        "max_position_embeddings",
        "pad_token_id",
        "tie_word_embeddings",
        "pruned_heads",
        "id2label",
        "num_labels",
    ),
}


def read_config(
    document: Mapping[str, Any], keys: Mapping[str, str], defaults: Config, file: str
) -> Config:
    """`keys` gives the field that each key sets. Of two keys for one field, the later wins."""
    types = {field.name: field.type for field in msgspec.structs.fields(Config)}
    values = {}
    for key, field in keys.items():
        if key not in document:
            continue
        try:
            values[field] = msgspec.convert(document[key], types[field])
        except msgspec.ValidationError as error:
            raise Declined(
                f"{file} has {key}: {document[key]!r:.60}, which cannot be used ({error})",
                f"correct {key} in {file}",
            ) from None
    config = msgspec.structs.replace(defaults, **values)
    if config.head_dim is None and config.hidden_size % config.num_attention_heads:
        raise ZooError(
            f"{file} has a width of {config.hidden_size}, "
            f"which its {config.num_attention_heads} attention heads do not divide",
            f"use the {file} that was saved with the weights",
        )
    return config
