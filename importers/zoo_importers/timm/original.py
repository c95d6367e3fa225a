"""timm itself, as the reference for the graph and for the answers."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
from PIL import Image, ImageOps

from zoo.plugin import Item, ZooError
from zoo_importers.timm.network import Network

_TOP = 5


class Original:
    def __init__(self, network: Network) -> None:
        self.name, self._network = f"timm {timm.__version__}", network

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {self._network.output: self._call(torch.tensor(inputs["pixel_values"])).numpy()}

    def tokens(self, item: Item, settings: Mapping[str, Any]) -> Mapping[str, Sequence[int]]:
        return {}

    def answer(self, item: Item, settings: Mapping[str, Any]) -> Any:
        network, given = self._network, item.images[0]
        picture = Image.open(io.BytesIO(given) if isinstance(given, bytes) else given)
        if picture.has_transparency_data or picture.mode.startswith(("I", "F")):
            raise ZooError("zoo keeps drawings on a clear ground, and scales 16 bits to 8")
        mode = "L" if network.recipe["input_size"][0] == 1 else "RGB"
        upright = ImageOps.exif_transpose(picture).convert(mode)
        try:
            pixels = timm.data.create_transform(**network.recipe)(upright)
        except Exception as error:
            raise ZooError(f"its transform raised {type(error).__name__}: {error}") from error
        (values,) = self._call(pixels[None])
        if not network.classifies:
            return values.tolist()
        # A model that transformers fine-tuned says how its classes are scored.
        problem = network.document.get("problem_type")
        if problem != "regression":
            is_each_alone = problem == "multi_label_classification" or len(values) == 1
            values = values.sigmoid() if is_each_alone else values.softmax(0)
        best = zip(*values.topk(min(_TOP, len(values))), strict=True)
        return [{"label": network.labels[at], "score": float(score)} for score, at in best]

    def _call(self, pixels: Any) -> Any:
        try:
            with torch.inference_mode():
                return self._network(pixels)
        except Exception as error:
            raise ZooError(f"{self.name} raised {type(error).__name__}: {error}") from error
