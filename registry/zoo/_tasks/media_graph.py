"""Runs a graph on one picture or sound, and reads its outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo._base.errors import ZooError
from zoo._tasks.media_settings import bad_settings, stored_settings
from zoo._tasks.scores import Floats, Prediction, best_first, sigmoid, softmax
from zoo._tasks.stored_model import INPUTS_HINT, class_names, model_config
from zoo._types.model import DimRange, GraphInfo, Model, TensorInfo

_ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "softmax": softmax,
    "sigmoid": sigmoid,
    "none": np.asarray,
}


def content_and_mask(graph: GraphInfo, what: str) -> tuple[TensorInfo, TensorInfo | None]:
    """The input that takes the picture or sound, and the one that marks its padding."""
    masks = [each for each in graph.inputs if "mask" in each.name.lower()]
    contents = [each for each in graph.inputs if each not in masks]
    if len(graph.inputs) == 1:
        return graph.inputs[0], None
    if len(contents) != 1 or len(masks) != 1:
        names = ", ".join(each.name for each in graph.inputs) or "none"
        raise ZooError(f"{what} alone cannot fill the model's inputs: {names}", INPUTS_HINT)
    return contents[0], masks[0]


def allowed_sizes(graph: GraphInfo, size: int | str | None) -> DimRange:
    if isinstance(size, str):
        return graph.dims.get(size, DimRange())
    return DimRange(size, size) if size and size > 0 else DimRange()


@dataclass(frozen=True)
class Outputs:
    """What a graph gave for a batch of copies of one input."""

    model: Model
    values: Mapping[str, Any]
    batch: int

    def rows(self) -> dict[str, np.ndarray]:
        """The floating-point outputs, without the batch axis."""
        return {
            name: value[0] if value.ndim > 1 and len(value) == self.batch else value
            for name, value in self.values.items()
            if isinstance(value, np.ndarray) and value.dtype.kind in "fV" and value.size
        }

    def pick(self, fitting: Mapping[str, np.ndarray], names: Sequence[str], what: str) -> Floats:
        """Of the outputs that fit, the one with one of these names, or else the first."""
        if not fitting:
            raise ZooError(
                f"{self.model.task} needs {what}, but {self.model.name} gives "
                + ", ".join(self.values),
                f"import it again with another `--task`, or {INPUTS_HINT}",
            )
        name = next((name for name in names if name in fitting), next(iter(fitting)))
        values = fitting[name].astype(np.float64)
        if not (values < np.inf).all():
            raise ZooError(
                f"{self.model.name} gave NaN or infinity in {name}",
                f"check it with `zoo verify {self.model.name}`, or try another backend",
            )
        return values


def best_classes(outputs: Outputs, top_k: int) -> list[Prediction]:
    if by_label := _scores_by_label(outputs):
        labels = [str(label) for label in by_label]
        scores = outputs.pick({"its scores": np.array(list(by_label.values()))}, (), "scores")
    else:
        vectors = {
            name: row.ravel()
            for name, row in outputs.rows().items()
            if np.squeeze(row).ndim <= 1 and name != "pooler_output"
        }
        scores = outputs.pick(vectors, ("logits",), "a score for each class")
        scores = _ACTIVATIONS[_activation(outputs.model, scores, "logits" in vectors)](scores)
        labels = class_names(outputs.model, len(scores))
    return [{"label": labels[at], "score": float(scores[at])} for at in best_first(scores, top_k)]


def _scores_by_label(outputs: Outputs) -> dict[Any, float] | None:
    """A classifier that ends in ZipMap gives a map from label to probability for each row."""
    for value in outputs.values.values():
        first = value[0] if isinstance(value, list) and value else value
        if isinstance(first, dict):
            return first
    return None


def _activation(model: Model, scores: Floats, are_logits: bool) -> str:
    settings = stored_settings(model, "image_processor", "feature_extractor") or {}
    if stated := settings.get("function_to_apply"):
        if str(stated) not in _ACTIVATIONS:
            raise bad_settings(model, f"function_to_apply is none of {', '.join(_ACTIVATIONS)}")
        return str(stated)
    problem = model_config(model).get("problem_type")
    sums_to_one = len(scores) > 1 and scores.min() >= 0 and abs(scores.sum() - 1) < 5e-3
    if problem == "regression" or (sums_to_one and not are_logits):
        return "none"
    return "sigmoid" if problem == "multi_label_classification" or len(scores) == 1 else "softmax"
