"""How each graph calls the model: named tensors in, named tensors out.

The export and the reference make the same calls. They differ in the patches around them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from transformers import modeling_outputs

from zoo_importers._transformers.cache import PAST, cache_from, cache_keyword, present_of
from zoo_importers.transformers.classes import head_of
from zoo_importers.transformers.own_states import OWN_STEPS
from zoo_importers.transformers.states import present_with_states, scans_going_on, stateful_cache
from zoo_importers.transformers.subject import Subject, setting, takes

Tensors = dict[str, Any]
Call = Callable[[Subject, Tensors], Tensors]

_GENERATING = ("text2text-generation", "automatic-speech-recognition", "image-to-text")
_ANSWERS = (
    *("logits", "pred_boxes", "pred_masks", "start_logits", "end_logits", "predicted_depth"),
    *("class_queries_logits", "masks_queries_logits"),
)
_EMBEDDINGS = ("last_hidden_state", "pooler_output")


def has_two_graphs(subject: Subject) -> bool:
    config = subject.model.config
    return bool(config.is_encoder_decoder and head_of(subject.survey.task) in _GENERATING)


def entry_module(subject: Subject) -> Any:
    """What takes the processor's inputs. An encoder-decoder's embeddings are its encoder's."""
    model = subject.model
    embeds = head_of(subject.survey.task) == "feature-extraction"
    if has_two_graphs(subject) or (embeds and takes(model, "decoder_input_ids")):
        return model.get_encoder()
    return model


def call_model(subject: Subject, inputs: Tensors) -> Tensors:
    if has_past(inputs):
        return step_decoder(subject, inputs)
    module = entry_module(subject)
    if reads_end_token(subject):
        inputs = inputs | {"input_ids": with_end_token(subject, inputs)}
    has_cache = takes(module, "use_cache") or takes(module, cache_keyword(module))
    inputs = inputs | _positions(subject, inputs)
    result = module(**inputs, **({"use_cache": False} if has_cache else {}))
    return _wanted(subject, result if isinstance(result, Mapping) else _named(subject, result))


def has_past(inputs: Mapping[str, Any]) -> bool:
    return any(name.startswith(PAST) for name in inputs)


def step_decoder(subject: Subject, inputs: Tensors) -> Tensors:
    """A decoder with its cache, which starts empty if `inputs` has no past."""
    model = subject.model
    tokens = {name: value for name, value in inputs.items() if not name.startswith(PAST)}
    tokens |= _positions(subject, tokens)
    if own_step := OWN_STEPS.get(model.config.model_type):
        return own_step(model, tokens, inputs)

    def logits(cache: Any) -> Tensors:
        return {"logits": model(**tokens, **{cache_keyword(model): cache}, use_cache=True).logits}

    if (cache := stateful_cache(model.config, inputs)) is None:
        return logits(cache := cache_from(inputs)) | present_of(cache)
    if all(cache.is_linear) and "attention_mask" in tokens:  # Mamba takes no mask of the past.
        tokens["attention_mask"] = tokens["attention_mask"][:, -tokens["input_ids"].shape[1] :]
    with scans_going_on(model, cache):
        return logits(cache) | present_with_states(cache)


def encode(subject: Subject, inputs: Tensors) -> Tensors:
    return {"last_hidden_state": entry_module(subject)(**inputs)[0]}


def encode_for_cache(subject: Subject, inputs: Tensors) -> Tensors:
    """The encoder, with the keys and values that every step of the decoder attends to."""
    hidden = encode(subject, inputs)["last_hidden_state"]
    return {"last_hidden_state": hidden, **attended(subject, hidden)}


def attended(subject: Subject, hidden: Any) -> Tensors:
    # Nothing else of this step reaches an output, so the graph is rid of it.
    token = torch.zeros_like(hidden[:, :1, 0], dtype=torch.int64)
    cache = _caches({})
    _decode(subject, {"input_ids": token, "encoder_hidden_states": hidden}, cache)
    return present_of(cache.cross_attention_cache, "encoder")


def call_decoder(subject: Subject, inputs: Tensors) -> Tensors:
    if has_past(inputs):
        return step_after_encoder(subject, inputs)
    return {"logits": _decode(subject, inputs, None)}


def step_after_encoder(subject: Subject, inputs: Tensors) -> Tensors:
    cache = _caches(inputs)
    logits = _decode(subject, inputs, cache)
    return {"logits": logits, **present_of(cache.self_attention_cache, "decoder")}


def reads_end_token(subject: Subject) -> bool:
    """Whether this is a classifier such as BART's, which reads the state of the last end token."""
    model = subject.model
    return bool(model.config.is_encoder_decoder and hasattr(model, "classification_head"))


def with_end_token(subject: Subject, inputs: Tensors) -> Any:
    """A row without an end token, which transformers refuses, gets one as its last token."""
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    end = subject.model.config.eos_token_id
    is_last = (mask.cumsum(1) == mask.sum(1, keepdim=True)) & (mask != 0)
    lacks_one = (ids == end).long().sum(1, keepdim=True) == 0
    return ids.masked_fill(is_last & lacks_one, end)


def _positions(subject: Subject, inputs: Tensors) -> Tensors:
    """Those of `generate`, but for padding on the right, which keeps those of a plain call."""
    if not (subject.is_told_positions and "attention_mask" in inputs):
        return {}
    # tract takes a cast to int64 for a symbolic size, which it cannot sum.
    kept = (inputs["attention_mask"] != 0).int()
    counts = kept.cumsum(1, dtype=torch.int32)
    places = torch.ones_like(kept).cumsum(1, dtype=torch.int32) - 1
    positions = torch.where(kept.bool(), counts - 1, places * (counts > 0).int())
    return {"position_ids": positions[:, -inputs["input_ids"].shape[1] :].long()}


def _caches(inputs: Tensors) -> Any:
    own, crossed = cache_from(inputs, "decoder"), cache_from(inputs, "encoder")
    return transformers.EncoderDecoderCache(own, crossed)


def _decode(subject: Subject, inputs: Tensors, cache: Any) -> Any:
    model = subject.model
    has_experts = setting(model.config, "num_experts")
    kind = modeling_outputs.MoEModelOutput if has_experts else modeling_outputs.BaseModelOutput
    arguments = {
        "decoder_input_ids": inputs["input_ids"],
        "encoder_outputs": kind(last_hidden_state=inputs["encoder_hidden_states"]),
        "use_cache": cache is not None,
    }
    if "encoder_attention_mask" in inputs:
        arguments["attention_mask"] = inputs["encoder_attention_mask"]
    if cache is not None:
        arguments[cache_keyword(model)] = cache
    return model(**arguments).logits


def _named(subject: Subject, result: Any) -> Tensors:
    """A repository's own code may give a bare tensor or a tuple."""
    embeds = head_of(subject.survey.task) == "feature-extraction"
    first = result if torch.is_tensor(result) else result[0]
    return {"last_hidden_state" if embeds else "logits": first}


def _wanted(subject: Subject, result: Mapping[str, Any]) -> Tensors:
    tensors = {name: value for name, value in result.items() if torch.is_tensor(value)}
    if any(name.startswith("pooler.") for name in subject.invented):
        tensors.pop("pooler_output", None)
    if answers := {name: tensors[name] for name in _ANSWERS if name in tensors}:
        return answers
    if (subject.survey.task or "").endswith("classification") and len(tensors) == 1:
        return {"logits": next(iter(tensors.values()))}  # PP-LCNet gives them another name.
    if subject.survey.task == "sentence-similarity":
        return {"last_hidden_state": tensors["last_hidden_state"]}
    return {
        name: value
        for name, value in tensors.items()
        if name in _EMBEDDINGS or name.endswith("_embeds") or "last_hidden_state" not in tensors
    }
