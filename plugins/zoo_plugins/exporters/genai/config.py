"""genai_config.json: the graph's names and sizes, and the model's way of choosing tokens."""

from pathlib import Path
from typing import Any

from zoo.plugin import GraphInfo, ZooError, kv_cache, note
from zoo_plugins.backends.ort.growing_cache import growing_pairs
from zoo_plugins.tasks.generation.decoder import Decoder
from zoo_plugins.tasks.generation.settings import Settings, decoder_config
from zoo_plugins.tasks.text.model import TextModel

OTHER_WAY = "export it as plain ONNX, without `--to`"
SEARCH = (
    "do_sample",
    "length_penalty",
    "min_length",
    "no_repeat_ngram_size",
    "num_beams",
    "repetition_penalty",
    "temperature",
    "top_k",
    "top_p",
)
"""The settings that genai has under transformers' names."""

_LACKING = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "encoder_no_repeat_ngram_size",
    "encoder_repetition_penalty",
    "exponential_decay_length_penalty",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "min_new_tokens",
    "sequence_bias",
    "stop_strings",
    "suppress_tokens",
)
_LACKING_IN_SAMPLING = ("epsilon_cutoff", "eta_cutoff", "min_p", "typical_p")
_INPUTS = ("input_ids", "attention_mask", "position_ids")
_PAST = "past_key_values.%d.{}"
_PRESENT = "present.%d.{}"
_PARTS = ("key", "value")
_WHERE_NOTHING_LIMITS = 32_768


def genai_config(model: TextModel, settings: Settings, padding: int) -> dict[str, Any]:
    """All but the name of the graph's file."""
    graph, config = model.graph, decoder_config(model.config)
    sizes = _cache_sizes(model)
    decoder = Decoder(model, graph, model.run_graph, {})
    length = decoder.limit() or _WHERE_NOTHING_LIMITS
    if decoder.switch and decoder.switch < length:
        length = decoder.switch
        note(f"the context is {length:,} tokens, since genai would miss LongRoPE's switch there")
    vocabulary = _vocabulary_size(model)
    names = {info.name for info in graph.inputs}
    heads = config.get("num_attention_heads", config.get("n_head", sizes["num_key_value_heads"]))
    search = _search(model.model.name, settings, vocabulary)
    longest = None if settings.max_new_tokens else settings.max_length
    grows_in_place = bool(growing_pairs(Path(graph.path)))
    return {
        "model": {
            # The types of particular models add steps of their own, which the graph has taken.
            "type": "decoder",
            "vocab_size": vocabulary,
            "context_length": length,
            "bos_token_id": model.tokenizer.special_id("bos_token") or 0,
            # It wants one. Where the model has none, this is one that is never written.
            "eos_token_id": list(settings.end_tokens) or [vocabulary],
            "pad_token_id": padding,
            "decoder": {
                "session_options": {"provider_options": []},
                **sizes,
                "num_attention_heads": heads,
                "hidden_size": config.get("hidden_size", heads * sizes["head_size"]),
                "inputs": {name: name for name in _INPUTS if name in names}
                | {f"past_{part}_names": _PAST.format(part) for part in _PARTS},
                "outputs": {"logits": "logits"}
                | {f"present_{part}_names": _PRESENT.format(part) for part in _PARTS},
            },
        },
        "search": search
        | {
            "max_length": min(length, longest or length),
            "past_present_share_buffer": grows_in_place and settings.num_beams == 1,
        },
    }


def _cache_sizes(model: TextModel) -> dict[str, int]:
    graph, name = model.graph, model.model.name
    carried = kv_cache.carried(graph)
    if kv_cache.states(graph):
        raise ZooError(f"{name} has recurrent states, which zoo cannot hand to genai", OTHER_WAY)
    if not carried:
        raise ZooError(f"{name} has no KV cache, which genai needs", OTHER_WAY)
    layers = len(carried) // len(_PARTS)
    cache = {_PAST.format(part) % layer for layer in range(layers) for part in _PARTS}
    for info in graph.inputs:
        if info.name not in cache and info.name not in _INPUTS:
            raise ZooError(f"genai cannot fill {name}'s input {info.name}", OTHER_WAY)
    shapes = {_heads_and_size(graph, each) for each in cache}
    if len(shapes) > 1 or not (shape := shapes.pop()):
        raise ZooError(
            f"genai needs keys and values of one shape in all layers, which {name}'s lack",
            OTHER_WAY,
        )
    return {"num_hidden_layers": layers, "num_key_value_heads": shape[0], "head_size": shape[1]}


def _heads_and_size(graph: GraphInfo, name: str) -> tuple[int, int] | None:
    match next(info.shape for info in graph.inputs if info.name == name):
        case (_, int(heads), str() | None, int(size)):
            return heads, size
    return None


def _vocabulary_size(model: TextModel) -> int:
    shape = next(info.shape for info in model.graph.outputs if info.name == "logits")
    size = shape[-1] if shape and isinstance(shape[-1], int) else model.vocabulary_size
    if size is None:
        raise ZooError(f"nothing says how many tokens {model.model.name} knows", OTHER_WAY)
    return size


def _search(name: str, settings: Settings, vocabulary: int) -> dict[str, Any]:
    usual = Settings()
    for key in (*_LACKING, *(_LACKING_IN_SAMPLING if settings.samples else ())):
        if getattr(settings, key) not in (getattr(usual, key), None):
            raise ZooError(
                f"{name}'s settings ask for {key}, which changes the text, and which genai lacks",
                "take it out of the model's generation_config.json, and import it again",
            )
    return {key: getattr(settings, key) for key in SEARCH} | {
        "do_sample": settings.samples,
        "top_k": min(settings.top_k or vocabulary, vocabulary),
        "early_stopping": settings.early_stopping is True,
    }
