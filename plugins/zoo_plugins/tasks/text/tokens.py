"""The tasks that score each token: blanks to fill, entities, and the spans that answer."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np

from zoo.plugin import Item, Model, Samples, TaskContext, UsageError, ZooError
from zoo_plugins.tasks.distances import best_differs, unmatched_share
from zoo_plugins.tasks.samples.texts import ODD_TEXTS, PAIRS, SENTENCES
from zoo_plugins.tasks.scores import Best, Floats, Prediction, best_first, softmax
from zoo_plugins.tasks.text.classifiers import Groups
from zoo_plugins.tasks.text.model import TextModel, text_model
from zoo_plugins.tasks.text.samples import overlong, sentence_samples, text_samples
from zoo_plugins.tasks.tokenization.tokenizer import Row
from zoo_plugins.tasks.tokenization.words import Word, find_words

_ANY_MASK = "[MASK]"
_WITH_A_BLANK = f"Paris is the {_ANY_MASK} of France."

_OUTSIDE = "O"
_OPENING = frozenset("BSU")
_CLOSING = frozenset("ELSU")
"""Prefixes of the BIO, BIOES and BILOU schemes."""

_LONGEST_ANSWER = 30
_EXAMPLE = '--text "Where does Ada live?" --text-pair "Ada lives in London."'

_OVERLAP = 128


class FillMask(Best):
    """The likeliest words for a blank in a text, and a list of those for several blanks."""

    def answer(self, context: TaskContext, item: Item) -> Any:
        model = text_model(context)
        text, mask = item.texts[0], _mask(model)
        between = text.replace(mask, _ANY_MASK).split(_ANY_MASK)
        answers: list[list[Prediction]] = []
        for row, places in _rows_with_masks(model, text):
            what = "a score for every word at every token"
            logits = model.output(model.run(row), ("logits", "prediction_logits"), 2, what)
            words = model.vocabulary_size or max(row.ids) + 1
            if logits.shape[1] < words or len(logits) < len(row.ids):
                raise model.lacks(what)
            for scores in softmax(logits[places]):
                blank = len(answers) + 1
                before, after = _ANY_MASK.join(between[:blank]), _ANY_MASK.join(between[blank:])
                answers.append(
                    [
                        _filled(model, token, float(scores[token]), before, after)
                        for token in best_first(scores, self.top_k)
                    ]
                )
        return answers[0] if len(answers) == 1 else answers

    def samples(self, context: TaskContext) -> Samples:
        model = text_model(context)
        return text_samples(
            model,
            [(_WITH_A_BLANK,), *((_blanked(text),) for text in SENTENCES[1:])],
            hard=[(_WITH_A_BLANK,), *((f"{text} {_ANY_MASK}!",) for text in ODD_TEXTS)],
            too_long=[(f"{_ANY_MASK} {text}",) for text in overlong(model)],
            row=lambda text: _rows_with_masks(model, text)[0][0],
        )

    def distance(self, expected: Any, found: Any) -> float:
        """The share of the blanks that get another word."""
        if isinstance(expected[0], dict):
            return best_differs(expected, found)
        return fmean(map(best_differs, expected, found))


def _blanked(text: str) -> str:
    words = text.split()
    words[len(words) // 2] = _ANY_MASK
    return " ".join(words)


def _filled(model: TextModel, token: int, score: float, before: str, after: str) -> Prediction:
    word = model.tokenizer.codec.word(token)
    is_ending = word.startswith("##") and word.strip("#")
    filled = before.rstrip() + word[2:] if is_ending else before + word
    return {"label": word, "score": score, "token": token, "text": filled + after}


def _mask(model: TextModel) -> str:
    if "mask_token" not in model.tokenizer.special:
        raise ZooError(
            f"the tokenizer of {model.model.name} has no mask token",
            "set mask_token in its tokenizer_config.json, or import it with `--tokenizer SOURCE`",
        )
    return model.tokenizer.special["mask_token"]


def _rows_with_masks(model: TextModel, text: str) -> list[tuple[Row, list[int]]]:
    """Rows that between them hold every mask, each with the places to read in it."""
    ids = model.tokenizer.codec.encode(text.replace(_ANY_MASK, _mask(model)))
    mask_id = model.tokenizer.special_id("mask_token")
    masks = [at for at, token in enumerate(ids) if token == mask_id]
    if not masks:
        raise UsageError(
            f"the text has no {_ANY_MASK} to fill", f'mark the blank: --text "{_WITH_A_BLANK}"'
        )
    room = min(model.room() or len(ids), len(ids))
    if room < len(ids):
        model.warn_of_cut(len(ids), room, " around each mask")
    rows = []
    while masks:
        start = max(min(masks[0] - room // 2, len(ids) - room), 0)
        row = model.tokenizer.join(ids[start : start + room])
        inside = [at for at in masks if at < start + room]
        rows.append((row, [at - start + row.texts[0].start for at in inside]))
        masks = masks[len(inside) :]
    return rows


class TokenClassification:
    """The entities of a text, as whole words in reading order."""

    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        model, text = text_model(context), item.texts[0]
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

    def samples(self, context: TaskContext) -> Samples:
        return sentence_samples(text_model(context))

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        keys = ("label", "start", "end")
        return unmatched_share(expected, found, lambda a, b: all(a[k] == b[k] for k in keys))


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
    parts = _windows(len(ids), model.room())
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


class QuestionAnswering(Best):
    """The spans of a context that answer a question."""

    def group(self, model: Model, texts: Sequence[str], pairs: Sequence[str]) -> Groups:
        return None if pairs else [texts]

    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        model = text_model(context)
        rows, passage = _rows_with_context(model, item.texts), item.texts[1]
        words = find_words(passage, model.tokenizer.codec.pieces(passage))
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
                if len(seen) == self.top_k:
                    break
        return [
            {"label": passage[start:end], "score": best[start, end], "start": start, "end": end}
            for start, end in sorted(best, key=best.__getitem__, reverse=True)[: self.top_k]
        ]

    def samples(self, context: TaskContext) -> Samples:
        return text_samples(text_model(context), PAIRS, [PAIRS[0], ODD_TEXTS], too_long=())

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        return best_differs(expected, found, ("start", "end"))


def _rows_with_context(model: TextModel, texts: Sequence[str]) -> list[tuple[int, Row]]:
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
        for part in _windows(len(context), width)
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


def _windows(length: int, width: int | None) -> list[range]:
    """Overlapping stretches of at most `width` tokens, which between them hold all."""
    if width is None or length <= width:
        return [range(length)]
    overlap = min(_OVERLAP, width // 2)
    starts = range(0, length - overlap, width - overlap)
    return [range(start, min(start + width, length)) for start in starts]
