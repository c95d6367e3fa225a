"""Marian's tokenizer: the source language's SentencePiece model splits, and vocab.json numbers."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from zoo.plugin import ZooError
from zoo_plugins.tasks.tokenization import pipelines
from zoo_plugins.tasks.tokenization.compiled import CompiledCodec
from zoo_plugins.tasks.tokenization.settings import AddedToken, Settings
from zoo_plugins.tasks.tokenization.tokenizer import Piece
from zoo_plugins.tasks.tokenization.vocabularies import read_sentencepiece, vocab_json

_LANGUAGE_CODE = re.compile(r">>.*?<<", re.DOTALL)
"""A multilingual model is told its target by a token that opens the text: `>>fra<<`."""


class MarianCodec:
    def __init__(self, settings: Settings, added: Iterable[AddedToken], unknown: str) -> None:
        if settings.options.get("separate_vocabs"):
            raise ZooError(
                "zoo cannot reproduce a MarianTokenizer that sets separate_vocabs",
                "encode the text with transformers, and pass the arrays with `--inputs FILE.npz`",
            )
        self._ids = vocab_json(settings.folder)
        self._ids |= {token.content: index for index, token in settings.numbered.items()}
        self._tokens = {index: token for token, index in self._ids.items()}
        self._unknown = self._ids[unknown]
        added = list(added)
        self._special = {token.content for token in added if token.special}
        source = read_sentencepiece(settings.folder / "source.spm")
        self._known = {text for text, _ in source.pieces} - {unknown}
        # A character that only the target language has still has an id, so it must come through.
        foreign = [token for token in self._ids if len(token) == 1 and token not in self._known]
        self._known |= {token.content for token in added} - {unknown}
        self._written_unknown = unknown
        self._splitter = CompiledCodec(pipelines.marian(source, foreign, unknown), added)

    def encode(self, text: str) -> list[int]:
        """A written `<unk>` is a token of its own, whatever unknown characters stand beside it."""
        parts = text.split(self._written_unknown)
        return [token for part in parts for token in (self._unknown, *self._encoded(part))][1:]

    def _encoded(self, text: str) -> list[int]:
        code = _LANGUAGE_CODE.match(text)
        tokens = [code[0]] if code else []
        split = map(self._splitter.token, self._splitter.encode(text[code.end() if code else 0 :]))
        for is_known, run in groupby(split, self._known.__contains__):
            found = list(run)
            tokens += found if is_known else ["".join(found)]  # SentencePiece joins what it lacks.
        return [self._ids.get(token, self._unknown) for token in tokens]

    def pieces(self, text: str) -> list[Piece]:
        return [
            Piece(None if token_id == self._unknown else self._tokens[token_id].replace("▁", " "))
            for token_id in self.encode(text)
        ]

    def word(self, token_id: int) -> str:
        return self.decode([token_id])

    def decode(self, ids: Sequence[int]) -> str:
        tokens = (self._tokens.get(token_id, "") for token_id in ids)
        text = "".join(token for token in tokens if token not in self._special)
        return text.replace("▁", " ").strip()

    def id_of(self, token: str) -> int | None:
        return self._ids.get(token)
