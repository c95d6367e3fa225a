"""Phi-3 and Phi-4: Llama with packed projections, and LongRoPE for long contexts."""

from dataclasses import replace

import msgspec

from zoo_importers.checkpoint.architectures import llama
from zoo_importers.checkpoint.architectures.decoder import Document
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.keys import unsupported
from zoo_importers.checkpoint.rope import read_rope


def _complete(config: Config, document: Document, file: str) -> Config:
    settings = {"original_max_position_embeddings": 4096, **document}
    for key in ("rope_scaling", "rope_parameters"):
        group = settings.get(key)
        # The first releases had other names for LongRoPE.
        if isinstance(group, dict) and group.get("rope_type", group.get("type")) in ("su", "yarn"):
            settings[key] = group | {"rope_type": "longrope"}
    rope = read_rope(settings, config.max_position_embeddings, file)
    if rope.rope_type not in ("default", "longrope"):
        raise unsupported(file, "rope_type", rope.rope_type)
    return llama.with_layers(config, [rope] * config.num_hidden_layers, file, as_phi=True)


PHI3 = replace(
    llama.LLAMA,
    saved_as="Phi3ForCausalLM",
    adopted_code="modeling_phi3",
    keys={**llama.KEYS, **same_names("sliding_window")},
    other_keys=(*llama.LLAMA.other_keys, "embd_pdrop", "resid_pdrop"),
    fixed_keys={
        **llama.LLAMA.fixed_keys,
        "lm_head_bias": False,
        "full_attn_mod": 1,
        "interpolate_factor": 1,
    },
    defaults=msgspec.structs.replace(
        llama.DEFAULTS,
        vocab_size=32064,
        hidden_size=3072,
        intermediate_size=8192,
        max_position_embeddings=4096,
        layer_norm_eps=1e-5,
        use_sliding_window=True,
        packed_projections=True,
    ),
    complete=_complete,
)
