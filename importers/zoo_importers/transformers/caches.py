"""The inputs of a decoder, with a cache where its own steps show that it has one."""

from collections.abc import Mapping

import torch

from zoo.plugin import DimRange
from zoo_importers._transformers.cache import PAST, PRESENT
from zoo_importers.transformers.calls import Call, Tensors
from zoo_importers.transformers.inputs import length_limit, token_ids
from zoo_importers.transformers.signature import (
    BATCH,
    ENCODER_SEQUENCE,
    MASK,
    PAST_SEQUENCE,
    SEQUENCE,
    Input,
    Signature,
    integers,
)
from zoo_importers.transformers.states import is_state
from zoo_importers.transformers.subject import Subject

_LIMIT_KEYS = ("max_target_positions", "max_decoder_position_embeddings")
_TOLERANCE = 1e-3


def after_encoder(subject: Subject, width: int, *, masked: bool) -> Signature:
    """The inputs of an encoder-decoder's decoder, without a cache."""
    config = subject.model.config
    parts = (getattr(config, key, None) for key in ("decoder", "text_config"))
    config = next((part for part in parts if hasattr(part, "model_type")), config)
    inputs = {
        "input_ids": token_ids(config, "tgt_vocab_size", "decoder_vocab_size"),
        "encoder_hidden_states": Input(("batch", "encoder_sequence", width)),
    }
    if masked:
        inputs["encoder_attention_mask"] = integers(("batch", "encoder_sequence"), MASK)
    limit = length_limit(subject.model.get_decoder(), config, *_LIMIT_KEYS)
    sizes = {"batch": BATCH, "sequence": SEQUENCE, "encoder_sequence": ENCODER_SEQUENCE}
    return Signature(inputs, sizes, {"sequence": DimRange(1, limit)})


def with_cache(subject: Subject, plain: Signature, whole: Call, step: Call) -> Signature | None:
    """`plain` with the cache that `step` fills, if going by steps gives the logits of `whole`."""
    inputs = plain.example(batch=1)
    length = plain.sizes["sequence"] - 1
    if "attention_mask" in inputs:
        inputs["attention_mask"][:, :2] = 0  # A batch of prompts is padded on the left.

    def between(start: int, end: int, past: Tensors) -> Tensors:
        new = {"input_ids": inputs["input_ids"][:, start:end]}
        if "attention_mask" in inputs:
            new["attention_mask"] = inputs["attention_mask"][:, :end]
        return step(subject, inputs | new | past)

    try:
        expected = whole(subject, inputs)["logits"][:, -1]
        past = as_past(between(0, length, {}))
        if any(map(is_state, past)):
            # A state has to start from zeros, and to go on through several tokens at once.
            past = {n: x * 0 if is_state(n) else x[:, :, :0] for n, x in past.items()}
            past = as_past(between(length - 2, length, as_past(between(0, length - 2, past))))
        logits = between(length, length + 1, past)["logits"][:, -1]
        fits = all(is_state(n) or (x.ndim == 4 and x.shape[2] == length) for n, x in past.items())
    except Exception:  # It has a cache of its own kind, or none.
        return None
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    if not (past and fits and torch.allclose(logits, expected, atol=_TOLERANCE * scale)):
        return None
    limit = plain.dims["sequence"].high
    dims = {"past_sequence": DimRange(0, limit and limit - 1), "total_sequence": DimRange(1, limit)}
    cached = cache_inputs(past, "past_sequence")
    if "attention_mask" in plain.inputs:
        cached["attention_mask"] = integers(("batch", "total_sequence"), MASK)
    half = (limit or PAST_SEQUENCE + SEQUENCE) // 2
    sizes = {"past_sequence": min(PAST_SEQUENCE, half - 1), "sequence": min(SEQUENCE, half + 1)}
    return plain | Signature(cached, sizes, dims)


def as_past(outputs: Tensors) -> Tensors:
    return {
        PAST + name.removeprefix(PRESENT): tensor
        for name, tensor in outputs.items()
        if name.startswith(PRESENT)
    }


def cache_inputs(past: Mapping[str, torch.Tensor], length: str) -> dict[str, Input]:
    return {
        name: Input(
            ("batch", *tensor.shape[1:])
            if is_state(name)
            else ("batch", tensor.shape[1], length, tensor.shape[3])
        )
        for name, tensor in past.items()
    }
