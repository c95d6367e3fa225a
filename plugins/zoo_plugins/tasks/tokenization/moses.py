"""FlauBERT's and XLM's tokenizer: Moses splits the words, and fastBPE's merges split those."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

from zoo.plugin import UsageError
from zoo_plugins.tasks.tokenization.added import Vocabulary
from zoo_plugins.tasks.tokenization.settings import AddedToken, Settings
from zoo_plugins.tasks.tokenization.tokenizer import Piece
from zoo_plugins.tasks.tokenization.vocabularies import vocab_json

_WORD_END = "</w>"
_MOST_DOTS = 1000
"""Moses' time grows with the square of a run of dots."""


def flaubert_words(settings: Settings) -> Callable[[str], list[str]]:
    split, lower = _moses("fr"), settings.options.get("do_lowercase")

    def words(text: str) -> list[str]:
        text = unicodedata.normalize("NFC", text.replace("``", '"').replace("''", '"'))
        return split(text.lower() if lower else text)

    return words


def xlm_words(settings: Settings) -> Callable[[str], list[str]]:
    split = _moses("en")

    def plain_words(text: str) -> list[str]:
        decomposed = unicodedata.normalize("NFD", " ".join(split(text)).lower())
        return "".join(c for c in decomposed if unicodedata.category(c) != "Mn").lower().split()

    return plain_words if settings.options.get("do_lowercase_and_remove_accent", True) else split


def _moses(language: str) -> Callable[[str], list[str]]:
    import sacremoses  # Slow to import, and no other family needs it.

    normalizer = sacremoses.MosesPunctNormalizer(lang=language, pre_replace_unicode_punct=True)
    tokenizer = sacremoses.MosesTokenizer(lang=language)

    def split(text: str) -> list[str]:
        if "." * _MOST_DOTS in text.replace("…", "..."):
            raise UsageError(f"the text has {_MOST_DOTS:,} dots or more in a row", "remove them")
        normalized = normalizer.normalize(text)
        printable = "".join(c for c in normalized if unicodedata.category(c)[0] != "C")
        return list(tokenizer.tokenize(printable, escape=False))

    return split


class MosesCodec:
    def __init__(
        self,
        settings: Settings,
        words: Callable[[str], list[str]],
        unnumbered: Iterable[AddedToken],
        unknown: str,
    ) -> None:
        self._words = words
        self._vocabulary = Vocabulary(vocab_json(settings.folder), settings, unnumbered)
        self._ids = self._vocabulary.ids
        self._unknown = self._ids[unknown]
        # transformers drops what follows the last newline, even where that is a merge.
        lines = (settings.folder / "merges.txt").read_text(encoding="utf-8").split("\n")[:-1]
        self._ranks = {tuple(line.split()[:2]): rank for rank, line in enumerate(lines)}

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(token, self._unknown) for token, _ in self._split(text)]

    def pieces(self, text: str) -> list[Piece]:
        return [Piece(token.removesuffix(_WORD_END), inner) for token, inner in self._split(text)]

    def word(self, token_id: int) -> str:
        return self._vocabulary.tokens.get(token_id, f"<{token_id}>").removesuffix(_WORD_END)

    def decode(self, ids: Sequence[int]) -> str:
        return self._vocabulary.written(ids).replace(_WORD_END, " ").strip()

    def id_of(self, token: str) -> int | None:
        return self._ids.get(token)

    def _split(self, text: str) -> Iterator[tuple[str, bool]]:
        """Each token, and whether it carries on a word."""
        for part in self._vocabulary.split(text):
            if part in self._vocabulary.added:
                yield part, False
            else:
                for word in self._words(part):
                    yield from ((token, at > 0) for at, token in enumerate(self._merged(word)))

    def _merged(self, word: str) -> list[str]:
        symbols = [*word[:-1], word[-1] + _WORD_END]
        while known := [pair for pair in pairwise(symbols) if pair in self._ranks]:
            best = min(known, key=self._ranks.__getitem__)
            merged: list[str] = []
            for symbol in symbols:
                if merged and (merged[-1], symbol) == best:
                    merged[-1] += symbol
                else:
                    merged.append(symbol)
            symbols = merged
        return symbols
