"""The objects in a picture, from the queries of DETR and its kin."""

from typing import Any

import numpy as np

from zoo._base.errors import ZooError
from zoo._tasks.pictures.inputs import run_on_picture
from zoo._tasks.pictures.reading import read_picture
from zoo._tasks.pictures.settings import picture_settings
from zoo._tasks.scores import Floats, Prediction, best_first, sigmoid, softmax
from zoo._tasks.stored_model import INPUTS_HINT, Run, class_names
from zoo._types.model import Model

_THRESHOLD = 0.5
_CORNERS = ("xmin", "ymin", "xmax", "ymax")

_WITH_NO_OBJECT_CLASS = ("Detr", "Yolos")
_MOST_BOXES = {"ConditionalDetr": 100, "DeformableDetr": 100, "RfDetr": None, "RTDetr": None}
"""The processors whose classes are scored one by one. None is as many as there are queries."""


def predict(model: Model, run: Run, image: Any, top_k: int) -> list[Prediction]:
    """Every object above the threshold: `top_k` limits classes, and would hide objects."""
    processor = picture_settings(model).processor
    if processor not in (*_WITH_NO_OBJECT_CLASS, *_MOST_BOXES):
        raise ZooError(
            f"zoo reads the boxes of DETR and its kin, and {model.name}'s processor is not theirs",
            INPUTS_HINT,
        )
    picture = read_picture(image)
    outputs = run_on_picture(model, run, picture)
    rows = {name: row for name, row in outputs.rows().items() if row.ndim == 2}
    named_boxes = {name: row for name, row in rows.items() if "box" in name and row.shape[1] == 4}
    boxes = outputs.pick(named_boxes, ("pred_boxes",), "pred_boxes")
    named_logits = {
        name: row for name, row in rows.items() if "logits" in name and len(row) == len(boxes)
    }
    scores = _scores(outputs.pick(named_logits, ("logits",), "logits for each box"), processor)
    labels = class_names(model, scores.shape[1])
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves]) * (picture.size * 2)
    best = best_first(scores.ravel(), _MOST_BOXES.get(processor) or len(scores))
    return [
        {
            "label": labels[label],
            "score": float(scores[query, label]),
            "box": dict(zip(_CORNERS, map(int, corners[query]), strict=True)),
        }
        for query, label in (divmod(at, len(labels)) for at in best)
        if scores[query, label] > _THRESHOLD
    ]


def _scores(logits: Floats, processor: str) -> Floats:
    # Under a softmax, no query has two classes above the threshold.
    return softmax(logits)[:, :-1] if processor in _WITH_NO_OBJECT_CLASS else sigmoid(logits)
