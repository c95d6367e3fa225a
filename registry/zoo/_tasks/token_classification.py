"""The entities of a text, as whole words in reading order."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from zoo._tasks.scores import Floats, Prediction, softmax
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row
from zoo._tasks.tokenizing.words import Word, find_words
from zoo._tasks.truncation import windows

SAMPLE = ("Ada lives in London.",)

_OUTSIDE = "O"
_OPENING = frozenset("BSU")
_CLOSING = frozenset("ELSU")
"""Prefixes of the BIO, BIOES and BILOU schemes."""


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    return model.row(texts[0])


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> list[Prediction]:
    text = texts[0]
    groups: list[tuple[str, list[Word], list[float]]] = []
    is_open = False
    for word, label, score in _tagged_words(model, text):
        prefix, kind = _split_label(label)
        if not is_open or prefix in _OPENING or kind != groups[-1][0]:
            groups.append((kind, [], []))
        groups[-1][1].append(word)
        groups[-1][2].append(score)
        is_open = prefix not in _CLOSING
    return [
        {
            "label": kind,
            "score": fmean(scores),
            "word": text[words[0].start : words[-1].end],
            "start": words[0].start,
            "end": words[-1].end,
        }
        for kind, words, scores in groups
        if kind != _OUTSIDE
    ]


def _tagged_words(model: TextModel, text: str) -> list[tuple[Word, str, float]]:
    """Each word takes the label of its first token, as in training."""
    codec = model.tokenizer.codec
    scores = _token_scores(model, codec.encode(text))
    labels = model.labels(scores.shape[1])
    return [
        (word, labels[scores[word.tokens.start].argmax()], float(scores[word.tokens.start].max()))
        for word in find_words(text, codec.pieces(text))
    ]


def _token_scores(model: TextModel, ids: list[int]) -> Floats:
    """Where two windows overlap, a token is judged by the one that shows more around it."""
    parts = windows(len(ids), model.room())
    seams = [0, *((left.stop + right.start) // 2 for left, right in pairwise(parts)), len(ids)]
    kept = []
    for part, (first, end) in zip(parts, pairwise(seams), strict=True):
        row = model.tokenizer.join(ids[part.start : part.stop])
        outputs = model.run(row)
        outputs.pop("last_hidden_state", None)
        what = "a score for each class at every token"
        logits = model.output(outputs, ("logits",), 2, what)[row.texts[0]]
        if len(logits) < len(part):
            raise model.lacks(what)
        kept.append(softmax(logits[first - part.start : end - part.start]))
    return np.concatenate(kept)


def _split_label(label: str) -> tuple[str, str]:
    if label[1:2] == "-" and label[0] in {"I", *_OPENING, *_CLOSING}:
        return label[0], label[2:]
    return "I", label
