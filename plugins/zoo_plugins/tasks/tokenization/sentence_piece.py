"""The tokenizers that transformers runs on SentencePiece itself: Marian's, M2M100's, SigLIP's."""

import re
import string
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from zoo.plugin import ZooError
from zoo_plugins.tasks.tokenization.added import Vocabulary
from zoo_plugins.tasks.tokenization.languages import m2m100_tokens
from zoo_plugins.tasks.tokenization.settings import AddedToken, Settings
from zoo_plugins.tasks.tokenization.tokenizer import Piece
from zoo_plugins.tasks.tokenization.vocabularies import vocab_json

_MARIAN_TARGET = re.compile(r">>.*?<<", re.DOTALL)
"""A multilingual model is told its target by a token that opens the text: `>>fra<<`."""
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class SentencePieceCodec:
    """`split` makes tokens of a text that has no added token in it."""

    def __init__(
        self, vocabulary: Vocabulary, split: Callable[[str], list[str]], unknown: str
    ) -> None:
        self._vocabulary, self._split = vocabulary, split
        self._unknown = vocabulary.ids[unknown]

    def encode(self, text: str) -> list[int]:
        return [self._vocabulary.ids.get(token, self._unknown) for token in self._tokens(text)]

    def pieces(self, text: str) -> list[Piece]:
        return [Piece(token.replace("▁", " ")) for token in self._tokens(text)]

    def word(self, token_id: int) -> str:
        return self.decode([token_id])

    def decode(self, ids: Sequence[int]) -> str:
        return self._vocabulary.written(ids).replace("▁", " ").strip()

    def id_of(self, token: str) -> int | None:
        return self._vocabulary.ids.get(token)

    def _tokens(self, text: str) -> list[str]:
        added, parts = self._vocabulary.added, self._vocabulary.split(text)
        return [each for part in parts for each in ([part] if part in added else self._split(part))]


def marian(settings: Settings, added: Iterable[AddedToken], unknown: str) -> SentencePieceCodec:
    """The source language's model splits, and vocab.json numbers."""
    if settings.options.get("separate_vocabs"):
        raise ZooError(
            "zoo cannot reproduce a MarianTokenizer that sets separate_vocabs",
            "encode the text with transformers, and pass the arrays with `--inputs FILE.npz`",
        )
    source = _processor(settings.folder / "source.spm")

    def split(text: str) -> list[str]:
        target = _MARIAN_TARGET.match(text)
        pieces = source.encode(text[target.end() if target else 0 :], out_type=str)
        return [target[0], *pieces] if target else list(pieces)

    return SentencePieceCodec(
        Vocabulary(vocab_json(settings.folder), settings, added), split, unknown
    )


def m2m100(settings: Settings, added: Iterable[AddedToken], unknown: str) -> SentencePieceCodec:
    """The languages take the ids after those of vocab.json."""
    model, ids = (
        _processor(settings.folder / "sentencepiece.bpe.model"),
        vocab_json(settings.folder),
    )
    languages = m2m100_tokens(settings.options.get("language_codes", "m2m100"))
    ids |= {token: index for index, token in enumerate(languages, len(ids))}
    vocabulary = Vocabulary(ids, settings, added)
    return SentencePieceCodec(vocabulary, lambda text: model.encode(text, out_type=str), unknown)


def siglip(settings: Settings, added: Iterable[AddedToken], unknown: str) -> SentencePieceCodec:
    model = _processor(settings.folder / "spiece.model")
    ids = {model.id_to_piece(index): index for index in range(model.get_piece_size())}
    lowers, lead = settings.options.get("do_lower_case", True), len(model.encode(unknown))

    def split(text: str) -> list[str]:
        plain = " ".join((text.lower() if lowers else text).translate(_NO_PUNCTUATION).split())
        # Behind other text, SentencePiece does not put a space before it.
        pieces: list[str] = model.encode(unknown + plain, out_type=str)
        return pieces[lead:] if len(pieces) >= lead else pieces

    return _SiglipCodec(Vocabulary(ids, settings, added), split, unknown)


class _SiglipCodec(SentencePieceCodec):
    def _tokens(self, text: str) -> list[str]:
        tokens = super()._tokens("▁" + text.replace("▁", " "))
        is_bare = tokens[:1] == ["▁"] and tokens[1:] and tokens[1] in self._vocabulary.added
        tokens = tokens[1:] if is_bare else tokens
        return tokens[:-1] if tokens[-1:] == ["</s>"] else tokens  # The template ends it, once.


def _processor(path: Path) -> Any:
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
