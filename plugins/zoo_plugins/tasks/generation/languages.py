"""`src_lang` and `tgt_lang`, for the translators that are told their languages by tokens."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from zoo.plugin import note
from zoo_plugins.tasks.generation.settings import Settings
from zoo_plugins.tasks.text.model import TextModel


def between_languages(
    model: TextModel, settings: Settings, given: Mapping[str, Any]
) -> tuple[TextModel, Settings]:
    tokenizer = model.tokenizer
    if source := given.get("src_lang"):
        model = replace(model, tokenizer=tokenizer.reading(source))
    if target := given.get("tgt_lang"):
        token_id = tokenizer.language_id(target)
        assert tokenizer.naming is not None
        settings = replace(settings, **{tokenizer.naming.target_setting: token_id})  # type: ignore[arg-type]
    elif missing := missing_languages(model, settings):
        note(f"the model picks the language itself; --set tgt_lang={missing['tgt_lang']} names one")
    return model, settings


def missing_languages(model: TextModel, settings: Settings) -> dict[str, str]:
    """An example of the two settings, if the model's own name no target."""
    naming = model.tokenizer.naming
    if naming is None or getattr(settings, naming.target_setting) is not None:
        return {}
    if model.tokenizer.codec.id_of(naming.token.format(naming.example)) is None:
        return {}
    return {"src_lang": naming.source, "tgt_lang": naming.example}
