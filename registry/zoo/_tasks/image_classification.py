"""The classes of a picture."""

from typing import Any

from zoo._tasks.media_graph import best_classes
from zoo._tasks.pictures.inputs import run_on_picture
from zoo._tasks.pictures.reading import read_picture
from zoo._tasks.scores import Prediction
from zoo._tasks.stored_model import Run
from zoo._types.model import Model


def predict(model: Model, run: Run, image: Any, top_k: int) -> list[Prediction]:
    return best_classes(run_on_picture(model, run, read_picture(image)), top_k)
