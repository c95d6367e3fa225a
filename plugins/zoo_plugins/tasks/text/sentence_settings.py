"""How sentence-transformers prepares a model's text and scores its outputs, from its two files."""

import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from zoo.plugin import Model, ZooError
from zoo_plugins.tasks.stored_model import INPUTS_HINT, main_graph, read_json

SENTENCE_ENCODER_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
"""sentence-transformers reads the first that has any settings."""

Role = Literal["query", "document"]
T = TypeVar("T")

_MODEL_FILE = "config_sentence_transformers.json"
_SENTENCE_TASKS = ("feature-extraction", "sentence-similarity")
_OLD_SECTIONS = {
    "model_args": "model_kwargs",
    "tokenizer_args": "processor_kwargs",
    "config_args": "config_kwargs",
}
_ROUTES = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", "scores"),
}
"""By `transformer_task`: the output that is taken, and the name that it is passed on under."""
_ON_LOADING = ("trust_remote_code", "cache_dir", "revision", "token", "local_files_only")
_KNOWN_IN_SECTION = {
    "model_kwargs": ("dtype", "torch_dtype", "attn_implementation", "add_pooling_layer"),
    "processor_kwargs": ("model_max_length", "truncation_side", "padding_side", "use_fast"),
    "config_kwargs": ("use_cache",),
}


class TextOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """The part of `processing_kwargs` that the tokenizer is called with."""

    max_length: int | None = None
    truncation: bool | Literal["longest_first", "only_first", "only_second", "do_not_truncate"] = (
        True
    )
    add_special_tokens: bool = True
    padding: bool | str = True
    pad_to_multiple_of: int | None = None
    return_tensors: str | None = None

    @property
    def always_pads(self) -> bool:
        return self.padding == "max_length" or bool(self.pad_to_multiple_of)


class _Encoder(Struct, frozen=True, forbid_unknown_fields=True):
    """The arguments of the `Transformer` module. It refuses any other, too."""

    max_seq_length: int | None = None
    query_length: int | None = None
    document_length: int | None = None
    do_lower_case: bool | None = False
    transformer_task: str = "feature-extraction"
    modality_config: dict[str, dict[str, Any]] | None = None
    module_output_name: str | None = None
    processing_kwargs: dict[str, dict[str, Any] | None] | None = None
    model_kwargs: dict[str, Any] = {}
    processor_kwargs: dict[str, Any] = {}
    config_kwargs: dict[str, Any] = {}
    query_expansion: Any = None
    tokenizer_name_or_path: str | None = None
    unpad_inputs: bool | None = None
    backend: str | None = None


class _Whole(Struct, frozen=True):
    """What sentence-transformers reads of the model's own file. It passes over the rest."""

    model_type: str = "SentenceTransformer"
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    similarity_fn_name: str | None = None
    truncate_dim: int | None = None
    activation_fn: str | None = None


class SentenceSettings(Struct, frozen=True, kw_only=True):
    """The defaults change nothing, and so serve any other model."""

    prompts: dict[Role | None, str] = {}
    """The one for no role is the default prompt."""
    lengths: dict[Role | None, int | None] = {}
    text: TextOptions = TextOptions()
    lower_case: bool = False
    truncation_side: str | None = None
    similarity: str | None = None
    truncate_dim: int | None = None
    activation: str | None = None


def read_sentence_settings(folder: Path, task: str | None) -> SentenceSettings:
    """Refuses a setting that would change the answers, and that zoo does not follow."""
    document = read_json(folder / _MODEL_FILE)
    kind = document.get("model_type", "SentenceTransformer")
    if task in _SENTENCE_TASKS:
        applies = kind == "SentenceTransformer"
        if not applies and task == "sentence-similarity":
            raise unsupported(_MODEL_FILE, f"model_type: {kind}")
    else:
        applies = task == "text-ranking" or kind == "CrossEncoder"
    if not applies:
        return SentenceSettings()
    whole = _converted(document, _Whole, _MODEL_FILE)
    file, encoder = _read_encoder(folder)
    options = encoder.processing_kwargs or {}
    text = _converted(
        (options.get("text") or {}) | (options.get("common") or {}), TextOptions, file
    )
    tokenizer = read_json(folder / "tokenizer_config.json") | encoder.processor_kwargs
    if text.always_pads and tokenizer.get("padding_side") == "left":
        raise unsupported(file, "padding on the left")
    longest = encoder.processor_kwargs.get("model_max_length") or encoder.max_seq_length
    own: dict[Role | None, int | None] = {
        None: None,
        "query": encoder.query_length,
        "document": encoder.document_length,
    }
    return SentenceSettings(
        prompts=_prompts(whole),
        lengths={role: text.max_length or length or longest for role, length in own.items()},
        text=text,
        lower_case=bool(encoder.do_lower_case),
        truncation_side=encoder.processor_kwargs.get("truncation_side"),
        similarity=whole.similarity_fn_name,
        truncate_dim=whole.truncate_dim,
        activation=whole.activation_fn,
    )


def check_is_whole(model: Model, settings: SentenceSettings) -> None:
    """For an outdated build: the first release stored no modules, and knew no `CrossEncoder`."""
    folder = model.assets
    is_saved = any((folder / name).is_file() for name in (_MODEL_FILE, *SENTENCE_ENCODER_FILES))
    if not is_saved or (folder / "modules.json").is_file():
        return
    pools = any(info.name == "sentence_embedding" for info in main_graph(model).outputs)
    is_cross_encoder = read_json(folder / _MODEL_FILE).get("model_type") == "CrossEncoder"
    if is_cross_encoder and model.task == "text-classification":
        loss = "took this cross-encoder for a plain classifier"
    elif model.task in _SENTENCE_TASKS and any(settings.prompts.values()):
        loss = "did not keep whether its prompts are pooled"
    elif model.task == "sentence-similarity" and not pools:
        loss = "did not keep its pooling"
    else:
        return
    raise ZooError(
        f"an earlier zoo imported {model.name}, and {loss}",
        f"run `zoo import {shlex.quote(model.name)}`",
    )


def unsupported(file: str, what: str) -> ZooError:
    return ZooError(
        f"the model's {file} has {what}, which zoo cannot follow",
        f"prepare the text with sentence-transformers, and {INPUTS_HINT}",
    )


def _prompts(whole: _Whole) -> dict[Role | None, str]:
    """A query or a document without a prompt of its own has none, not the default."""
    prompts = {"query": None, "document": None} | (whole.prompts or {})
    default = whole.default_prompt_name
    if default is not None and default not in prompts:
        raise unsupported(_MODEL_FILE, f"no prompt for its default_prompt_name {default}")
    names: dict[Role | None, str | None] = {None: default, "query": "query", "document": "document"}
    return {role: prompts[name] or "" for role, name in names.items() if name is not None}


def _read_encoder(folder: Path) -> tuple[str, _Encoder]:
    documents = ((name, read_json(folder / name)) for name in SENTENCE_ENCODER_FILES)
    file, document = next((found for found in documents if found[1]), ("", {}))
    document = {_OLD_SECTIONS.get(key, key): value for key, value in document.items()}
    encoder = _converted(document, _Encoder, file)
    for section, known in _KNOWN_IN_SECTION.items():
        _check_keys(getattr(encoder, section), (*known, *_ON_LOADING), file, section)
    for key in ("query_expansion", "tokenizer_name_or_path"):
        if getattr(encoder, key) is not None:
            raise unsupported(file, key)
    if encoder.transformer_task not in _ROUTES:
        raise unsupported(file, f"transformer_task: {encoder.transformer_task}")
    if (modalities := encoder.modality_config) is not None:
        if "message" in modalities:
            raise unsupported(file, "a modality_config that puts text through a chat template")
        text = modalities.get("text", {})
        route = (text.get("method_output_name"), encoder.module_output_name)
        if text.get("method") != "forward" or route != _ROUTES[encoder.transformer_task]:
            raise unsupported(file, f"a modality_config that takes {route[0]} as {route[1]}")
    return file, encoder


def _check_keys(given: Mapping[str, Any], known: Collection[str], file: str, section: str) -> None:
    if unknown := [key for key in given if key not in known]:
        raise unsupported(file, f"{', '.join(unknown)} in {section}")


def _converted(document: Mapping[str, Any], kind: type[T], file: str) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise unsupported(file, f"a setting ({error})") from None
