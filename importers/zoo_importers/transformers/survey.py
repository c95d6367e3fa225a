"""All that can be known about a model from its small files, without torch."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from zoo.plugin import ImportRequest, Snapshot, Unavailable, ZooError
from zoo_importers._pretrained.adapter import Adapter
from zoo_importers._pretrained.documents import Declined, read_json
from zoo_importers._pretrained.layout import Layout, find_layout, tensor_files
from zoo_importers._pretrained.sentence_modules import (
    ModuleList,
    SentenceModules,
    cross_encoder_files,
    list_modules,
    modules_for_task,
)
from zoo_importers._transformers.sizes import check_counts
from zoo_importers.transformers.classes import choose_class, head_of, is_built_in

_VOCABULARIES = (
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spiece.model",
    "spm.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
_ADDED_TOKENS = ("special_tokens_map.json", "added_tokens.json")


@dataclass(frozen=True, kw_only=True)
class Survey:
    config: str
    document: Mapping[str, Any]
    """config.json as it is written, but for what an adapter changes."""
    class_name: str
    own_code: bool
    task: str | None
    tokenizer: Mapping[str, Any]
    processor: Mapping[str, Any]
    """The settings for pictures or sound."""
    lacks_tokenizer_json: bool
    sentence: SentenceModules | None
    listing: ModuleList | None
    """The modules.json that the model's answers follow."""
    tensor_files: tuple[str, ...]
    adapter: Adapter | None
    files: tuple[str, ...]
    notes: tuple[str, ...]


def survey(request: ImportRequest) -> Survey:
    """Raises `Declined` where the files are no transformers model, and `ZooError` for the rest."""
    snapshot = request.snapshot
    chosen = request.file or snapshot.file
    listing = list_modules(snapshot, folder := posixpath.dirname(chosen or ""))
    if listing and chosen is None and "0_Transformer/config.json" in snapshot.files:
        folder = listing.encoder_folder(snapshot)
    layout = find_layout(snapshot, folder, chosen)
    document = read_json(snapshot, layout.config, dict[str, Any])
    check_counts(document, layout.config)
    own_code = _needs_own_code(request, layout, document)
    if quantization := document.get("quantization_config"):
        method = quantization.get("quant_method") if isinstance(quantization, dict) else None
        raise ZooError(
            f"the weights are quantised ({method or 'quantization_config'})",
            "import the model that they were made from",
        )

    shards = tensor_files(snapshot, layout.weights)
    files, notes = [layout.config, layout.weights, *shards], list[str]()

    def beside(*names: str) -> list[str]:
        found = [name for name in map(layout.beside, names) if name in snapshot.files]
        files.extend(found)
        return found

    def settings(name: str) -> dict[str, Any]:
        return read_json(snapshot, found[0], dict[str, Any]) if (found := beside(name)) else {}

    adapter, asked = layout.adapter, request.task
    if adapter:
        files += adapter.files
        document = adapter.adapted(document)
        asked = asked or adapter.task(document, has_modules=listing is not None)
    sentence = _sentence_modules(snapshot, listing, asked, files, notes)
    task = asked or ("sentence-similarity" if sentence else None)
    choice = choose_class(document, task, own_code=own_code)
    task = choice.task
    classifies = head_of(task) == "text-classification"
    crossing = cross_encoder_files(snapshot, folder) if classifies else []
    files += crossing
    if crossing and request.task is None and len(document.get("id2label") or ()) == 1:
        task = "text-ranking"
    if own_code:
        files += _own_modules(snapshot, layout, document, choice.class_name)
    if not adapter and beside("adapter_config.json"):
        notes.append(f"the adapter beside {layout.weights} is not applied")
    lacks_json = not beside("tokenizer.json") and bool(beside(*_VOCABULARIES))
    beside(*_ADDED_TOKENS)
    joint = settings("processor_config.json")
    part = joint.get("image_processor") or joint.get("feature_extractor")
    return Survey(
        config=layout.config,
        document=document,
        class_name=choice.class_name,
        own_code=own_code,
        task=task,
        tokenizer=settings("tokenizer_config.json"),
        processor=part if isinstance(part, dict) else settings("preprocessor_config.json"),
        lacks_tokenizer_json=lacks_json,
        sentence=sentence,
        listing=listing if sentence or crossing else None,
        tensor_files=shards,
        adapter=adapter,
        files=tuple(dict.fromkeys(files)),
        notes=tuple(notes),
    )


def _needs_own_code(request: ImportRequest, layout: Layout, document: Mapping[str, Any]) -> bool:
    model_type, auto_map = document.get("model_type"), document.get("auto_map")
    has_code = isinstance(auto_map, dict) and any(key.startswith("AutoModel") for key in auto_map)
    if not (model_type and isinstance(model_type, str)) and not has_code:
        raise Declined(f"{layout.config} has no model_type", "save the model with transformers")
    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        raise Unavailable(
            f"importing this {model_type or 'transformers'} model needs {' and '.join(missing)}",
            "pip install torch transformers (zoo's `torch` extra); running it later needs neither",
        )
    if has_code and request.trusted_explicitly:
        return True
    if is_built_in(str(model_type)):
        return False
    if has_code:
        raise ZooError(
            f"the model_type {model_type} is defined by the repository's own Python code",
            "read that code, and add --trust to let it run",
        )
    raise ZooError(
        f"unsupported architecture: transformers has no model_type {model_type}",
        "if the model is new, `pip install -U transformers`; or export it to ONNX and import that",
    )


def _own_modules(
    snapshot: Snapshot, layout: Layout, document: Mapping[str, Any], class_name: str
) -> list[str]:
    for name in (class_name, str(document["auto_map"].get("AutoConfig", ""))):
        repository, elsewhere, reference = name.rpartition("--")
        module = reference.rpartition(".")[0] + ".py"
        if elsewhere and layout.beside(module) not in snapshot.files:
            raise ZooError(
                f"the model's code is in another repository, {repository}",
                f"download the model, copy the .py files of {repository} beside its config.json, "
                "and import that folder",
            )
        if name:
            snapshot.referenced(module, by=layout.config)
    folder = posixpath.dirname(layout.config)
    return sorted(n for n in snapshot.files if n.endswith(".py") and posixpath.dirname(n) == folder)


def _sentence_modules(
    snapshot: Snapshot,
    listing: ModuleList | None,
    asked: str | None,
    files: list[str],
    notes: list[str],
) -> SentenceModules | None:
    if asked is not None and head_of(asked) != "feature-extraction":
        return None
    if listing is not None and len(listing.modules) > 1:
        files.append(listing.file)
    try:
        return modules_for_task(snapshot, listing, asked, files, notes)
    except Declined as declined:
        raise ZooError(declined.message, declined.hint) from None
