"""The class of each pixel, or the objects that the pixels belong to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image

from zoo.plugin import Item, Model, Samples, TaskContext, UsageError, ZooError
from zoo_plugins.tasks.measures.pixels import Masks
from zoo_plugins.tasks.media import Outputs
from zoo_plugins.tasks.pictures.drawing import with_masks
from zoo_plugins.tasks.pictures.inputs import run_on_picture
from zoo_plugins.tasks.pictures.maps import encoded, resized, winners
from zoo_plugins.tasks.pictures.reading import read_picture
from zoo_plugins.tasks.pictures.settings import picture_settings
from zoo_plugins.tasks.pictures.sizing import Shape
from zoo_plugins.tasks.samples.media import photographs
from zoo_plugins.tasks.scores import Floats, Prediction, sigmoid, softmax
from zoo_plugins.tasks.stored_model import INPUTS_HINT, class_names, model_config

_WITH_QUERIES = ("Detr", "Mask2Former", "MaskFormer")
_MASK2FORMER_GRID = (384, 384)


@dataclass(frozen=True, kw_only=True)
class ImageSegmentation:
    """A model with queries finds objects, unless `subtask` is semantic. Others find classes."""

    subtask: Literal["semantic", "instance", "panoptic"] | None = None
    threshold: float = 0.9
    mask_threshold: float = 0.5
    overlap_mask_area_threshold: float = 0.5
    nearest_size: bool = False

    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        model = context.model
        processor = picture_settings(model).processor
        self._check_subtask(model, processor)
        picture = read_picture(item.images[0])
        shape = (picture.height, picture.width)
        outputs = run_on_picture(model, context.run, picture, nearest_size=self.nearest_size)
        if processor not in _WITH_QUERIES:
            return _classes(model, _class_maps(outputs), shape)
        scores, masks = _queries(outputs, processor)
        if self.subtask == "semantic":
            return _classes(model, np.tensordot(scores[:, :-1].T, masks, 1), shape)
        labels = class_names(model, scores.shape[1] - 1)
        return list(self._objects(labels, scores, masks, shape))

    def samples(self, context: TaskContext) -> Samples:
        return replace(photographs(), settings={"nearest_size": True})

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        return Masks().compare([expected], [found]).distances[0]

    def draw(self, item: Item, answer: list[Prediction]) -> Image.Image:
        return with_masks(read_picture(item.images[0]), answer)

    def _check_subtask(self, model: Model, processor: str) -> None:
        if processor not in _WITH_QUERIES and self.subtask not in (None, "semantic"):
            raise UsageError(
                f"{model.name} scores classes, so it has no {self.subtask} segmentation",
                "leave out subtask",
            )
        if self.subtask == "instance" and processor != "Detr":
            raise UsageError(
                f"transformers lays {processor}'s instances over each other in no defined order, "
                "so zoo has no subtask instance for it",
                "leave out subtask: panoptic also gives each object its own mask",
            )

    def _objects(
        self, labels: list[str], scores: Floats, masks: Floats, shape: Shape
    ) -> Iterator[Prediction]:
        """A pixel goes to the query that is surest of it. One that loses too many is dropped."""
        classes, best = scores.argmax(axis=1), scores.max(axis=1)
        kept = (classes < len(labels)) & (best > self.threshold)
        if not kept.any():
            return
        claims = masks[kept] * best[kept, None, None]
        owners = winners(claims, shape)
        for at, (label, score) in enumerate(zip(classes[kept], best[kept], strict=True)):
            won = np.count_nonzero(mask := owners == at)
            claimed = won and np.count_nonzero(resized(claims[at], shape) >= self.mask_threshold)
            if claimed and won / claimed > self.overlap_mask_area_threshold:
                yield _segment(labels[label], float(score), mask)


def _class_maps(outputs: Outputs) -> Floats:
    rows = outputs.rows()
    if {"masks_queries_logits", "pred_masks"} & rows.keys():
        raise ZooError(
            f"zoo reads the masks of DETR and MaskFormer's kin, and {outputs.model.name} has "
            "another processor",
            INPUTS_HINT,
        )
    # A lone map is a matte or a sigmoid, of which the best class would say nothing.
    fitting = {name: row for name, row in rows.items() if row.ndim == 3 and len(row) > 1}
    maps = outputs.pick(fitting, ("logits",), "a map for each of two or more classes")
    count = len(outputs.model.labels or model_config(outputs.model).get("id2label") or ())
    return maps.transpose(2, 0, 1) if len(maps) != count == maps.shape[2] else maps


def _queries(outputs: Outputs, processor: str) -> tuple[Floats, Floats]:
    """For each query, the chance of each class and then of none, and that of each pixel."""
    rows = outputs.rows()

    def one_of(*names: str) -> Floats:
        return outputs.pick({name: rows[name] for name in names if name in rows}, names, names[0])

    masks = one_of("masks_queries_logits", "pred_masks")
    if processor == "Mask2Former":
        masks = resized(masks, _MASK2FORMER_GRID)
    return softmax(one_of("class_queries_logits", "logits")), sigmoid(masks)


def _classes(model: Model, maps: np.ndarray, shape: Shape) -> list[Prediction]:
    labels, found = class_names(model, len(maps)), winners(maps, shape)
    present = np.flatnonzero(np.bincount(found.ravel()))
    return [_segment(labels[at], None, found == at) for at in present]


def _segment(label: str, score: float | None, mask: np.ndarray) -> Prediction:
    counts = (mask.sum(axis=0), mask.sum(axis=1))
    return {
        "label": label,
        "score": score,
        "area": float(counts[0].sum() / mask.size),
        "centre": [float(np.average(np.arange(len(each)), weights=each)) for each in counts],
        "mask": encoded(mask),
    }
