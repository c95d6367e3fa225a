"""How far apart two answers are, from 0 to 1."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zoo_plugins.tasks.scores import Prediction

_LEAST_OVERLAP = 0.5


def best_differs(
    expected: Sequence[Prediction], found: Sequence[Prediction], keys: Sequence[str] = ("label",)
) -> float:
    """0 if the best predictions agree in these keys, and else 1."""
    ours, theirs = ([best[key] for best in each[:1] for key in keys] for each in (expected, found))
    return float(ours != theirs)


def unmatched_share(
    expected: Sequence[Prediction],
    found: Sequence[Prediction],
    match: Callable[[Prediction, Prediction], bool],
) -> float:
    """The predictions that have no partner on the other side: 1 minus the F1 score."""
    left = list(found)
    for wanted in expected:
        if partner := next((each for each in left if match(wanted, each)), None):
            left.remove(partner)
    total, pairs = len(expected) + len(found), len(found) - len(left)
    return 1 - 2 * pairs / total if total else 0.0


def is_same_object(one: Prediction, other: Prediction) -> bool:
    """The same class, in boxes that share half of their union."""
    first, second = (
        np.array([each["box"][corner] for corner in ("xmin", "ymin", "xmax", "ymax")])
        for each in (one, other)
    )
    shared = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    union = sum((box[2:] - box[:2]).clip(0).prod() for box in (first, second)) - shared
    return bool(one["label"] == other["label"] and shared >= _LEAST_OVERLAP * union)


def cosine_distance(expected: Any, found: Any) -> float:
    """1 minus the cosine. Vectors at a right angle are as far apart as any."""
    if expected == found:
        return 0.0
    first, second = np.ravel(expected), np.ravel(found)
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    if first.shape != second.shape or not lengths:
        return 1.0
    return float(np.clip(1 - first @ second / lengths, 0, 1))


def word_error_rate(expected: str, found: str) -> float:
    """The words to add, drop or change, for each expected word."""
    wanted = expected.split()
    return min(word_edits(wanted, found.split()) / max(len(wanted), 1), 1.0)


def word_edits(expected: Sequence[str], found: Sequence[str]) -> int:
    words = np.array(found, object)
    places = edits = np.arange(len(words) + 1)
    for count, word in enumerate(expected, 1):
        ending_here = np.append(count, np.minimum(edits[1:] + 1, edits[:-1] + (words != word)))
        edits = np.minimum.accumulate(ending_here - places) + places  # With words added after.
    return int(edits[-1])
