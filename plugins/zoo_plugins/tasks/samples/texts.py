"""Sentences, and passages with questions. A language model wrote them for this project."""

import json
from pathlib import Path

_HERE = Path(__file__).parent
_PASSAGES = [json.loads(line) for line in (_HERE / "passages.jsonl").read_bytes().splitlines()]

SENTENCES: tuple[str, ...] = tuple((_HERE / "sentences.txt").read_text("utf-8").splitlines())
PASSAGES: tuple[str, ...] = tuple(passage["text"] for passage in _PASSAGES)
PAIRS: tuple[tuple[str, str], ...] = tuple(
    (passage["questions"][number], passage["text"]) for number in range(3) for passage in _PASSAGES
)
"""A question, and the passage that answers it."""

ODD_TEXTS = (
    "  Dr. O'Neill's  CAFÉ\tisn't open\u00a0on 24/12 (see www.example.org)…\n\n“Really?” ",
    "Москва, 東京 and القاهرة are big; so is Αθήνα. नमस्ते 안녕 🙂 ﬁne ２０２４ nai\u0308ve",  # noqa: RUF001
)
"""Spacing, signs and scripts on which tokenizers part."""


def calibration_prose() -> list[str]:
    """Texts of many kinds, on which nothing is ever judged."""
    return (_HERE / "calibration.txt").read_text("utf-8").strip().split("\n%\n")


def text_of(words: int) -> str:
    """Prose of that many words."""
    prose = " ".join(PASSAGES).split()
    return " ".join(prose[number % len(prose)] for number in range(words))
