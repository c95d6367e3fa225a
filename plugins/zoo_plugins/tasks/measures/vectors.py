"""Answers that are vectors, by the neighbours that a search among the items finds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.plugin import Figure, Findings, Item, Measure, TaskContext, UsageError
from zoo_plugins.tasks.measures.choices import Ranking

_NEIGHBOURS, _SHOWN = 10, 3
_ITEMS_FOR_A_NEIGHBOUR = 4
"""Among fewer, chance alone would find most of them."""
_TIE = 1e-6
_SAME_DIRECTION = 0.99
_SIMILARITIES_AT_ONCE = 2**22


class Vectors(Measure):
    def observe(self, context: TaskContext, item: Item, answer: Any, reference: Any) -> Any:
        if isinstance(answer[0], dict):  # A query with texts to rank.
            return answer
        vector = np.asarray(answer, np.float64)
        if vector.ndim == 2:  # Of tokens or patches
            vector = vector.mean(axis=0)
        elif vector.ndim > 2:  # A map for each channel
            vector = vector.reshape(len(vector), -1).mean(axis=1)
        return (vector / max(float(np.linalg.norm(vector)), 1e-30)).astype(np.float32)

    def compare(self, expected: Sequence[Any], found: Sequence[Any]) -> Findings:
        are_rankings = {isinstance(each, list) for each in expected}
        if len(are_rankings) > 1:
            raise UsageError(
                "some items are single texts and some are pairs, which no one figure covers",
                "compare each kind by itself",
            )
        if True in are_rankings:
            return Ranking().compare(expected, found)
        ours, theirs = np.stack(expected), np.stack(found)
        cosines = _cosines(ours, theirs) if ours.shape == theirs.shape else None
        figures = [] if cosines is None else [Figure("cosine", cosines.tolist(), is_share=False)]
        if count := min(_NEIGHBOURS, len(ours) // _ITEMS_FOR_A_NEIGHBOUR):
            return _by_neighbours(ours, theirs, count, figures)
        if cosines is None:
            raise UsageError(
                f"vectors of {ours.shape[1]} and {theirs.shape[1]} values are compared by their "
                f"neighbours, which takes at least {_ITEMS_FOR_A_NEIGHBOUR} items",
                "give more with --data",
            )
        same = (cosines >= _SAME_DIRECTION).tolist()
        return Findings(figures=figures, same=same, distances=(1 - cosines).clip(0, 1).tolist())


def _cosines(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Of unit vectors, from their distance, which keeps its digits where they are close."""
    cosines: np.ndarray = 1 - np.square(ours - theirs).sum(axis=1, dtype=np.float64) / 2
    return np.where(ours.any(axis=1) == theirs.any(axis=1), cosines, 0.0)


def _by_neighbours(
    ours: np.ndarray, theirs: np.ndarray, count: int, others: Sequence[Figure]
) -> Findings:
    recalls: list[float] = []
    same: list[bool] = []
    step = max(_SIMILARITIES_AT_ONCE // len(ours), 1)
    for start in range(0, len(ours), step):
        rows = np.arange(start, min(start + step, len(ours)))
        wanted, got = _similarities(ours, rows), _similarities(theirs, rows)
        # A neighbour counts if the first model puts it as near as its own: duplicates tie.
        least = np.partition(wanted, -count)[:, -count, None] - _TIE
        chosen = np.take_along_axis(wanted, np.argpartition(got, -count)[:, -count:], 1)
        recalls += (chosen >= least).mean(axis=1).tolist()
        same += (wanted[rows - start, got.argmax(axis=1)] >= wanted.max(axis=1) - _TIE).tolist()

    def nearest(vectors: np.ndarray, at: int) -> list[int]:
        return [int(each) for each in np.argsort(-_similarities(vectors, [at])[0])[:_SHOWN]]

    return Findings(
        figures=[Figure(f"recall_at_{count}", recalls), *others],
        same=same,
        distances=[(2 - recall - alike) / 2 for recall, alike in zip(recalls, same, strict=True)],
        leeway=2,
        related=lambda at: (nearest(ours, at), nearest(theirs, at)),
    )


def _similarities(vectors: np.ndarray, rows: Any) -> np.ndarray:
    """Of those rows to all the others."""
    similarities: np.ndarray = vectors[rows] @ vectors.T
    similarities[np.arange(len(similarities)), rows] = -np.inf
    return similarities
