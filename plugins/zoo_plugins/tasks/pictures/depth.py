"""How far away each pixel is."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from zoo.plugin import Item, Samples, TaskContext
from zoo_plugins.tasks.measures.pixels import Depths
from zoo_plugins.tasks.pictures.drawing import with_depth
from zoo_plugins.tasks.pictures.inputs import run_on_picture
from zoo_plugins.tasks.pictures.maps import resized
from zoo_plugins.tasks.pictures.reading import read_picture
from zoo_plugins.tasks.samples.media import photographs

Depth = dict[str, list[list[float]]]


@dataclass(frozen=True, kw_only=True)
class DepthEstimation:
    """The model's own values, in rows of the picture's size: metres, or larger for nearer."""

    nearest_size: bool = False

    def answer(self, context: TaskContext, item: Item) -> Depth:
        picture = read_picture(item.images[0])
        shape = (picture.height, picture.width)
        outputs = run_on_picture(
            context.model, context.run, picture, nearest_size=self.nearest_size
        )
        maps = {name: row.squeeze() for name, row in outputs.rows().items()}
        maps = {name: values for name, values in maps.items() if values.ndim == 2}
        depth = outputs.pick(maps, ("predicted_depth",), "one value for each pixel")
        return {"predicted_depth": resized(depth, shape, cubic=True).tolist()}

    def samples(self, context: TaskContext) -> Samples:
        return replace(photographs(), settings={"nearest_size": True})

    def distance(self, expected: Depth, found: Depth) -> float:
        ours, theirs = ([np.array(each["predicted_depth"])] for each in (expected, found))
        return Depths().compare(ours, theirs).distances[0]

    def draw(self, item: Item, answer: Depth) -> Image.Image:
        return with_depth(read_picture(item.images[0]), np.array(answer["predicted_depth"]))
