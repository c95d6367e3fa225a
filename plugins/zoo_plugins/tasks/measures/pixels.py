"""Answers with a value for each pixel: masks, and depth."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from zoo.plugin import Figure, Findings, Item, Measure, TaskContext
from zoo_plugins.tasks.pictures.maps import decoded
from zoo_plugins.tasks.scores import Prediction

_LARGEST_GRID = 96
_ALIKE = 0.95
"""Two answers are the same if this share of their pixels is, since edges always move a little."""
_NEAR = 0.05
"""Of the range of a picture's depths."""


class Masks(Measure):
    def compare(
        self, expected: Sequence[Sequence[Prediction]], found: Sequence[Sequence[Prediction]]
    ) -> Findings:
        shares, overlaps, covered = zip(*map(_agreement, expected, found), strict=True)
        # Pictures in which neither finds anything do not flatter the figures.
        weights = covered if any(covered) else None
        return _findings(Figure("same_pixels", shares, weights), Figure("iou", overlaps, weights))


def _agreement(
    expected: Sequence[Prediction], found: Sequence[Prediction]
) -> tuple[float, float, float]:
    """Of the pixels in any mask, the share in a pair of partners; their mean IoU; and the cover."""
    ours, theirs = (
        [(each["label"], _grid(decoded(each["mask"]), 4 * _LARGEST_GRID)) for each in answer]
        for answer in (expected, found)
    )
    anywhere = np.any([mask for _, mask in (*ours, *theirs)], axis=0)
    if not anywhere.any():
        return 1.0, 1.0, 0.0
    shared, overlaps = 0, []
    for label, mask in ours:
        rivals = {at: (mask & m).sum() for at, (name, m) in enumerate(theirs) if name == label}
        at = max(rivals, key=rivals.__getitem__, default=None)
        if at is None or not rivals[at]:
            overlaps += [0.0] * bool(mask.any())
        else:
            shared += rivals[at]
            overlaps.append(rivals[at] / (mask | theirs.pop(at)[1]).sum())
    overlaps += [0.0 for _, mask in theirs if mask.any()]
    return float(shared / anywhere.sum()), fmean(overlaps), float(anywhere.mean())


class Depths(Measure):
    """Errors count against the range of a picture's depths, since a relative depth has no unit."""

    def observe(self, context: TaskContext, item: Item, answer: Any, reference: Any) -> Any:
        return _grid(np.array(answer["predicted_depth"], np.float32), _LARGEST_GRID).copy()

    def compare(self, expected: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> Findings:
        shares, errors = [], []
        for ours, theirs in zip(expected, found, strict=True):
            gaps = np.abs(ours - theirs) / max(np.ptp(ours), 1e-3 * np.abs(ours).max(), 1e-12)
            shares.append(float((gaps <= _NEAR).mean()))
            errors.append(float(gaps.mean()))
        return _findings(Figure("same_depth", shares), Figure("depth_error", errors))


def _grid(values: np.ndarray, most: int) -> np.ndarray:
    rows, columns = (math.ceil(side / most) for side in values.shape)
    return values[::rows, ::columns]


def _findings(first: Figure, second: Figure) -> Findings:
    return Findings(
        figures=[first, second],
        same=[share >= _ALIKE for share in first.values],
        distances=[1 - share for share in first.values],
    )
