"""The tasks that listen: the classes of a sound, and the words of speech."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.plugin import Item, Model, Run, Samples, TaskContext, UsageError, note
from zoo_plugins.tasks.distances import best_differs
from zoo_plugins.tasks.generation import whisper
from zoo_plugins.tasks.generation.settings import SpeechOptions
from zoo_plugins.tasks.generation.tasks import Writing, taking
from zoo_plugins.tasks.generation.writer import Writer
from zoo_plugins.tasks.media import Outputs, best_classes
from zoo_plugins.tasks.samples.media import speech
from zoo_plugins.tasks.scores import Best, Prediction
from zoo_plugins.tasks.sound import ctc
from zoo_plugins.tasks.sound.extractors import extractor_of
from zoo_plugins.tasks.sound.features import (
    WINDOW_SECONDS,
    load_sound,
    longest_sound,
    run_on_sound,
    sound_inputs,
)
from zoo_plugins.tasks.sound.reading import Waveform
from zoo_plugins.tasks.stored_model import main_graph, model_config

# More than a window, since many clips last a moment over 30 s.
_WHOLE_SECONDS = 60
_OF_WHISPER = ("language", "task", "return_timestamps")


class AudioClassification(Best):
    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        model = context.model
        outputs = _heard(model, context.run, load_sound(model, item.sounds[0]))
        return best_classes(outputs, self.top_k)

    def samples(self, context: TaskContext) -> Samples:
        return speech()

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        return best_differs(expected, found)


def _heard(model: Model, run: Run, samples: Waveform) -> Outputs:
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


class SpeechRecognition(Writing):
    """By a decoder where the model has one, and else from its scores for each frame."""

    __init__ = taking(SpeechOptions)

    def answer(self, context: TaskContext, item: Item) -> str | dict[str, Any]:
        model, given = context.model, self.given
        if model_config(model).get("model_type") != "whisper":
            self._refuse(model, _OF_WHISPER, "is no Whisper")
        if any(graph.name == "decoder" for graph in model.graphs):
            if given.get("return_timestamps"):  # The answer is then more than a text.
                context = replace(context, on_text=None)
            return transcribe(Writer(context, given), item.sounds[0])
        self._refuse(model, {*given} - {"max_new_tokens", "top_k", "seed"}, "has no decoder")
        return ctc.transcribe(model, context.run, item.sounds[0])

    def samples(self, context: TaskContext) -> Samples:
        return self.repeatable(context, speech())

    def distance(self, expected: Any, found: Any) -> float:
        texts = (each if isinstance(each, str) else each["text"] for each in (expected, found))
        return super().distance(*texts)

    def _refuse(self, model: Model, names: Iterable[str], why: str) -> None:
        for name in sorted(names):
            if self.given.get(name) not in (None, getattr(SpeechOptions, name)):
                raise UsageError(f"{model.name} {why}, so it takes no {name}", "leave it out")


def transcribe(writer: Writer, audio: object) -> str | dict[str, Any]:
    model, encoder = writer.model.model, writer.graph("encoder")
    samples = load_sound(model, audio)
    if writer.model.config.get("model_type") == "whisper":
        return whisper.transcribe(writer, samples)
    if len(samples) > (longest := longest_sound(model, encoder)):
        rate = extractor_of(model).sampling_rate
        raise UsageError(
            f"the sound lasts {len(samples) / rate:.1f} s, and {model.name} hears "
            f"{longest / rate:.1f} s at once",
            "split it at its pauses, or use Whisper or a CTC model, which hear any length",
        )
    return writer.answer(sound_inputs(model, encoder, samples))
