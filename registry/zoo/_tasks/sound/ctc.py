"""Speech to text with a model that scores every character in every frame."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from zoo._base.errors import ZooError
from zoo._tasks.sound.alphabet import read_alphabet
from zoo._tasks.sound.extractors import extractor_of
from zoo._tasks.sound.features import WINDOW_SECONDS, load_sound, longest_sound, run_on_sound
from zoo._tasks.sound.reading import Samples
from zoo._tasks.stored_model import Run, main_graph, model_config
from zoo._types.model import Model

_MARGINS_IN_A_WINDOW = 6
_USUAL_FRAME = 320


def transcribe(model: Model, run: Run, audio: Any) -> str:
    alphabet = read_alphabet(model)
    return alphabet.text(_best_ids(model, run, load_sound(model, audio)))


def _best_ids(model: Model, run: Run, samples: Samples) -> Iterator[int]:
    """Long sound is heard in overlapping windows, and each frame taken where it has context."""
    frame, window = _frame_length(model), longest_sound(model, main_graph(model))
    window = min(window, WINDOW_SECONDS * extractor_of(model).sampling_rate)
    margin = max(window // _MARGINS_IN_A_WINDOW // frame, 1)
    step = window // frame - 2 * margin
    if step < 1 and len(samples) > window:
        raise ZooError(
            f"{model.name} takes only {window} samples at once",
            "import it again with more samples, or without `--dim`",
        )
    for first in itertools.count(0, step):
        part = samples[first * frame : first * frame + window]
        is_last = first * frame + window >= len(samples)
        outputs = run_on_sound(model, run, part)
        scores = {name: row for name, row in outputs.rows().items() if row.ndim == 2}
        scores.pop("last_hidden_state", None)
        ids = outputs.pick(scores, ("logits",), "scores for each frame").argmax(axis=1)
        end = math.ceil(len(part) / frame) if is_last else margin + step
        yield from ids[margin if first else 0 : end].tolist()
        if is_last:
            return


def _frame_length(model: Model) -> int:
    """The samples from one frame of scores to the next."""
    config = model_config(model)
    strides = config.get("conv_stride") or [_USUAL_FRAME]
    try:
        length = math.prod(map(int, strides))
        if config.get("add_adapter"):
            length *= int(config.get("adapter_stride", 2)) ** min(
                int(config.get("num_adapter_layers", 1)), 16
            )
    except (TypeError, ValueError) as error:
        raise ZooError(
            f"the strides in {model.name}'s config.json are no numbers: {error}",
            "repair the file at the source, then run `zoo import SOURCE --force`",
        ) from error
    return max(int(length), 1)
