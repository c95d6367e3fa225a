"""CLIP and its kin, which put pictures and texts into one space."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zoo.plugin import Item, Model, Samples, TaskContext, UsageError, ZooError, note
from zoo_plugins.tasks.distances import best_differs, cosine_distance
from zoo_plugins.tasks.labels import distinct_labels, hypothesis
from zoo_plugins.tasks.media import Outputs
from zoo_plugins.tasks.samples.media import photographs
from zoo_plugins.tasks.samples.texts import ODD_TEXTS
from zoo_plugins.tasks.scores import Floats, best_first, sigmoid, softmax
from zoo_plugins.tasks.stored_model import model_config, named_graph, read_json
from zoo_plugins.tasks.text.graph import sizes
from zoo_plugins.tasks.text.model import text_model

_SIGLIP_TOKENS = 64
_MOST_REMEMBERED = 4096
_SAMPLE_LABELS = (
    *("an animal", "a hand tool", "a building", "food or drink", "a flower", "a ball"),
    *("a vehicle", "space travel", "books or pencils", "solar panels"),
)


@dataclass(frozen=True, kw_only=True)
class ZeroShotImageClassification:
    """`labels` by how well each fits a picture. Without any, the vector of a picture or a text."""

    labels: str | Sequence[str] | None = None
    hypothesis_template: str = "This is a photo of {}."

    def __post_init__(self) -> None:
        hypothesis(self.hypothesis_template, "a label")
        if self.labels is not None:
            distinct_labels(self.labels)

    def answer(self, context: TaskContext, item: Item) -> Any:
        if item.texts and item.images:
            raise UsageError(
                f"{context.model.name} takes a picture or a text, and was given both",
                "give each text to match as `--label`, with `--set hypothesis_template={}`",
            )
        if item.texts:
            if self.labels:
                note("labels are chosen only for a picture, so this is the text's vector")
            return text_vector(context, item.texts[0]).tolist()
        picture = picture_vector(context, item.images[0])
        if not self.labels:
            return picture.tolist()
        labels = distinct_labels(self.labels)
        texts = [_remembered(context, hypothesis(self.hypothesis_template, x)) for x in labels]
        scores = _scores(context.model, _unit(np.stack(texts)) @ _unit(picture))
        return [{"label": labels[at], "score": float(scores[at])} for at in best_first(scores)]

    def samples(self, context: TaskContext) -> Samples:
        found = photographs()
        hard = [*found.hard, *(Item(texts=(text,)) for text in ODD_TEXTS)]
        return replace(found, settings={"labels": list(_SAMPLE_LABELS)}, hard=hard)

    def distance(self, expected: Any, found: Any) -> float:
        return (best_differs if isinstance(expected[0], dict) else cosine_distance)(expected, found)


def picture_vector(context: TaskContext, image: Any) -> Floats:
    from zoo_plugins.tasks.pictures.inputs import picture_inputs  # Text needs no Pillow.

    graph = named_graph(context.model, "vision_model")
    inputs = picture_inputs(context.model, graph, image)
    outputs = Outputs(context.model, context.run(graph.name, inputs), len(inputs["pixel_values"]))
    return outputs.pick(outputs.rows(), ("image_embeds",), "a vector")


def text_vector(context: TaskContext, text: str) -> Floats:
    model, graph = text_model(context), named_graph(context.model, "text_model")
    inputs = model.arrays(row := model.row(text))
    if _is_siglip(context.model):  # It reads its vector at the last place, even in the padding.
        padding = model.tokenizer.special_id("pad_token") or 0
        length = min(_SIGLIP_TOKENS, sizes(graph, 1).high or _SIGLIP_TOKENS)
        row = model.tokenizer.join(row.ids[row.texts[0]][: model.room(limit=length)])
        for name, rows in inputs.items():
            inputs[name] = np.full((len(rows), length), padding * (name == "input_ids"), rows.dtype)
            inputs[name][:, : len(row.ids)] = row.ids if name == "input_ids" else 1
    return model.finite(context.run(graph.name, inputs)["text_embeds"][0])


def _remembered(context: TaskContext, text: str) -> Floats:
    """Many pictures are held against the same labels."""
    known = context.once(_known_vectors) if context.remembers else {}
    if (vector := known.get(text)) is None:
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        vector = known[text] = text_vector(context, text)
    return vector


def _known_vectors(_: TaskContext) -> dict[str, Floats]:
    return {}


def _scores(model: Model, cosines: Floats) -> Floats:
    numbers = read_json(model.assets / "logits_config.json")
    if "scale" not in numbers:
        raise ZooError(
            f"{model.name} has no logits_config.json, so nothing says how sure a cosine is",
            "import the checkpoint that it was exported from",
        )
    logits = cosines * numbers["scale"] + numbers.get("bias", 0)
    return sigmoid(logits) if _is_siglip(model) else softmax(logits)


def _is_siglip(model: Model) -> bool:
    return "siglip" in str(model_config(model).get("model_type"))


def _unit(vectors: Floats) -> Floats:
    units: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30)
    return units
