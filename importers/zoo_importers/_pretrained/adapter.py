"""A PEFT LoRA adapter: its settings, the base that it names, and what it changes in the config."""

import math
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from zoo.plugin import Decline, NeededBase, Snapshot, ZooError
from zoo_importers._pretrained.documents import Declined, read_json
from zoo_importers._pretrained.saved_as import saved_class
from zoo_importers._pretrained.weights.collection import read_tensors
from zoo_importers._pretrained.weights.lora import Lora, lora_of

CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
MERGE_HINT = (
    "merge it with peft and import the result: "
    "`PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(folder)`"
)

# They choose the layers or the first values, which the saved weights show, or serve only training.
_WITHOUT_EFFECT = frozenset(
    """
    r rank_pattern target_modules exclude_modules layers_to_transform layers_pattern bias use_dora
    fan_in_fan_out lora_dropout inference_mode peft_version megatron_core qalora_group_size
    runtime_config eva_config merge_weights
    """.split()  # noqa: SIM905
)
# The other ways to start take something out of the base's weights, which the adapter then lacks.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
# peft's task, the Hub's, and how the names of the classes that already have its head end.
_TASKS = {
    "CAUSAL_LM": ("text-generation", ("ForCausalLM", "ForConditionalGeneration")),
    "SEQ_2_SEQ_LM": ("text2text-generation", ("ForConditionalGeneration",)),
    "SEQ_CLS": ("text-classification", ("ForSequenceClassification",)),
    "TOKEN_CLS": ("token-classification", ("ForTokenClassification",)),
    "QUESTION_ANS": ("question-answering", ("ForQuestionAnswering",)),
    "FEATURE_EXTRACTION": ("feature-extraction", ()),
}
_CLASSES = re.compile(r"(classifier|score|(classifier|classification_head)\.out_proj)\.weight")
_WORDS = re.compile(r"(.+\.)?(embed_tokens|embed_in|wte|word_embeddings|shared|lm_head)\.weight")


class _Settings(Struct, frozen=True):
    peft_type: str = "LORA"
    base_model_name_or_path: str | None = None
    revision: str | None = None
    task_type: str | None = None
    auto_mapping: dict[str, Any] | None = None
    init_lora_weights: bool | str | None = True
    lora_alpha: float = 8
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool = False
    modules_to_save: list[str] | None = None

    def scale(self, module: str, rank: int) -> float:
        """The first pattern that matches the end of a module's name gives its alpha."""
        patterns = (self.alpha_pattern or {}).items()
        matching = (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
        return next(matching, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)


@dataclass(frozen=True, kw_only=True)
class Adapter:
    config: str
    weights: str
    settings: _Settings
    lora: Lora

    @property
    def files(self) -> tuple[str, str]:
        return self.config, self.weights

    def adapted(self, document: Mapping[str, Any]) -> dict[str, Any]:
        """The base's config.json, with the class and the sizes that the adapter was trained in."""
        adapted = dict(document)
        if name := (self.settings.auto_mapping or {}).get("base_model_class"):
            adapted["architectures"] = [name]
        for name, tensor in self.lora.replacements.items():
            rows = tensor.shape[0] if len(tensor.shape) == 2 else 0
            if rows and _WORDS.fullmatch(name) and "vocab_size" in document:
                adapted["vocab_size"] = rows
            if rows and _CLASSES.fullmatch(name) and len(document.get("id2label") or ()) != rows:
                for key in ("label2id", "num_labels", "_num_labels", "problem_type"):
                    adapted.pop(key, None)
                adapted["id2label"] = {str(row): f"LABEL_{row}" for row in range(rows)}
        return adapted

    def task(self, document: Mapping[str, Any], *, has_modules: bool) -> str | None:
        """None where the base's own files lead to the task, and may say more of it."""
        task, endings = _TASKS.get(self.settings.task_type or "", (None, ()))
        is_sentences = task == "feature-extraction" and has_modules
        return None if is_sentences or (saved_class(document) or "").endswith(endings) else task


class LacksBase(Declined):
    """The host can lay the base's files beside the adapter's, and ask again."""

    def __init__(self, base: NeededBase) -> None:
        super().__init__(f"this is a LoRA adapter for {base.source}, not a whole model", MERGE_HINT)
        self.base = base

    def as_decline(self) -> Decline:
        return Decline(reason=self.message, hint=self.hint, recognised=True, base=self.base)


def lacks_base(snapshot: Snapshot, folder: str) -> Declined:
    config, _, settings = _read_settings(snapshot, folder)
    if not (source := settings.base_model_name_or_path):
        return Declined(
            f"{config} does not say which model it adapts",
            f"set base_model_name_or_path in {config}",
        )
    return LacksBase(NeededBase(source=source, revision=settings.revision, named_by=config))


def read_adapter(snapshot: Snapshot, folder: str) -> Adapter:
    config, weights, settings = _read_settings(snapshot, folder)
    try:
        lora = lora_of(read_tensors(snapshot, weights), weights, settings.scale)
    except re.error as error:
        raise ZooError(f"{config} has a faulty alpha_pattern: {error}", "correct it") from None
    return Adapter(config=config, weights=weights, settings=settings, lora=lora)


def _read_settings(snapshot: Snapshot, folder: str) -> tuple[str, str, _Settings]:
    """The names of the two files, and the settings. Any that is not followed is declined."""
    config = posixpath.join(folder, CONFIG)
    names = (posixpath.join(folder, name) for name in WEIGHTS)
    weights = next((name for name in names if name in snapshot.files), None)
    if weights is None or config not in snapshot.files:
        raise Declined(
            f"an adapter needs both {CONFIG} and {WEIGHTS[0]}",
            "save it again with `save_pretrained`",
        )
    document = read_json(snapshot, config, dict[str, Any])
    settings = read_json(snapshot, config, _Settings)
    known = _WITHOUT_EFFECT | {field.name for field in msgspec.structs.fields(settings)}
    faults = ["peft_type"] * (settings.peft_type != "LORA")
    faults += ["init_lora_weights"] * (settings.init_lora_weights not in _PLAIN_STARTS)
    faults += ["task_type"] * (settings.task_type not in (None, *_TASKS))
    faults += [key for key, value in document.items() if value and key not in known]
    if faults:
        raise Declined(
            f"{config} has {faults[0]}: {document[faults[0]]!s:.60}, which is not supported",
            MERGE_HINT,
        )
    return config, weights, settings
