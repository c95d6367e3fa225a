"""The folder's JSON files, with all written out that transformers.js would not supply itself."""

import json
from pathlib import Path
from typing import Any

import msgspec

from zoo.plugin import Model, kv_cache
from zoo_plugins.exporters.transformers_js.tokenizer import tokenizer_files
from zoo_plugins.tasks.media import SETTINGS_FILE, stored_settings
from zoo_plugins.tasks.stored_model import entailment_class, model_config, read_json

Document = dict[str, Any]

_COMBINED = "processor_config.json"
_WITH_OWN_STEPS = {
    **{name: name for name in ("ConvNext", "DPT", "Detr", "EfficientNet", "RTDetr", "Yolos")},
    "RfDetr": "RTDetr",
}
"""By zoo's name, the processors that do more in transformers.js than their settings say."""
_NEAREST, _LANCZOS = 0, 1


def write_settings(model: Model, folder: Path, loading: Document) -> None:
    """`loading` is the section of config.json that tells transformers.js which files to take."""
    files = {"config.json": _config(model) | {"transformers.js_config": loading}}
    inputs = {info.name for graph in model.graphs for info in graph.inputs}
    if "input_ids" in inputs:
        files |= tokenizer_files(model)
    if "pixel_values" in inputs:
        files |= _of_pictures(model)
    elif inputs & {"input_features", "input_values"}:
        files[SETTINGS_FILE] = _of_sound(model)
    for name, document in files.items():
        indent = None if name == "tokenizer.json" else 2
        text = json.dumps(document, indent=indent, ensure_ascii=False, allow_nan=False)
        (folder / name).write_text(text + "\n", encoding="utf-8")


def _config(model: Model) -> Document:
    # JavaScript reads no Infinity or NaN.
    config: Document = msgspec.json.decode(msgspec.json.encode(model_config(model)))
    config.pop("prefix", None)  # transformers.js would put it before each text.
    if model.labels:
        config["id2label"] = dict(enumerate(model.labels))
        config["label2id"] = {label: at for at, label in enumerate(model.labels)}
    if (entailment := entailment_class(model)) is not None:
        # It knows the two classes only by these names.
        against = len(config["id2label"]) - 1 if entailment == 0 else 0
        named = {"entailment": entailment, "contradiction": against}
        others = (config.get("label2id") or {}).items()
        config["label2id"] = {k: v for k, v in others if k.lower() not in named} | named
    is_classifier = str(model.task).endswith("-classification")
    if is_classifier and len(model.labels) == 1 and config.get("problem_type") != "regression":
        config["problem_type"] = "multi_label_classification"  # Its softmax would always give 1.
    if (
        "pretrained_cfg" in config
    ):  # It knows none of timm's types, and treats all classifiers alike.
        config["model_type"] = "resnet"
    if decoder := next((graph for graph in model.graphs if graph.name == "decoder"), None):
        config["is_encoder_decoder"] = True
        if "num_layers" in config and not config.get("num_decoder_layers"):
            carried = kv_cache.carried(decoder)
            config["num_decoder_layers"] = sum(name.endswith(".decoder.key") for name in carried)
    if config.get("multi_query"):  # It would look for keys and values in one tensor.
        config["multi_query"] = False
    return config


def _of_pictures(model: Model) -> dict[str, Document]:
    """transformers and zoo prefer the combined file, which keeps the model's own settings."""
    from zoo_plugins.tasks.pictures.settings import picture_settings

    combined = read_json(model.assets / _COMBINED)
    own = stored_settings(model, "image_processor", "feature_extractor")
    own = {"data_config": model_config(model).get("pretrained_cfg")} if own is None else own
    files = {_COMBINED: combined | {"image_processor": own}}
    if model.task == "image-text-to-text":
        named = combined.get("processor_class") or own.get("processor_class")
        return files | {SETTINGS_FILE: own | {"processor_class": named}}
    settings = picture_settings(model)
    theirs = msgspec.to_builtins(settings)
    processor, mode = theirs.pop("processor"), theirs.pop("crop_mode")
    theirs["image_processor_type"] = f"{_WITH_OWN_STEPS.get(processor, 'ViT')}ImageProcessor"
    theirs["size"] = size = _without_nulls(theirs["size"] or {})
    if mode != "squash":
        theirs["size"] = {"shortest_edge": min(size.values())}
    if settings.size_divisor <= 1:
        del theirs["size_divisor"]
    # Under Node, only this filter smooths a picture that it shrinks, as all of Pillow's do.
    theirs["resample"] = _NEAREST if settings.resample == _NEAREST else _LANCZOS
    theirs["do_resize"] = settings.do_resize and bool(size)
    return files | {SETTINGS_FILE: _without_nulls(theirs)}


def _of_sound(model: Model) -> Document:
    from zoo_plugins.tasks.sound.extractors import Whisper, extractor_of

    extractor = extractor_of(model)
    theirs: Document = (stored_settings(model, "feature_extractor") or {}) | msgspec.to_builtins(
        extractor
    )
    theirs.setdefault("feature_extractor_type", f"{type(extractor).__name__}FeatureExtractor")
    if isinstance(extractor, Whisper):
        samples = extractor.longest()
        theirs |= {"n_samples": samples, "nb_max_frames": samples // extractor.hop_length}
    return theirs


def _without_nulls(document: Document) -> Document:
    return {key: value for key, value in document.items() if value is not None}
