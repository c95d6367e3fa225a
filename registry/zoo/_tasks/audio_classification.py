"""The classes of a sound."""

from typing import Any

from zoo._model import Model
from zoo._tasks.media_graph import best_classes
from zoo._tasks.scores import Prediction
from zoo._tasks.sound.features import load_sound, run_on_sound
from zoo._tasks.stored_model import Run


def predict(model: Model, run: Run, audio: Any, top_k: int) -> list[Prediction]:
    return best_classes(run_on_sound(model, run, load_sound(model, audio)), top_k)
