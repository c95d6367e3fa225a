"""The classes of a sound."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from zoo._base.events import note
from zoo._tasks.media_graph import Outputs, best_classes
from zoo._tasks.scores import Prediction
from zoo._tasks.sound.extractors import extractor_of
from zoo._tasks.sound.features import WINDOW_SECONDS, load_sound, longest_sound, run_on_sound
from zoo._tasks.sound.reading import Samples
from zoo._tasks.stored_model import Run, main_graph
from zoo._types.model import Model

# More than a window, since many clips last a moment over 30 s.
_WHOLE_SECONDS = 60


def predict(model: Model, run: Run, audio: Any, top_k: int) -> list[Prediction]:
    return best_classes(_heard(model, run, load_sound(model, audio)), top_k)


def _heard(model: Model, run: Run, samples: Samples) -> Outputs:
    """These models average over time, so long sound gets the mean of its parts' outputs."""
    extractor, longest = extractor_of(model), longest_sound(model, main_graph(model))
    rate = extractor.sampling_rate
    if extractor.cuts or len(samples) <= min(longest, _WHOLE_SECONDS * rate):
        return run_on_sound(model, run, samples)
    count = math.ceil(len(samples) / min(longest, WINDOW_SECONDS * rate))
    note(f"the scores are the mean of {count} parts of {len(samples) / count / rate:.1f} s")
    means: dict[str, np.ndarray] = {}
    for part in np.array_split(samples, count):
        outputs = run_on_sound(model, run, part)
        for name, row in outputs.rows().items():
            if np.squeeze(row).ndim <= 1:
                means[name] = means.get(name, 0) + row.astype(np.float64).reshape(1, -1) / count
    return replace(outputs, values=means, batch=1)
