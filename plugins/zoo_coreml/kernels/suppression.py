"""Non-maximum suppression, as Apple specifies it and tests it on Core ML."""

import numpy as np

from zoo_coreml.kernels.table import Array, kernel


@kernel
def non_maximum_suppression(
    boxes: Array,
    scores: Array,
    iou_threshold: float,
    max_boxes: int,
    score_threshold: float | None = None,
    per_class_suppression: bool = False,
) -> tuple[Array, ...]:
    # From iOS 17 on it has no score threshold and no count, and the boxes are on the last axis.
    if score_threshold is None:
        turned = boxes.swapaxes(1, 2), scores.swapaxes(1, 2)
        kept_boxes, kept_scores, indices, _ = non_maximum_suppression(
            *turned, iou_threshold, max_boxes, -np.inf, per_class_suppression
        )
        return kept_boxes.swapaxes(1, 2), kept_scores.swapaxes(1, 2), indices

    indices = np.full((len(boxes), max_boxes), -1)
    for row, (places, confidences) in enumerate(zip(boxes, scores, strict=True)):
        best, labels = confidences.max(axis=1), confidences.argmax(axis=1)
        waiting = np.argsort(-best, kind="stable")
        # The best box stays, whatever it scores.
        waiting = waiting[: max(1, np.count_nonzero(best >= score_threshold))]
        for slot in range(max_boxes):
            if not len(waiting):
                break
            indices[row, slot], top, waiting = waiting[0], waiting[0], waiting[1:]
            close = _overlap(places[top], places[waiting]) > iou_threshold
            if per_class_suppression:
                close &= labels[waiting] == labels[top]
            waiting = waiting[~close]
    found = indices[..., None]
    kept = (np.where(found < 0, 0, np.take_along_axis(x, found, 1)) for x in (boxes, scores))
    return *kept, indices, (indices >= 0).sum(axis=1)


def _overlap(box: Array, others: Array) -> Array:
    """Intersection over union, of boxes that are a centre and a size."""
    low = np.maximum(box[:2] - box[2:] / 2, others[:, :2] - others[:, 2:] / 2)
    high = np.minimum(box[:2] + box[2:] / 2, others[:, :2] + others[:, 2:] / 2)
    shared = np.maximum(high - low, 0).prod(axis=1)
    return np.asarray(shared / (box[2:].prod() + others[:, 2:].prod(axis=1) - shared))
