"""The entities of a text, as whole words in reading order."""

from collections.abc import Sequence
from statistics import fmean

from zoo._tasks.scores import Prediction, softmax
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row
from zoo._tasks.tokenizing.words import Word, find_words

SAMPLE = ("Ada lives in London.",)

_OUTSIDE = "O"
_OPENING = frozenset("BSU")
_CLOSING = frozenset("ELSU")
"""Prefixes of the BIO, BIOES and BILOU schemes."""


def predict(
    model: TextModel, texts: Sequence[str], top_k: int
) -> list[Prediction] | list[list[Prediction]]:
    answers = [_entities(model, text) for text in texts]
    return answers[0] if len(answers) == 1 else answers


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    return model.row(texts[0])


def _entities(model: TextModel, text: str) -> list[Prediction]:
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
    row, pieces = model.row(text), model.tokenizer.codec.pieces(text)
    what = "a score for each class at every token"
    outputs = model.run(row)
    outputs.pop("last_hidden_state", None)
    scores = softmax(model.output(outputs, ("logits",), 2, what)[row.texts[0]])
    labels = model.labels(scores.shape[1])
    skipped = len(pieces) - len(scores) if model.tokenizer.cuts_left else 0
    return [
        (word, labels[scores[first].argmax()], float(scores[first].max()))
        for word in find_words(text, pieces)
        if 0 <= (first := word.tokens.start - skipped) < len(scores)
    ]


def _split_label(label: str) -> tuple[str, str]:
    if label[1:2] == "-" and label[0] in {"I", *_OPENING, *_CLOSING}:
        return label[0], label[2:]
    return "I", label
