"""The spans of a context that answer a question."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo._base.errors import UsageError
from zoo._tasks.scores import Floats, Prediction, best_first, softmax
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row
from zoo._tasks.tokenizing.words import find_words
from zoo._tasks.truncation import windows

SAMPLE = ("Where does Ada live?", "Ada lives in London.")

_LONGEST_ANSWER = 30
_EXAMPLE = f'--text "{SAMPLE[0]}" --text-pair "{SAMPLE[1]}"'


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> list[Prediction]:
    rows, context = _rows(model, texts), texts[1]
    words = find_words(context, model.tokenizer.codec.pieces(context))
    if not words:
        raise UsageError("the context is empty", _EXAMPLE)
    word_at = {token: word for word in words for token in word.tokens}
    best: dict[tuple[int, int], float] = {}
    for offset, row in rows:
        seen = set()
        for first, last, score in _spans(model, row):
            if offset + first in word_at and offset + last in word_at:
                span = (word_at[offset + first].start, word_at[offset + last].end)
                best[span] = max(score, best.get(span, 0.0))
                seen.add(span)
            if len(seen) == top_k:
                break
    return [
        {"label": context[start:end], "score": best[start, end], "start": start, "end": end}
        for start, end in sorted(best, key=best.__getitem__, reverse=True)[:top_k]
    ]


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    return _rows(model, texts)[0][1]


def _rows(model: TextModel, texts: Sequence[str]) -> list[tuple[int, Row]]:
    """The whole question with each part of the context, and the token that the part starts at."""
    if len(texts) != 2:
        raise UsageError(
            "question-answering takes two texts: the question, then the context", _EXAMPLE
        )
    question, context = map(model.tokenizer.codec.encode, texts)
    if not question:
        raise UsageError("the question is empty", _EXAMPLE)
    room = model.room(2)
    if room is None or len(question) + len(context) <= room:
        return [(0, model.tokenizer.join(question, context))]
    width = room - len(question)
    if width < 1:
        raise UsageError(
            f"the question has {len(question)} tokens, and {model.model.name} has room for "
            f"{room} with the context",
            "shorten the question, and check that it comes first",
        )
    return [
        (part.start, model.tokenizer.join(question, context[part.start : part.stop]))
        for part in windows(len(context), width)
    ]


def _spans(model: TextModel, row: Row) -> Iterator[tuple[int, int, float]]:
    """First token, last token and probability, counted within the row's context, best first."""
    # The first token stands for "no answer", and takes its share of the probability.
    places = [0, *range(len(row.ids))[row.texts[1]]]
    starts, ends = (softmax(logits[places])[1:] for logits in _boundary_logits(model, row))
    firsts, extents = np.divmod(np.arange(len(starts) * _LONGEST_ANSWER), _LONGEST_ANSWER)
    inside = firsts + extents < len(ends)
    firsts, lasts = firsts[inside], (firsts + extents)[inside]
    scores = starts[firsts] * ends[lasts]
    return ((int(firsts[at]), int(lasts[at]), float(scores[at])) for at in best_first(scores))


def _boundary_logits(model: TextModel, row: Row) -> list[Floats]:
    outputs = {
        name: value
        for name, value in model.run(row).items()
        if value.ndim and len(value) >= len(row.ids)
    }
    # By name where that tells, else numbered as in TensorFlow's `unstack:0` and `unstack:1`.
    names = [name for name, value in outputs.items() if value.ndim == 1]
    names.sort(key=lambda name: ("start" not in name.lower(), "end" not in name.lower(), name))
    if len(names) >= 2:
        return [model.finite(outputs[name]) for name in names[:2]]
    for value in outputs.values():
        if value.shape[1:] == (2,):
            return list(model.finite(value).T)
    raise model.lacks("start and end scores for every token")
