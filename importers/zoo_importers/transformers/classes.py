"""Which class of transformers a checkpoint is loaded as, and for which task. It needs no torch."""

import ast
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zoo.plugin import ZooError
from zoo_importers._pretrained.saved_as import is_cross_encoder, saved_class

# A task's heads, as transformers names its auto classes. A class that several list gets the first.
_HEADS = {
    "text2text-generation": ("Seq2SeqLM",),
    "automatic-speech-recognition": ("SpeechSeq2Seq", "CTC"),
    "fill-mask": ("MaskedLM",),
    "text-generation": ("CausalLM",),
    "text-classification": ("SequenceClassification",),
    "token-classification": ("TokenClassification",),
    "question-answering": ("QuestionAnswering",),
    "image-classification": ("ImageClassification",),
    "object-detection": ("ObjectDetection",),
    "image-segmentation": ("SemanticSegmentation", "InstanceSegmentation", "UniversalSegmentation"),
    "depth-estimation": ("DepthEstimation",),
    "image-to-text": ("ImageTextToText",),
    "audio-classification": ("AudioClassification",),
    "feature-extraction": ("",),
}
_SAME_HEAD = {
    "translation": "text2text-generation",
    "summarization": "text2text-generation",
    "text-ranking": "text-classification",
    "zero-shot-classification": "text-classification",
    "sentence-similarity": "feature-extraction",
    "image-feature-extraction": "feature-extraction",
    "zero-shot-image-classification": "feature-extraction",
    "image-text-to-text": "image-to-text",
}
CHATS_ABOUT_PICTURES, _MATCHES = "image-text-to-text", "zero-shot-image-classification"
# Each family has a processor of its own, which `zoo run` has to follow.
_FAMILIES = {
    CHATS_ABOUT_PICTURES: ("idefics3", "llava", "smolvlm", "vipllava"),
    _MATCHES: ("align", "altclip", "chinese_clip", "clip", "metaclip_2", "siglip"),
}
_ALIASES = {"sentiment-analysis": "text-classification", "ner": "token-classification"}
_CLASSIFIERS = ("SequenceClassification", "TokenClassification", "MultipleChoice")
_LANGUAGE_MODELS = ("text2text-generation", "fill-mask", "text-generation")


@dataclass(frozen=True)
class Choice:
    class_name: str
    """A name in transformers, or `module.Class` in the repository's own code."""
    task: str | None


def head_of(task: str | None) -> str | None:
    """The task that stands for all those with the same head."""
    return _SAME_HEAD.get(task or "", task)


def is_dual_encoder(document: Mapping[str, Any], task: str | None) -> bool:
    embeds = task in (_MATCHES, "feature-extraction", "image-feature-extraction")
    return embeds and _is_known_for(_MATCHES, document)


def _is_known_for(task: str, document: Mapping[str, Any]) -> bool:
    # Pixtral was first published as a LLaVA, with its own processor.
    is_pixtral = "pixtral" in str(document.get("vision_config"))
    return document.get("model_type") in _FAMILIES[task] and not is_pixtral


def is_built_in(model_type: str) -> bool:
    return any(model_type in table for table in _tables().values())


def choose_class(document: Mapping[str, Any], asked: str | None, *, own_code: bool) -> Choice:
    saved = (saved_class(document) or "").removeprefix("TF").removeprefix("Flax")
    offered = _offered(document, own_code)
    if asked in _FAMILIES and not _is_known_for(asked, document):
        raise ZooError(
            f"zoo does not know the processor of the model type {document.get('model_type')}",
            f"it has {asked} for {', '.join(_FAMILIES[asked])}; without --task, it imports what "
            "it can of this model",
        )
    trained = next(
        (task for task, names in offered.items() if saved in map(_short, names)), None
    ) or _task_of_renamed(saved, offered)
    if trained == "fill-mask" and document.get("causal") and "text-generation" in offered:
        trained = "text-generation"
    if asked is None and trained is None:
        if own_code:
            raise ZooError(f"auto_map has no class for {saved or 'the model'}", _offer(offered))
        return Choice(saved, _embedding_task(document) if "For" not in saved else None)
    task = _ALIASES.get(asked, asked) if asked else _refined(str(trained), document)
    names = offered.get(head_of(task) or "")
    if not names:
        is_its_text = task == "text-generation" and trained == "image-to-text"
        if asked is None or head_of(task) == trained or (is_its_text and "text_config" in document):
            return Choice(offered[str(trained)][0], task)
        raise ZooError(
            f"transformers has no {task} model of the type {document.get('model_type')}",
            _offer(offered),
        )
    name = next((name for name in names if _short(name) == saved), names[0])
    # Their weights would fit each other.
    if saved.endswith(_CLASSIFIERS) and name.endswith(_CLASSIFIERS) and _short(name) != saved:
        raise ZooError(
            f"the head of this {saved} was not trained for {task}",
            "leave out --task, or import a checkpoint that is fine-tuned for it",
        )
    if head_of(task) == "feature-extraction" and saved.endswith("EncoderModel") and not own_code:
        name = saved
    return Choice(name, task)


def _offer(offered: Mapping[str, object]) -> str:
    return f"give --task one of {', '.join(offered)}" if offered else "leave out --task"


def _short(name: str) -> str:
    return name.rpartition(".")[2]


def _offered(document: Mapping[str, Any], own_code: bool) -> dict[str, list[str]]:
    """The classes that there are for this model, by task."""

    def classes(head: str) -> list[str]:
        if own_code:
            name = document["auto_map"].get(f"AutoModelFor{head}" if head else "AutoModel")
            return [name] if isinstance(name, str) else []
        return _tables()[head].get(document["model_type"], [])

    found = {task: [n for head in heads for n in classes(head)] for task, heads in _HEADS.items()}
    return {task: names for task, names in found.items() if names}


def _task_of_renamed(saved: str, offered: Mapping[str, object]) -> str | None:
    """For a class that no table lists: one for pre-training, or of an older release."""
    tasks: tuple[str, ...] = ()
    if not saved:
        tasks = ("feature-extraction", *offered)
    elif saved.endswith("ForPreTraining"):
        tasks = ("feature-extraction",) if saved.startswith("Electra") else ("fill-mask",)
        tasks += ("feature-extraction",)
    elif saved.endswith(("LMHeadModel", "ForCausalLM", "ForMaskedLM")):
        tasks = ("text-generation",) if saved.endswith("ForCausalLM") else _LANGUAGE_MODELS
    return next((task for task in tasks if task in offered), None)


def _refined(task: str, document: Mapping[str, Any]) -> str:
    """The task, among those that share a head, that the config points to."""
    if task == "feature-extraction":
        return _MATCHES if _is_known_for(_MATCHES, document) else _embedding_task(document)
    if task == "image-to-text" and _is_known_for(CHATS_ABOUT_PICTURES, document):
        return CHATS_ABOUT_PICTURES
    if task == "image-to-text" and "text_config" in document:
        return "text-generation"  # The pictures of a chat model are left out.
    if task != "text-classification":
        return task
    names = document.get("id2label")
    labels = [str(name).lower() for name in names.values()] if isinstance(names, dict) else []
    if len(labels) == 1 and is_cross_encoder(document):
        return "text-ranking"
    infers = any(label.startswith("entail") for label in labels)
    return "zero-shot-classification" if infers else task


def _embedding_task(document: Mapping[str, Any]) -> str:
    sees = "num_channels" in document and "vocab_size" not in document
    return "image-feature-extraction" if sees else "feature-extraction"


@functools.cache
def _tables() -> dict[str, dict[str, list[str]]]:
    """By head and model type, transformers' classes. Importing its tables would import torch."""
    spec = find_spec("transformers")
    folder = Path(str(spec and spec.origin)).parent
    source = ast.parse((folder / "models/auto/modeling_auto.py").read_bytes())
    written = {
        ast.unparse(node.targets[0]).replace("_", ""): node.value
        for node in source.body
        if isinstance(node, ast.Assign)
    }

    def table(head: str) -> dict[str, list[str]]:
        word = {"Seq2SeqLM": "SEQTOSEQCAUSALLM"}.get(head, head.upper())
        node = written[f"MODEL{'FOR' if head else ''}{word}MAPPINGNAMES"]
        entries = next(child for child in ast.walk(node) if isinstance(child, ast.List)).elts
        pairs = (ast.literal_eval(entry) for entry in entries if isinstance(entry, ast.Tuple))
        return {key: [names] if isinstance(names, str) else list(names) for key, names in pairs}

    return {head: table(head) for heads in (*_HEADS.values(), ("PreTraining",)) for head in heads}
