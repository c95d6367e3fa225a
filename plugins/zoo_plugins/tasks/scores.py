"""Logits to scores, and scores to predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.plugin import UsageError

Floats = NDArray[np.float64]
Prediction = dict[str, Any]
"""A `label` and a `score`, and whatever else the task has to say."""


@dataclass(frozen=True, kw_only=True)
class Best:
    """A task that gives its likeliest answers."""

    top_k: int = 5

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise UsageError(f"top_k is {self.top_k}", "ask for 1 or more answers")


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
