"""The stored settings of an image processor or a sound feature extractor."""

import re
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec

from zoo._base.errors import ZooError
from zoo._tasks.stored_model import INPUTS_HINT, model_config
from zoo._tasks.tokenizing.settings import read_json
from zoo._types.model import Model

SETTINGS_FILE = "preprocessor_config.json"
REPAIR_HINT = (
    f"correct {SETTINGS_FILE} at the source and import it again with `--force`, or {INPUTS_HINT}"
)

_TYPE_KEYS = ("image_processor_type", "feature_extractor_type", "audio_processor_type")
_BOOKKEEPING = frozenset(
    {
        *_TYPE_KEYS,
        "auto_map",
        "device",
        "function_to_apply",
        "model_input_names",
        "processor_class",
        "return_tensors",
        "transformers_version",
    }
)

Parsed = TypeVar("Parsed", bound=msgspec.Struct)


def stored_settings(model: Model, *sections: str) -> dict[str, Any] | None:
    """One of these sections of processor_config.json, or else the older file of its own."""
    combined = read_json(model.assets / "processor_config.json")
    for section in sections:
        if isinstance(settings := combined.get(section), dict):
            return settings
    path = model.assets / SETTINGS_FILE
    return read_json(path) if path.is_file() else None


def no_settings(model: Model, what: str, example: str) -> ZooError:
    return ZooError(
        f"{model.name} has no {SETTINGS_FILE}, so nothing says how it takes {what}",
        f"put one such as {example} beside the model and import its folder, or {INPUTS_HINT}",
    )


def processor_name(
    model: Model, stored: Mapping[str, Any], known: Collection[str], by_model: Mapping[str, str]
) -> str | None:
    """The processor's class without its suffix. None if neither it nor the model has a type."""
    if named := next((stored[key] for key in _TYPE_KEYS if stored.get(key)), None):
        name = re.sub(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(named))
        if name not in known:
            raise ZooError(
                f"zoo does not know {model.name}'s processor, {named}",
                f"prepare the input yourself, and {INPUTS_HINT}",
            )
        return name
    config = model_config(model)
    encoder = config.get("encoder")
    kind = (encoder if isinstance(encoder, dict) else config).get("model_type")
    if kind is not None and str(kind) not in by_model:
        raise ZooError(
            f"{model.name}'s {SETTINGS_FILE} names no processor, and zoo knows none for {kind}",
            f"name it in {_TYPE_KEYS[0]} or {_TYPE_KEYS[1]}: {REPAIR_HINT}",
        )
    return by_model.get(str(kind))


def parsed(
    model: Model, settings: Mapping[str, Any], kind: type[Parsed], harmless: Collection[str]
) -> Parsed:
    """The settings as `kind`. One that is neither a field, harmless nor switched off is refused."""
    understood = {*kind.__struct_fields__, *harmless, *_BOOKKEEPING}
    given = {key: value for key, value in settings.items() if value is not None}
    unknown = [
        key
        for key, value in given.items()
        if key not in understood and not key.startswith("_") and value is not False
    ]
    if unknown:
        raise bad_settings(model, f"zoo does not understand {', '.join(sorted(unknown))}")
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise bad_settings(model, str(error).replace("`$.", "`")) from error


def bad_settings(model: Model, fault: str) -> ZooError:
    return ZooError(f"in {model.name}'s {SETTINGS_FILE}: {fault}", REPAIR_HINT)
