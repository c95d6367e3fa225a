"""Whisper's transcription: its opening tokens, and its way through sound longer than it hears."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zoo.plugin import UsageError, ZooError
from zoo_plugins.tasks.generation.rules import Scores, Tokens
from zoo_plugins.tasks.generation.settings import Settings, refusal
from zoo_plugins.tasks.generation.writer import Writer
from zoo_plugins.tasks.media import content_and_mask
from zoo_plugins.tasks.sound.extractors import Whisper, extractor_of
from zoo_plugins.tasks.sound.features import sound_inputs
from zoo_plugins.tasks.sound.reading import Waveform
from zoo_plugins.tasks.sound.spectra import whisper_spectrum

_FRAMES_IN_A_TIMESTAMP = 2
_TIMESTAMPS_IN_A_SECOND = 50
_FRAMES_IN_A_BLOCK = 256
_LEVELS_RANGE = 2
_REPAIR_HINT = "give it the generation_config.json of its base model, and import it again"


class _Sentence(NamedTuple):
    start: int
    end: int | None
    """Both count timestamps. None if the text broke off."""
    tokens: list[int]


def transcribe(writer: Writer, samples: Waveform) -> str | dict[str, Any]:
    """Each window starts where the last whole sentence of the one before ended."""
    _adjust_settings(writer)
    model, encoder = writer.model.model, writer.graph("encoder")
    sound, name = extractor_of(model), content_and_mask(encoder, "sound")[0].name
    inputs = sound_inputs(model, encoder, samples[: sound.longest()])
    spectrum, window = inputs[name], inputs[name].shape[-1]
    is_long = len(samples) > sound.longest()
    if is_long:
        if writer.settings.no_timestamps_token_id is None or not isinstance(sound, Whisper):
            raise ZooError(
                f"sound longer than {sound.longest() / sound.sampling_rate:g} s needs timestamps, "
                f"and {model.name}'s settings have no no_timestamps_token_id",
                f"split the sound, or {_REPAIR_HINT}",
            )
        spectrum = _whole_spectrum(sound, samples)
    timed = is_long or writer.settings.return_timestamps
    prompt: list[int] = []
    chunks: list[dict[str, Any]] = []
    at = 0
    while at < spectrum.shape[-1]:
        if at and writer.settings.condition_on_prev_tokens:
            raise refusal("condition_on_prev_tokens", "false", writer.given)
        part, features = spectrum[..., at : at + window], np.zeros_like(inputs[name])
        features[..., : part.shape[-1]] = part
        context = writer.encode(inputs | {name: features})
        prompt = prompt or _opening(writer, context, timed)
        sentences, resume = _write_window(writer, context, prompt, timed)
        chunks += [_chunk(writer, each, at // _FRAMES_IN_A_TIMESTAMP) for each in sentences]
        at += resume * _FRAMES_IN_A_TIMESTAMP or window
    text = writer.stream.finish()
    return {"text": text, "chunks": chunks} if writer.given.get("return_timestamps") else text


def _adjust_settings(writer: Writer) -> None:
    """In transformers, a temperature is what turns Whisper's sampling on, and its beams off."""
    settings, given = writer.settings, writer.given
    if given.get("do_sample", "temperature" in given) and settings.temperature:
        writer.settings = replace(settings, do_sample=True, num_beams=1)
    if given.get("return_timestamps") and settings.no_timestamps_token_id is None:
        raise ZooError(
            "return_timestamps needs a no_timestamps_token_id in the model's settings", _REPAIR_HINT
        )
    for key, tokens in (("language", settings.lang_to_id), ("task", settings.task_to_id)):
        if (name := given.get(key)) is None:
            continue
        if not tokens:
            raise UsageError(
                f"{writer.model.model.name}'s settings have no {key}s to choose from",
                f"leave {key} out for a model that knows only English, or else {_REPAIR_HINT}",
            )
        if (language_token(name) if key == "language" else name) not in tokens:
            known = ", ".join(sorted(each.strip("<|>") for each in tokens))
            raise UsageError(
                f"{writer.model.model.name} has no {key} {name}", f"choose from {known}"
            )


def _chunk(writer: Writer, sentence: _Sentence, offset: int) -> dict[str, Any]:
    times = [
        None if time is None else round((offset + time) / _TIMESTAMPS_IN_A_SECOND, 2)
        for time in (sentence.start, sentence.end)
    ]
    return {"timestamp": times, "text": writer.model.tokenizer.decode(sentence.tokens)}


def _whole_spectrum(sound: Whisper, samples: Waveform) -> np.ndarray:
    """One spectrum for all windows, since its floor follows the loudest moment of the sound."""
    hop, blocks = sound.hop(), []
    margin = sound.n_fft // hop + 1
    # An hour at once would take gigabytes.
    for first in range(0, len(samples) // hop, _FRAMES_IN_A_BLOCK):
        before = min(first, margin)
        part = samples[(first - before) * hop : (first + _FRAMES_IN_A_BLOCK + margin) * hop]
        levels = whisper_spectrum(
            part, rate=sound.sampling_rate, bands=sound.feature_size, frame=sound.n_fft, hop=hop
        )
        blocks.append(levels[before:][:_FRAMES_IN_A_BLOCK].astype(np.float32))
    spectrum = np.concatenate(blocks).T
    return spectrum.clip(spectrum.max() - _LEVELS_RANGE, None, out=spectrum)


def _opening(writer: Writer, context: Mapping[str, Any], timed: bool) -> list[int]:
    """The tokens for the start, the language, the task and whether to leave timestamps out."""
    settings, start = writer.settings, writer.start_token()
    slots: list[int | None] = []
    if settings.language is None and settings.task is None:
        forced = settings.forced_decoder_ids or []
        slots = [token for place, (at, token) in enumerate(forced, 1) if at == place]
    if settings.language is not None:
        slots = [_named(settings.lang_to_id, language_token(settings.language))]
    elif settings.lang_to_id and (not slots or slots[0] is None):
        scores = writer.decoder(context).scores([start])
        known = [token for token in sorted(settings.lang_to_id.values()) if token < len(scores)]
        slots[:1] = [max(known, key=scores.__getitem__, default=None)]
    if settings.task is not None or (settings.language is not None and settings.task_to_id):
        slots.append(_named(settings.task_to_id, settings.task or "transcribe"))
    untimed = settings.no_timestamps_token_id
    tokens = [start, *(token for token in slots if token not in (None, untimed))]
    return [token for token in (*tokens, None if timed else untimed) if token is not None]


def _named(tokens: Mapping[str, int] | None, name: str) -> int:
    if not tokens or name not in tokens:
        raise ZooError(f"the model's settings ask for {name}, but give it no token", _REPAIR_HINT)
    return tokens[name]


def _write_window(
    writer: Writer, context: Mapping[str, Any], prompt: list[int], timed: bool
) -> tuple[list[_Sentence], int]:
    """Its sentences, and the timestamp from which it has to be heard again, or 0 if it is done."""
    settings = writer.settings
    untimed = settings.no_timestamps_token_id

    def is_time(token: int) -> bool:
        return untimed is not None and token > untimed

    rules = (
        [] if untimed is None or not timed else [partial(_timing, settings, untimed, len(prompt))]
    )
    longest = settings.max_length and settings.max_length + len(prompt)
    heard: list[int] = []
    unfinished: list[int] = []
    resume: int | None = None
    for token in writer.tokens(
        writer.decoder(context), prompt, max_length=longest, last_rules=rules
    ):
        if token in settings.end_tokens:
            break
        if not is_time(token):
            unfinished.append(token)
        elif untimed is not None and heard and is_time(heard[-1]):
            resume = heard[-1] - untimed - 1  # Two timestamps in a row end a sentence.
        if resume is None or (is_time(token) and is_time(heard[-1])):
            writer.stream.add(unfinished)
            unfinished = []
        heard.append(token)
    sentences = _sentences(heard, np.inf if untimed is None else untimed + 1)
    if resume and [is_time(token) for token in heard[-2:]] != [False, True]:
        return [each for each in sentences if each.end is not None and each.end <= resume], resume
    writer.stream.add(unfinished)
    return sentences, 0


def _sentences(heard: list[int], first_time: float) -> list[_Sentence]:
    sentences, start, words = [], 0, list[int]()
    for token in heard:
        if token < first_time:
            words.append(token)
            continue
        time = int(token - first_time)
        if words:
            sentences.append(_Sentence(start, time, words))
        start, words = time, []
    return [*sentences, _Sentence(start, None, words)] if words else sentences


def _timing(settings: Settings, untimed: int, start: int, scores: Scores, tokens: Tokens) -> None:
    """Timestamps open the text, stand in pairs between sentences, and never go back."""
    first, new = untimed + 1, tokens[start:]
    scores[untimed:first] = -np.inf
    closes = len(new) > 1 and new[-1] >= first > new[-2]
    if closes:
        scores[: min(settings.end_tokens, default=0)] = -np.inf
    elif len(new) and new[-1] >= first:
        scores[first:] = -np.inf
    if len(times := new[new >= first]):
        scores[first : times[-1] + (not closes)] = -np.inf
    if not len(new):
        scores[:first] = -np.inf
        if settings.max_initial_timestamp_index is not None:
            scores[first + settings.max_initial_timestamp_index + 1 :] = -np.inf
    # The chance of a timestamp is spread over many tokens, so they are weighed together.
    if np.logaddexp.reduce(scores[first:]) > scores[:first].max():
        scores[:first] = -np.inf


_NAMES_WITH_CODES = """
afrikaans:af albanian:sq amharic:am arabic:ar armenian:hy assamese:as azerbaijani:az bashkir:ba
basque:eu belarusian:be bengali:bn bosnian:bs breton:br bulgarian:bg burmese:my cantonese:yue
castilian:es catalan:ca chinese:zh croatian:hr czech:cs danish:da dutch:nl english:en estonian:et
faroese:fo finnish:fi flemish:nl french:fr galician:gl georgian:ka german:de greek:el gujarati:gu
haitian:ht haitian_creole:ht hausa:ha hawaiian:haw hebrew:he hindi:hi hungarian:hu icelandic:is
indonesian:id italian:it japanese:ja javanese:jw kannada:kn kazakh:kk khmer:km korean:ko lao:lo
latin:la latvian:lv letzeburgesch:lb lingala:ln lithuanian:lt luxembourgish:lb macedonian:mk
malagasy:mg malay:ms malayalam:ml maltese:mt mandarin:zh maori:mi marathi:mr moldavian:ro
moldovan:ro mongolian:mn myanmar:my nepali:ne norwegian:no nynorsk:nn occitan:oc panjabi:pa
pashto:ps persian:fa polish:pl portuguese:pt punjabi:pa pushto:ps romanian:ro russian:ru
sanskrit:sa serbian:sr shona:sn sindhi:sd sinhala:si sinhalese:si slovak:sk slovenian:sl somali:so
spanish:es sundanese:su swahili:sw swedish:sv tagalog:tl tajik:tg tamil:ta tatar:tt telugu:te
thai:th tibetan:bo turkish:tr turkmen:tk ukrainian:uk urdu:ur uzbek:uz valencian:ca vietnamese:vi
welsh:cy yiddish:yi yoruba:yo
"""
_CODES = dict(pair.split(":") for pair in _NAMES_WITH_CODES.split())


def language_token(language: str) -> str:
    """`<|fr|>`, from that, `fr` or `French`."""
    name = language.lower().strip("<|>").replace(" ", "_")
    return f"<|{_CODES.get(name, name)}|>"
