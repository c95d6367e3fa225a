"""How to write: what the user asks for, over the model's generation_config.json."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from zoo.plugin import UsageError, ZooError
from zoo_plugins.tasks.stored_model import read_json

_Penalty = Annotated[float, msgspec.Meta(gt=0)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Positive = Annotated[int, msgspec.Meta(ge=1)]

_OLD_DEFAULT_LENGTH = 20
"""Old releases of transformers saved this `max_length` for every model that set none."""
_EARLY_STOPPING: dict[str, bool | str] = {"true": True, "false": False, "never": "never"}


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a user may set for any model that writes, with transformers' names and defaults."""

    max_new_tokens: _Positive | None = None
    max_length: _Positive | None = None
    min_length: int = 0
    min_new_tokens: int | None = None
    stop_strings: str | tuple[str, ...] = ()

    do_sample: bool = False
    seed: _Count | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0)] = 1.0
    top_k: _Count = 50
    top_p: _Share = 1.0
    min_p: _Share = 0.0
    typical_p: _Penalty = 1.0
    epsilon_cutoff: _Share = 0.0
    eta_cutoff: _Share = 0.0

    num_beams: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 1
    length_penalty: Annotated[float, msgspec.Meta(ge=-16, le=16)] = 1.0
    early_stopping: bool | str = False
    renormalize_logits: bool = False

    repetition_penalty: _Penalty = 1.0
    encoder_repetition_penalty: _Penalty = 1.0
    no_repeat_ngram_size: _Count = 0
    encoder_no_repeat_ngram_size: _Count = 0
    exponential_decay_length_penalty: tuple[int, float] | None = None
    bad_words_ids: tuple[list[int], ...] = ()
    sequence_bias: tuple[tuple[list[int], float], ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()

    eos_token_id: int | tuple[int, ...] = ()
    decoder_start_token_id: _Count | None = None
    forced_bos_token_id: _Count | None = None
    forced_eos_token_id: _Count | tuple[_Count, ...] = ()

    # These are not followed. They are here to be refused, and so that a user can turn them off.
    constraints: Any = None
    dola_layers: Any = None
    force_words_ids: Any = None
    guidance_scale: float = 1.0
    max_time: float = 0.0
    num_beam_groups: int = 1
    num_return_sequences: int = 1
    penalty_alpha: float = 0.0
    token_healing: bool = False
    top_h: float = 0.0
    watermarking_config: Any = None


@dataclass(frozen=True, kw_only=True)
class TextOptions(Options):
    system: str | None = None
    raw: bool = False
    src_lang: str | None = None
    tgt_lang: str | None = None
    chat_template_kwargs: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class SpeechOptions(Options):
    language: str | None = None
    task: str | None = None
    return_timestamps: bool = False

    # Not followed.
    condition_on_prev_tokens: bool = False
    no_speech_threshold: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Settings(SpeechOptions):
    """The options in force, with what only the model's file says."""

    bos_token_id: int | None = None
    lang_to_id: dict[str, _Count] | None = None
    task_to_id: dict[str, _Count] | None = None
    forced_decoder_ids: list[tuple[int, _Count | None]] | None = None
    no_timestamps_token_id: _Count | None = None
    max_initial_timestamp_index: _Count | None = None

    @property
    def end_tokens(self) -> tuple[int, ...]:
        return as_tuple(self.eos_token_id)

    @property
    def samples(self) -> bool:
        """As the temperature nears 0, only the best token is ever drawn."""
        return self.do_sample and self.temperature > 0


_NAMES = frozenset(field.name for field in fields(Settings))


def as_tuple(tokens: int | tuple[int, ...]) -> tuple[int, ...]:
    return (tokens,) if isinstance(tokens, int) else tokens


def decoder_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """config.json's values, with those of a decoder that has a section of its own."""
    sections = (config.get(name) for name in ("decoder", "generator", "text_config"))
    return _set(next((each for each in sections if isinstance(each, dict)), {})) | _set(config)


def checked_options(kind: type[Options], given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's, in their proper types."""
    checked = {}
    for key, value in given.items():
        try:
            checked[key] = getattr(_converted({key: value}, kind), key)
        except msgspec.ValidationError as error:
            raise UsageError(f"{key} is {value}", str(error).partition(" - at ")[0]) from error
    return checked


def read_settings(folder: Path, config: Mapping[str, Any], end_token: int | None) -> Settings:
    """The model's own. `end_token` is the tokenizer's, for a model that came with neither file."""
    own_file = folder / "generation_config.json"
    values = _set(read_json(own_file)) if own_file.is_file() else decoder_config(config)
    if not values and end_token is not None:
        values["eos_token_id"] = end_token
    if values.get("max_length") in (_OLD_DEFAULT_LENGTH, 0, -1):
        del values["max_length"]
    if values.get("max_new_tokens") == 0:
        del values["max_new_tokens"]
    values.pop("seed", None)  # transformers has no such setting.
    if config.get("model_type") == "whisper":  # Its `generate` samples only when a call says so.
        values.pop("do_sample", None)
        values.pop("temperature", None)
    if "logprob_threshold" not in values:  # Only the two together call a window silent.
        values.pop("no_speech_threshold", None)
    if isinstance(values.get("top_k"), int):  # Files for vLLM turn it off with -1.
        values["top_k"] = max(values["top_k"], 0)
    values.setdefault("forced_decoder_ids", config.get("forced_decoder_ids"))
    try:
        settings: Settings = _converted(values, Settings)
    except msgspec.ValidationError as error:
        raise ZooError(
            f"the model's {own_file.name if own_file.is_file() else 'config.json'} has a wrong "
            f"setting for generation: {error}",
            "repair the file at the source, then run `zoo import SOURCE --force`",
        ) from error
    return settings


def overridden(own: Settings, given: Mapping[str, Any]) -> Settings:
    """A length that the user gives replaces the model's, in whichever way that is written."""
    changes = {key: value for key, value in given.items() if key in _NAMES}
    for total, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if total in changes:
            changes.setdefault(new, None)
    return replace(own, **changes)


def refuse_unfollowed(settings: Settings, given: Mapping[str, Any]) -> None:
    """Each has the value that turns it off, and when transformers would act on it."""
    has_beams = settings.num_beams > 1
    unfollowed = {
        "constraints": ("[]", settings.constraints),
        "dola_layers": ("[]", settings.dola_layers and not has_beams),
        "force_words_ids": ("[]", settings.force_words_ids),
        "guidance_scale": ("1", settings.guidance_scale != 1),
        "max_time": ("0", settings.max_time),
        "no_speech_threshold": ("0", settings.no_speech_threshold),
        "num_beam_groups": ("1", settings.num_beam_groups > 1 and has_beams),
        "num_return_sequences": ("1", settings.num_return_sequences != 1),
        "penalty_alpha": (
            "0",
            settings.penalty_alpha > 0
            and settings.top_k > 1
            and not (has_beams or settings.samples),
        ),
        "token_healing": ("false", settings.token_healing),
        "top_h": ("0", settings.top_h and settings.samples),
        "watermarking_config": ("false", settings.watermarking_config),
    }
    for name, (off, acts) in unfollowed.items():
        if acts:
            raise refusal(name, off, given)


def refusal(name: str, off: str, given: Mapping[str, Any]) -> ZooError:
    if name in given:
        return UsageError(f"zoo cannot generate with {name}", "leave it out")
    return ZooError(
        f"the model's settings ask for {name}, which changes the text, and which zoo cannot follow",
        f"write without it: `--set '{name}={off}'`",
    )


def _converted(values: Mapping[str, Any], kind: type[Options]) -> Any:
    options = msgspec.convert(values, kind, strict=False)
    if (way := _EARLY_STOPPING.get(str(options.early_stopping).lower())) is None:
        raise msgspec.ValidationError("Expected true, false or never - at `$.early_stopping`")
    return replace(options, early_stopping=way)


def _set(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
