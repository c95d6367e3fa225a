"""The characters or phonemes that a CTC model writes with."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from zoo._base.errors import ZooError
from zoo._tasks.stored_model import INPUTS_HINT
from zoo._tasks.tokenizing.settings import read_json, read_settings
from zoo._tasks.tokenizing.tokenizer import cleaned_up
from zoo._types.model import Model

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
