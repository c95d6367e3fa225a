"""The model that is being imported, as transformers loads it."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from zoo.plugin import Snapshot, ZooError
from zoo_importers._torch.routes import Route
from zoo_importers._transformers.adapters import merged, run_by_peft
from zoo_importers._transformers.loading import load_state, read_state
from zoo_importers._wording import some_of
from zoo_importers.transformers.survey import Survey
from zoo_importers.transformers.timm_backbone import without_timm

# They change what a call returns, or older releases saved values that transformers now refuses.
_DROPPED_KEYS = (
    "torchscript",
    "return_dict",
    "output_attentions",
    "output_hidden_states",
    "label2id",
    "problem_type",
)


@dataclass(frozen=True)
class Subject:
    model: Any
    survey: Survey
    invented: Sequence[str]
    """The weights that transformers made up, since the files lack them or have another shape."""
    is_told_positions: bool = False
    routes: Sequence[Route] = tuple(Route)
    """The ways to ONNX that are tried, in order."""

    @property
    def name(self) -> str:
        return type(self.model).__name__


def takes(module: Any, argument: str) -> bool:
    return argument in inspect.signature(module.forward).parameters


def setting(config: Any, *keys: str) -> int | None:
    """The first of these keys that holds a positive number."""
    values = (getattr(config, key, None) for key in keys)
    return next((value for value in values if type(value) is int and value > 0), None)


def load_subject(snapshot: Snapshot, survey: Survey, *, by_peft: bool = False) -> Subject:
    """An adapter is merged in, unless peft is to run it."""
    folder = snapshot.fetch(survey.config).parent
    # transformers' own reader, since it has a notation for infinities.
    document = transformers.PreTrainedConfig._dict_from_json_file(snapshot.fetch(survey.config))
    document = survey.adapter.adapted(document) if survey.adapter else document
    document = {key: value for key, value in document.items() if key not in _DROPPED_KEYS}
    state = _read_weights([snapshot.fetch(file) for file in survey.tensor_files])
    document, state = without_timm(document, state)
    model_class = _class_named(survey.class_name, folder, survey)
    if survey.own_code and "AutoConfig" in document["auto_map"]:
        config_class = _class_named(document["auto_map"]["AutoConfig"], folder, survey)
    else:
        config_class = transformers.CONFIG_MAPPING[document["model_type"]]
    config = config_class.from_dict(document)
    # A class for text alone takes only that part of a larger model's config.
    if model_class.config_class is config.sub_configs.get("text_config", False):
        config = config.get_text_config()
    loaded = load_state(model_class, config, state)
    _check_explained(loaded.model, loaded.ignored, survey)
    adapter = survey.adapter
    loaded = run_by_peft(loaded, snapshot, adapter) if by_peft else merged(loaded, adapter)
    return Subject(loaded.model.requires_grad_(False), survey, loaded.invented)


def tokenizer_json(snapshot: Snapshot, survey: Survey) -> dict[str, bytes]:
    """A tokenizer.json for a repository that has only older files, if transformers makes one."""
    if not survey.lacks_tokenizer_json:
        return {}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            snapshot.fetch(survey.config).parent,
            local_files_only=True,
            trust_remote_code=survey.own_code,
        )
        text = tokenizer.backend_tokenizer.to_str()
    except Exception:  # The graph is of use without it, and `zoo run` says what it lacks.
        return {}
    # A class that finds none of its files makes a vocabulary of its special tokens.
    has_words = len(json.loads(text)["model"]["vocab"]) > len(tokenizer.all_special_ids) + 1
    return {"tokenizer.json": text.encode()} if has_words else {}


def unfit_weights(problem: str, names: Sequence[str], survey: Survey, hint: str) -> ZooError:
    if "auto_map" in survey.document and not survey.own_code:
        hint = "the repository has its own code: read it, and add --trust to let it run"
    return ZooError(f"{problem}: {some_of(names, 4)}", hint)


def _read_weights(files: Sequence[Path]) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for file in files:
        try:
            state |= read_state([file])
        except Exception as error:
            # torch's own message explains how to turn the protection off.
            runs_code = "weights_only" in str(error)
            reason = "it holds more than tensors" if runs_code else str(error)[:200]
            raise ZooError(
                f"{file.name} cannot be read: {reason}",
                "download it again, or save the model again with `save_pretrained`",
            ) from error
    return state


def _class_named(name: str, folder: Path, survey: Survey) -> Any:
    if survey.own_code:
        return get_class_from_dynamic_module(name.rpartition("--")[2], folder)
    found = getattr(transformers, name, None)
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise ZooError(
            f"transformers has no model class called {name}",
            "name the task with --task; `--task feature-extraction` imports it without its head",
        )
    return found


def _check_explained(model: Any, ignored: Sequence[str], survey: Survey) -> None:
    """Another task's head may be left over, but no layer from within the model."""
    parts = {
        name
        for name, part in model.base_model.named_children()
        if any(True for _ in part.parameters())
    }
    unexplained = [
        name
        for name in ignored
        if name.endswith(".weight")
        and name.removeprefix(f"{model.base_model_prefix}.").partition(".")[0] in parts
    ]
    if unexplained:
        raise unfit_weights(
            f"{type(model).__name__} has no place for these weights",
            unexplained,
            survey,
            "check that config.json belongs to them, and which release of transformers saved them",
        )
