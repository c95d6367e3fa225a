"""A text that is shown while its tokens come, each piece once no later token can change it."""

import re
from collections.abc import Iterable

from zoo.plugin import OnText
from zoo_plugins.tasks.tokenization.tokenizer import Tokenizer

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_MAY_BE_CLEANED_UP = re.compile(r"( \S{0,2})+\Z")
"""A space that could still turn out to stand before `n't` or a comma."""
_CONTEXT, _WINDOW = 8, 16
"""Only a window of the last tokens is decoded. When it is full, it shrinks to their context."""


class TextStream:
    def __init__(self, tokenizer: Tokenizer, on_text: OnText | None) -> None:
        self._tokenizer, self._on_text = tokenizer, on_text
        self._tokens: list[int] = []
        self._start = 0
        self._shown = self._shown_of_window = 0

    def add(self, tokens: Iterable[int]) -> None:
        self._tokens += tokens
        if self._on_text is None or not self._tokens:
            return
        tokenizer, last = self._tokenizer, self._tokens[-1]
        # A run of byte tokens is decoded as one, so a later byte can change all of it. A
        # special token, which has no text, does not end the run.
        if _BYTE_TOKEN.fullmatch(tokenizer.codec.word(last)) or not tokenizer.decode([last]):
            return
        text = tokenizer.decode(self._tokens[self._start :])
        # Half a character decodes to U+FFFD until its other tokens come.
        settled = text.rstrip("\ufffd")
        if tokenizer.cleans_up:
            settled = _MAY_BE_CLEANED_UP.sub("", settled)
        piece = settled[self._shown_of_window :]
        self._shown_of_window += len(piece)
        if len(self._tokens) - self._start >= _WINDOW:
            self._shrink(text)
        self._show(piece)

    def finish(self) -> str:
        """The whole text."""
        text = self._tokenizer.decode(self._tokens)
        self._show(text[self._shown :])
        return text

    def _shrink(self, text: str) -> None:
        """The context has to end as the window does, from before what is still held back."""
        context = self._tokenizer.decode(self._tokens[-_CONTEXT:])
        held = len(text) - self._shown_of_window
        if context.endswith(text[-held - 2 :]):
            self._start = len(self._tokens) - _CONTEXT
            self._shown_of_window = len(context) - held

    def _show(self, piece: str) -> None:
        if self._on_text is not None and piece:
            self._shown += len(piece)
            self._on_text(piece)
