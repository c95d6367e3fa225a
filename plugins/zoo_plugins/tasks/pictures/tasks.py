"""The tasks that score a picture: its classes, its vectors, and the objects in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from zoo.plugin import Item, Samples, TaskContext, UsageError, ZooError
from zoo_plugins.tasks.distances import (
    best_differs,
    cosine_distance,
    is_same_object,
    unmatched_share,
)
from zoo_plugins.tasks.media import best_classes
from zoo_plugins.tasks.multimodal.matching import picture_vector
from zoo_plugins.tasks.pictures.drawing import with_boxes
from zoo_plugins.tasks.pictures.inputs import run_on_picture
from zoo_plugins.tasks.pictures.reading import read_picture
from zoo_plugins.tasks.pictures.settings import picture_settings
from zoo_plugins.tasks.samples.media import photographs
from zoo_plugins.tasks.scores import Best, Floats, Prediction, best_first, sigmoid, softmax
from zoo_plugins.tasks.stored_model import INPUTS_HINT, class_names

_CORNERS = ("xmin", "ymin", "xmax", "ymax")

_WITH_NO_OBJECT_CLASS = ("Detr", "Yolos")
_MOST_BOXES = {"ConditionalDetr": 100, "DeformableDetr": 100, "RfDetr": None, "RTDetr": None}
"""The processors whose classes are scored one by one. None is as many as there are queries."""


class ImageClassification(Best):
    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        outputs = run_on_picture(context.model, context.run, read_picture(item.images[0]))
        return best_classes(outputs, self.top_k)

    def samples(self, context: TaskContext) -> Samples:
        return photographs()

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        return best_differs(expected, found)


class ImageFeatureExtraction:
    """A picture as a vector, or as one vector for each patch."""

    def answer(self, context: TaskContext, item: Item) -> Any:
        if context.model.graphs[-1].name == "vision_model":
            return picture_vector(context, item.images[0]).tolist()
        outputs = run_on_picture(context.model, context.run, read_picture(item.images[0]))
        names = ("image_embeds", "last_hidden_state")
        return outputs.pick(outputs.rows(), names, "vectors").tolist()

    def samples(self, context: TaskContext) -> Samples:
        return photographs()

    def distance(self, expected: Any, found: Any) -> float:
        return cosine_distance(expected, found)


@dataclass(frozen=True, kw_only=True)
class ObjectDetection:
    """Every object above the threshold, from the queries of DETR and its kin."""

    threshold: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise UsageError(f"threshold is {self.threshold:g}", "give a score from 0 to 1")

    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        model = context.model
        processor = picture_settings(model).processor
        if processor not in (*_WITH_NO_OBJECT_CLASS, *_MOST_BOXES):
            raise ZooError(
                f"zoo reads the boxes of DETR and its kin, and {model.name} has another processor",
                INPUTS_HINT,
            )
        picture = read_picture(item.images[0])
        outputs = run_on_picture(model, context.run, picture)
        rows = {name: row for name, row in outputs.rows().items() if row.ndim == 2}
        named_boxes = {
            name: row for name, row in rows.items() if "box" in name and row.shape[1] == 4
        }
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
            if scores[query, label] > self.threshold
        ]

    def samples(self, context: TaskContext) -> Samples:
        return photographs()

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        return unmatched_share(expected, found, is_same_object)

    def draw(self, item: Item, answer: list[Prediction]) -> Image.Image:
        return with_boxes(read_picture(item.images[0]), answer)


def _scores(logits: Floats, processor: str) -> Floats:
    if processor not in _WITH_NO_OBJECT_CLASS:
        return sigmoid(logits)
    scores = softmax(logits)[:, :-1]
    # Such a query is one object, however low the threshold.
    return np.where(np.arange(scores.shape[1]) == scores.argmax(axis=1)[:, None], scores, 0)
