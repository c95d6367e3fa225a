"""Speech to text with a model that scores every character in every frame."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from zoo.plugin import Model, Run, ZooError
from zoo_plugins.tasks.sound.extractors import extractor_of
from zoo_plugins.tasks.sound.features import WINDOW_SECONDS, load_sound, longest_sound, run_on_sound
from zoo_plugins.tasks.sound.reading import Waveform
from zoo_plugins.tasks.stored_model import INPUTS_HINT, main_graph, model_config, read_json
from zoo_plugins.tasks.tokenization.settings import read_settings
from zoo_plugins.tasks.tokenization.tokenizer import cleaned_up

_MARGINS_IN_A_WINDOW = 6
_USUAL_FRAME = 320


def transcribe(model: Model, run: Run, audio: Any) -> str:
    alphabet = read_alphabet(model)
    return alphabet.text(_best_ids(model, run, load_sound(model, audio)))


def _best_ids(model: Model, run: Run, samples: Waveform) -> Iterator[int]:
    """Long sound is heard in overlapping windows, and each frame taken where it has context."""
    frame, window = _frame_length(model), longest_sound(model, main_graph(model))
    window = min(window, WINDOW_SECONDS * extractor_of(model).sampling_rate)
    margin = max(window // _MARGINS_IN_A_WINDOW // frame, 1)
    step = window // frame - 2 * margin
    if step < 1 and len(samples) > window:
        raise ZooError(
            f"{model.name} takes only {window} samples at once",
            "import it again with more samples, or without `--dim`",
        )
    for first in itertools.count(0, step):
        part = samples[first * frame : first * frame + window]
        is_last = first * frame + window >= len(samples)
        outputs = run_on_sound(model, run, part)
        scores = {name: row for name, row in outputs.rows().items() if row.ndim == 2}
        scores.pop("last_hidden_state", None)
        ids = outputs.pick(scores, ("logits",), "scores for each frame").argmax(axis=1)
        end = math.ceil(len(part) / frame) if is_last else margin + step
        yield from ids[margin if first else 0 : end].tolist()
        if is_last:
            return


def _frame_length(model: Model) -> int:
    """The samples from one frame of scores to the next."""
    config = model_config(model)
    strides = config.get("conv_stride") or [_USUAL_FRAME]
    try:
        length = math.prod(map(int, strides))
        if config.get("add_adapter"):
            length *= int(config.get("adapter_stride", 2)) ** min(
                int(config.get("num_adapter_layers", 1)), 16
            )
    except (TypeError, ValueError) as error:
        raise ZooError(
            f"the strides in {model.name}'s config.json are no numbers: {error}",
            "repair the file at the source, then run `zoo import SOURCE --force`",
        ) from error
    return max(int(length), 1)


_PHONEMES = "Wav2Vec2PhonemeCTCTokenizer"
_CLASSES = (None, "Wav2Vec2CTCTokenizer", "Wav2Vec2Tokenizer", _PHONEMES)


@dataclass(frozen=True)
class Alphabet:
    tokens: Mapping[int, str]
    options: Mapping[str, Any]
    """The tokenizer's settings."""

    def text(self, ids: Iterable[int]) -> str:
        """The text of one id for each frame: repeats are merged, then blanks dropped."""
        unknown, blank = self.special("unk_token", "<unk>"), self.special("pad_token", "<pad>")
        frames = (self.tokens.get(index, unknown) for index in ids)
        tokens = [token for token, _ in itertools.groupby(frames) if token != blank]
        if self.options.get("tokenizer_class") == _PHONEMES:
            delimiter = self.special("word_delimiter_token", "")
            return " ".join(token for token in tokens if token != delimiter).strip()
        delimiter = self.special("word_delimiter_token", "|")
        space = self.special("replace_word_delimiter_char", " ")
        text = "".join(space if token == delimiter else token for token in tokens).strip()
        if self.options.get("do_lower_case"):
            text = text.lower()
        return cleaned_up(text) if self.options.get("clean_up_tokenization_spaces") else text

    def special(self, key: str, default: str) -> str:
        token = self.options.get(key)
        token = token.get("content") if isinstance(token, dict) else token
        return token if isinstance(token, str) else default


def read_alphabet(model: Model) -> Alphabet:
    settings = read_settings(model.assets)
    if (kind := settings.options.get("tokenizer_class")) not in _CLASSES:
        raise ZooError(f"zoo cannot decode CTC scores with {model.name}'s {kind}", INPUTS_HINT)
    vocabulary = read_json(model.assets / "vocab.json")
    if isinstance(for_language := vocabulary.get(str(settings.options.get("target_lang"))), dict):
        vocabulary = for_language
    if not vocabulary or not all(isinstance(index, int) for index in vocabulary.values()):
        raise ZooError(
            f"{model.name} has no vocab.json that gives each character an id",
            f"run `zoo import {model.source} --tokenizer SOURCE`. With several languages, "
            "tokenizer_config.json needs a target_lang",
        )
    added = {index: token.content for index, token in settings.numbered.items()}
    alphabet = Alphabet(
        added | {index: token for token, index in vocabulary.items()}, settings.options
    )
    if (blank := alphabet.special("pad_token", "<pad>")) not in alphabet.tokens.values():
        raise ZooError(
            f"{model.name}'s vocab.json lacks {blank}, the blank between characters",
            "name the blank as pad_token in tokenizer_config.json, and import it again",
        )
    return alphabet
