"""Answers that choose: a class, a word for a blank, a span, or an order of passages."""

from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from zoo.plugin import Figure, Findings, Measure
from zoo_plugins.tasks.scores import Prediction

Ranked = Sequence[Prediction]
"""The best first."""

_SURE = 0.5
_RIVALS = 32


class Classes(Measure):
    def compare(self, expected: Sequence[Ranked], found: Sequence[Ranked]) -> Findings:
        if len({each["label"] for answer in expected for each in answer}) == 1 < len(expected):
            # A model with one output always has the same class: its score is its answer.
            return Ranking().compare(expected, found)
        same, distances = _choices(expected, found, lambda best: best["label"].casefold())
        sure = [float(answer[0]["score"] > _SURE) for answer in expected]
        figures = [Figure("same_class", same), Figure("same_class_when_sure", same, sure)]
        return Findings(figures=figures, same=same, distances=distances)


class Blanks(Measure):
    def compare(self, expected: Sequence[Any], found: Sequence[Any]) -> Findings:
        items = [
            _choices(_blanks(ours), _blanks(theirs), lambda best: best["label"].strip())
            for ours, theirs in zip(expected, found, strict=True)
        ]
        shares, counts = zip(*((fmean(same), len(same)) for same, _ in items), strict=True)
        return Findings(
            figures=[Figure("same_word", shares, counts)],
            same=[share == 1 for share in shares],
            distances=[max(distances) for _, distances in items],
            leeway=2,
        )


def _blanks(answer: Any) -> Sequence[Ranked]:
    return [answer] if isinstance(answer[0], dict) else list(answer)


class Spans(Measure):
    def compare(self, expected: Sequence[Ranked], found: Sequence[Ranked]) -> Findings:
        same, distances = _choices(expected, found, lambda best: (best["start"], best["end"]))
        overlaps = [_overlap(*pair) for pair in zip(expected, found, strict=True)]
        figures = [Figure("same_span", same), Figure("span_overlap", overlaps)]
        return Findings(figures=figures, same=same, distances=distances)


def _overlap(expected: Ranked, found: Ranked) -> float:
    ours, theirs = (
        {at for best in each[:1] for at in range(best["start"], best["end"])}
        for each in (expected, found)
    )
    return len(ours & theirs) / len(ours | theirs) if ours | theirs else 1.0


class Ranking(Measure):
    """The pairs of passages that stay in order. A lone score is held against other items'."""

    def compare(self, expected: Sequence[Ranked], found: Sequence[Ranked]) -> Findings:
        ours, theirs = ([_in_given_order(answer) for answer in each] for each in (expected, found))
        tops = np.array([[scores.max() for scores in each] for each in (ours, theirs)])
        shares, same = [], []
        for at, (first, second) in enumerate(zip(ours, theirs, strict=True)):
            if len(first) > 1 and len(first) == len(second):
                pairs = np.triu_indices(len(first), 1)
                gaps = [np.subtract.outer(scores, scores)[pairs] for scores in (first, second)]
                same.append(bool(first.argmax() == second.argmax()))
            else:
                rivals = (at + np.arange(1, min(len(ours), _RIVALS + 1))) % len(ours)
                gaps = list(tops[:, rivals] - tops[:, at, None])
                same.append(bool(abs(tops[0, at] - tops[1, at]) <= 0.1 * tops[0].std() + 1e-4))
            # What the first model cannot tell apart may fall either way.
            kept = (np.sign(gaps[0]) == np.sign(gaps[1])) | (np.abs(gaps[0]) < 1e-6)
            shares.append(float(kept.mean()) if kept.size else float(same[-1]))
        changes = Figure("score_change", np.abs(tops[0] - tops[1]).tolist(), is_share=False)
        return Findings(
            figures=[Figure("same_order", shares), changes],
            same=same,
            distances=[1 - share for share in shares],
        )


def _in_given_order(answer: Ranked) -> np.ndarray:
    return np.array([each["score"] for each in sorted(answer, key=lambda p: p.get("index", 0))])


def _choices(
    expected: Sequence[Ranked], found: Sequence[Ranked], key: Callable[[Prediction], Hashable]
) -> tuple[list[bool], list[float]]:
    """Another choice is at least 0.5 away, and further the more the score of the first moves."""
    same, distances = [], []
    for ours, theirs in zip(expected, found, strict=True):
        same.append([*map(key, ours[:1])] == [*map(key, theirs[:1])])
        scores = {key(each): each["score"] for each in theirs}
        moved = sum(abs(best["score"] - scores.get(key(best), 0.0)) for best in ours[:1])
        distances.append((min(moved, 1.0) + (not same[-1])) / 2)
    return same, distances
