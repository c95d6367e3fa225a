"""A picture as a vector, or as one vector for each patch."""

from typing import Any

from zoo._tasks.pictures.inputs import run_on_picture
from zoo._tasks.pictures.reading import read_picture
from zoo._tasks.stored_model import Run
from zoo._types.model import Model


def predict(model: Model, run: Run, image: Any, top_k: int) -> Any:
    outputs = run_on_picture(model, run, read_picture(image))
    return outputs.pick(outputs.rows(), ("image_embeds", "last_hidden_state"), "vectors").tolist()
