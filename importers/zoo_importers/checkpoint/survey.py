"""All that can be known about a checkpoint without its weights."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from zoo.plugin import ImportRequest, Snapshot
from zoo_importers._layers.activations import ACTIVATIONS
from zoo_importers._pretrained.adapter import Adapter
from zoo_importers._pretrained.documents import Declined, read_json
from zoo_importers._pretrained.layout import Layout, find_layout, tensor_files
from zoo_importers._pretrained.saved_as import saved_class
from zoo_importers._pretrained.sentence_modules import (
    ModuleList,
    SentenceModules,
    cross_encoder_files,
    list_modules,
    modules_for_task,
)
from zoo_importers.checkpoint import tasks
from zoo_importers.checkpoint.architectures import ARCHITECTURES, DECODERS
from zoo_importers.checkpoint.architectures.architecture import Architecture
from zoo_importers.checkpoint.config import COMMON_KEYS, Config, read_config
from zoo_importers.checkpoint.decoding.survey import (
    DecoderSurvey,
    check_generates,
    decoder_config,
    generating_type,
)
from zoo_importers.checkpoint.keys import check_keys, unsupported

_SEGMENTING_TOKENIZERS = ("Bert", "Electra", "MobileBert", "ConvBert", "Deberta", "DebertaV2")
_POSITION_TYPES = (None, "absolute", "relative_key", "relative_key_query")


@dataclass(frozen=True, kw_only=True)
class Survey:
    model_type: str
    architecture: Architecture
    document: Mapping[str, Any]
    """config.json as it is written, but for what an adapter changes."""
    config: Config
    task: str
    inputs: tuple[str, ...]
    sentence: SentenceModules | None
    listing: ModuleList | None
    """The modules.json that the model's answers follow."""
    tensor_files: tuple[str, ...]
    adapter: Adapter | None
    files: tuple[str, ...]
    notes: tuple[str, ...]


def survey(request: ImportRequest) -> Survey | DecoderSurvey:
    """Read the small files. Raises `Declined` where the checkpoint is not for this importer."""
    snapshot = request.snapshot
    chosen = request.file or snapshot.file
    folder = posixpath.dirname(chosen or "")
    if chosen is None and "0_Transformer/config.json" in snapshot.files:
        listing = list_modules(snapshot, folder)
        layout = find_layout(snapshot, listing.encoder_folder(snapshot) if listing else "", None)
    else:
        layout = find_layout(snapshot, folder, chosen)
        listing = list_modules(snapshot, folder)

    notes: list[str] = []
    document = read_json(snapshot, layout.config, dict[str, Any])
    model_type = _model_type(document, layout.config, notes)
    adapter, wanted = layout.adapter, request.task
    adapter_files = adapter.files if adapter else ()
    if adapter:
        document = adapter.adapted(document)
        wanted = wanted or adapter.task(document, has_modules=listing is not None)
    elif layout.beside("adapter_config.json") in snapshot.files:
        notes.append(f"the adapter beside {layout.weights} is not applied")
    if model_type in DECODERS:
        embeds = listing is not None and len(listing.modules) > 1
        check_generates(document, wanted, embeds_sentences=embeds)
        config = decoder_config(
            DECODERS[model_type], document, layout.config, may_run_code=request.trusted_explicitly
        )
        shards = tensor_files(snapshot, layout.weights)
        listed = [*adapter_files, *([listing.file] if listing else [])]
        return DecoderSurvey(
            model_type=model_type,
            decoder=DECODERS[model_type],
            document=document,
            config=config,
            tensor_files=shards,
            adapter=adapter,
            files=tuple(dict.fromkeys([layout.config, layout.weights, *shards, *listed])),
            notes=tuple(notes),
        )

    architecture = ARCHITECTURES[model_type]
    keys = {**COMMON_KEYS, **architecture.keys}
    check_keys(document, keys, layout.config)
    config = read_config(document, keys, architecture.defaults, layout.config)

    asked = tasks.asked_task(wanted)
    module_files = [listing.file] if listing else []
    embeds = asked is None or asked in tasks.EMBEDDING_TASKS
    sentence = modules_for_task(snapshot, listing, asked, module_files, notes) if embeds else None
    inferred = "sentence-similarity" if sentence else None
    crossing = [] if sentence else cross_encoder_files(snapshot, folder)
    task = (
        asked
        or inferred
        or tasks.inferred_task(document, config.classes, cross_encoder=bool(crossing))
    )
    tasks.check_head(document, task)
    _check_values(document, keys, config, task, layout.config)

    shards = tensor_files(snapshot, layout.weights)
    tokenizer_config = layout.beside("tokenizer_config.json")
    files = [layout.config, layout.weights, *shards, *adapter_files, *module_files, *crossing]
    files += [tokenizer_config] if tokenizer_config in snapshot.files else []
    return Survey(
        model_type=model_type,
        architecture=architecture,
        document=document,
        config=config,
        task=task,
        inputs=_inputs(snapshot, layout, document, model_type),
        sentence=sentence,
        listing=listing if sentence or (crossing and task not in tasks.EMBEDDING_TASKS) else None,
        tensor_files=shards,
        adapter=adapter,
        files=tuple(dict.fromkeys(files)),
        notes=tuple(notes),
    )


def _model_type(document: Mapping[str, Any], file: str, notes: list[str]) -> str:
    model_type = document.get("model_type")
    name = saved_class(document)
    if not model_type:
        model_type = _type_of_old_config(document, name)
        notes.append(f"{file} has no model_type, and is read as {model_type}")
    supported = [*ARCHITECTURES, *DECODERS]
    if isinstance(model_type, str) and model_type in supported:
        return model_type
    found = f"model_type {model_type}" if model_type else "no model_type"
    raise Declined(
        f"unsupported architecture: {file} has {found}" + (f" ({name})" if name else ""),
        f"export it to ONNX and import that file. Supported are {', '.join(supported)}",
    )


def _type_of_old_config(document: Mapping[str, Any], name: str | None) -> str | None:
    if name is not None:
        return generating_type(name) or tasks.CLASS_PREFIXES.get(
            re.split("Model|For|With", name)[0]
        )
    # Google's own bert_config.json, which many small BERTs kept. RoBERTa has one segment type.
    is_bert = document.get("type_vocab_size") == 2 and "embedding_size" not in document
    return "bert" if is_bert else None


def _check_values(
    document: Mapping[str, Any], keys: Mapping[str, str], config: Config, task: str, file: str
) -> None:
    supported = {
        "hidden_act": config.hidden_act in ACTIVATIONS,
        "summary_activation": (config.summary_activation or "linear") in ACTIVATIONS,
        "position_embedding_type": config.position_embedding_type in _POSITION_TYPES,
        "asm": not (config.asm and task == "fill-mask"),
    }
    for key, field in keys.items():
        if key in document and not supported.get(field, True):
            raise unsupported(file, key, document[key])


def _inputs(
    snapshot: Snapshot, layout: Layout, document: Mapping[str, Any], model_type: str
) -> tuple[str, ...]:
    """The inputs that the model's tokenizer produces in transformers, and the model takes."""
    file = layout.beside("tokenizer_config.json")
    tokenizer = read_json(snapshot, file, dict[str, Any]) if file in snapshot.files else {}
    name = tokenizer.get("tokenizer_class") or document.get("tokenizer_class")
    if isinstance(names := tokenizer.get("model_input_names"), list):
        segments = "token_type_ids" in names
    elif name:
        segments = str(name).partition("Tokenizer")[0] in _SEGMENTING_TOKENIZERS
    else:
        segments = model_type == "bert"
    if segments and model_type != "distilbert":
        return ("input_ids", "attention_mask", "token_type_ids")
    return ("input_ids", "attention_mask")
