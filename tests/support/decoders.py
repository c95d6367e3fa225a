"""Small seeded decoders, and steps through their graphs."""

import numpy as np

from support.checkpoints import seeded_model

DECODER_TYPES = ("gpt2", "llama", "qwen2", "mistral")
DECODER_TYPES += ("qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "granite", "olmo2", "smollm3")


def save_decoder(folder, model_type="llama", **config):
    """Write config.json and model.safetensors, and give the transformers model."""
    grouped = {} if model_type == "gpt2" else {"num_key_value_heads": 2}
    tokens = {"bos_token_id": 1, "eos_token_id": 2}
    if model_type in ("phi3", "smollm3"):  # Theirs lie outside a small vocabulary.
        tokens["pad_token_id"] = 0
    if model_type.startswith(("qwen3", "gemma")):
        grouped["head_dim"] = 16
    model = seeded_model(model_type, "text-generation", **{**grouped, **tokens, **config})
    model.set_attn_implementation("eager")
    model.save_pretrained(folder)
    return model


def empty_past(conversion, rows):
    return {
        value.name: np.zeros((rows, value.shape[1], 0, value.shape[3]), np.float32)
        for value in conversion.graphs["model"].model.graph.inputs[2:]
    }


def as_past(outputs):
    return {
        name.replace("present", "past_key_values"): value
        for name, value in outputs.items()
        if name != "logits"
    }
