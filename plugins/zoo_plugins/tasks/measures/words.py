"""Answers that are texts, word by word."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from zoo.plugin import Figure, Findings, Item, Measure, TaskContext
from zoo_plugins.tasks.distances import word_edits

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, so each of their characters counts.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


class Words(Measure):
    """The first model's text stands for the truth."""

    settings = {"do_sample": False}  # noqa: RUF012 - whole texts, and nothing writes to it

    def observe(self, context: TaskContext, item: Item, answer: Any, reference: Any) -> Any:
        return answer["text"] if isinstance(answer, dict) else answer

    def words(self, text: str) -> list[str]:
        return _WORD.findall(text)

    def compare(self, expected: Sequence[str], found: Sequence[str]) -> Findings:
        pairs = list(zip(map(self.words, expected), map(self.words, found), strict=True))
        counts = [max(len(ours), 1) for ours, _ in pairs]
        rates = [word_edits(*pair) / count for pair, count in zip(pairs, counts, strict=True)]
        distances = [min(rate, 1.0) for rate in rates]
        return Findings(
            figures=[
                Figure("same_words", [1 - each for each in distances], counts),
                Figure("word_error_rate", rates, counts),
            ],
            same=[not rate for rate in rates],
            distances=distances,
        )


class Speech(Words):
    """Capitals and punctuation are not spoken."""

    def words(self, text: str) -> list[str]:
        letters = unicodedata.normalize("NFKC", text).casefold().replace("-", " ")
        return super().words("".join(c for c in letters if unicodedata.category(c)[0] != "P"))
