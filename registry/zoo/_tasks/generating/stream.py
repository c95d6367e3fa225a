"""Tokens as they come, turned into pieces of text that need never be taken back."""

import re
from collections.abc import Iterable

from zoo._tasks.request import OnText
from zoo._tasks.tokenizing.tokenizer import Tokenizer

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_MAY_BE_CLEANED_UP = re.compile(r"( \S{0,2})+\Z")
"""A space that could still turn out to stand before `n't` or a comma."""


class TextStream:
    def __init__(self, tokenizer: Tokenizer, on_text: OnText | None) -> None:
        self._tokenizer, self._on_text = tokenizer, on_text
        self._tokens: list[int] = []
        self._shown = ""

    def add(self, tokens: Iterable[int]) -> None:
        self._tokens += tokens
        if self._on_text is not None and self._tokens:
            self._show(self._settled())

    def finish(self) -> str:
        """The whole text."""
        self._show(text := self._tokenizer.decode(self._tokens))
        return text

    def _settled(self) -> str:
        codec, last = self._tokenizer.codec, self._tokens[-1]
        # A run of byte tokens is decoded as one, so a later byte can change all of it. A
        # special token, which has no text, does not end the run.
        if _BYTE_TOKEN.fullmatch(codec.word(last)) or not self._tokenizer.decode([last]):
            return self._shown
        # Half a character decodes to U+FFFD until its other tokens come.
        text = self._tokenizer.decode(self._tokens).rstrip("\ufffd")
        return _MAY_BE_CLEANED_UP.sub("", text) if self._tokenizer.cleans_up else text

    def _show(self, text: str) -> None:
        if self._on_text is not None and len(text) > len(self._shown):
            piece, self._shown = text[len(self._shown) :], text
            self._on_text(piece)
