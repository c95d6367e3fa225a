"""Logits to scores, and scores to predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Prediction = dict[str, Any]
"""A `label` and a `score`, and whatever else the task has to say."""


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    scores: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return scores


def sigmoid(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def best_first(scores: Floats, count: int | None = None) -> list[int]:
    return [int(index) for index in np.argsort(-scores, kind="stable")[:count]]


def ranked_texts(texts: Sequence[str], scores: Floats) -> list[Prediction]:
    """Every text with its score and its place among those given."""
    return [
        {"label": texts[index], "score": float(scores[index]), "index": index}
        for index in best_first(scores)
    ]
