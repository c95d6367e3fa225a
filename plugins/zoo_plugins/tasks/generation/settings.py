"""What generation_config.json says, or the config.json of a model that predates it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from zoo.plugin import ZooError
from zoo_plugins.tasks.stored_model import read_json

_Penalty = Annotated[float, msgspec.Meta(gt=0)]
_Count = Annotated[int, msgspec.Meta(ge=0)]

_OLD_DEFAULT_LENGTH = 20
"""Old releases of transformers saved this `max_length` for every model that set none."""
_NOT_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "dola_layers": None,
    "force_words_ids": None,
    "watermarking_config": None,
}
"""Settings that are not followed, with the value at which they do nothing."""


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that change greedy tokens, by transformers' names."""

    bos_token_id: int | None = None
    eos_token_id: int | list[int] = []
    decoder_start_token_id: int | None = None
    forced_bos_token_id: _Count | None = None
    forced_eos_token_id: _Count | list[_Count] = []
    max_length: int | None = None
    max_new_tokens: _Count | None = None
    min_length: int = 0
    min_new_tokens: int | None = None
    repetition_penalty: _Penalty = 1.0
    encoder_repetition_penalty: _Penalty = 1.0
    no_repeat_ngram_size: _Count = 0
    encoder_no_repeat_ngram_size: _Count = 0
    exponential_decay_length_penalty: tuple[int, float] | None = None
    bad_words_ids: list[list[int]] = []
    sequence_bias: list[tuple[list[int], float]] = []
    suppress_tokens: list[int] = []
    begin_suppress_tokens: list[int] = []
    stop_strings: str | list[str] = []

    # Whisper's own.
    language: str | None = None
    task: str | None = None
    lang_to_id: dict[str, _Count] = {}
    task_to_id: dict[str, _Count] = {}
    forced_decoder_ids: list[tuple[int, _Count | None]] | None = None
    no_timestamps_token_id: _Count | None = None
    max_initial_timestamp_index: _Count | None = None
    return_timestamps: bool = False

    ignored: list[str] = []

    @property
    def end_tokens(self) -> list[int]:
        return as_list(self.eos_token_id)


def as_list(tokens: int | list[int]) -> list[int]:
    return [tokens] if isinstance(tokens, int) else tokens


def decoder_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """config.json's values, with those of a decoder that has a section of its own."""
    sections = (config.get(name) for name in ("decoder", "generator", "text_config"))
    return _set(next((each for each in sections if isinstance(each, dict)), {})) | _set(config)


def read_settings(folder: Path, config: Mapping[str, Any], end_token: int | None) -> Settings:
    """`end_token` is the tokenizer's, for a model that came with neither file."""
    own_file = folder / "generation_config.json"
    values = _set(read_json(own_file)) if own_file.is_file() else decoder_config(config)
    if not values and end_token is not None:
        values["eos_token_id"] = end_token
    if values.get("max_length") == _OLD_DEFAULT_LENGTH:
        del values["max_length"]
    values.setdefault("forced_decoder_ids", config.get("forced_decoder_ids"))
    values["ignored"] = [key for key, idle in _NOT_GREEDY.items() if values.get(key, idle) != idle]
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise ZooError(
            f"the model's {own_file.name if own_file.is_file() else 'config.json'} has a wrong "
            f"setting for generation: {error}",
            "repair the file at the source, then run `zoo import SOURCE --force`",
        ) from error


def _set(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
