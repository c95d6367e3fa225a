"""Feeds sound to a graph."""

import math
from typing import Any

import numpy as np

from zoo.plugin import DimRange, GraphInfo, Model, Run, TensorInfo, ZooError, described, report_cut
from zoo_plugins.tasks.media import Outputs, allowed_sizes, content_and_mask
from zoo_plugins.tasks.sound.extractors import Extractor, Wav2Vec2, extractor_of
from zoo_plugins.tasks.sound.reading import Waveform, read_sound
from zoo_plugins.tasks.stored_model import INPUTS_HINT, main_graph

WINDOW_SECONDS = 30
"""Long sound is heard so much at a time, since attention's memory grows with the square."""


def load_sound(model: Model, audio: Any) -> Waveform:
    """One channel at the model's rate, from a path, a file's bytes, or samples with their rate."""
    return read_sound(audio, extractor_of(model).sampling_rate)


def longest_sound(model: Model, graph: GraphInfo) -> int:
    """How many samples the graph takes in one run."""
    return _longest(extractor_of(model), graph)


def sound_inputs(model: Model, graph: GraphInfo, samples: Waveform) -> dict[str, np.ndarray]:
    """The graph's inputs. Sound past `longest_sound` is cut, and that is reported."""
    extractor = extractor_of(model)
    content, mask = content_and_mask(graph, "sound")
    longest, rate = _longest(extractor, graph), extractor.sampling_rate
    if len(samples) > longest:
        report_cut(
            f"the sound is too long for {model.name}: "
            f"cut from {len(samples) / rate:.1f} s to {longest / rate:.1f} s",
            length=len(samples) / rate,
            kept=longest / rate,
            unit="seconds",
        )
    samples = np.pad(samples[:longest], (0, max(extractor.shortest() - len(samples), 0)))
    allowed = _steps(extractor, graph)
    features = extractor.features(samples)[: allowed.high]
    heard = min(len(features), math.ceil(len(samples) / extractor.hop()))
    padding = [(0, max(allowed.low - len(features), 0))] + [(0, 0)] * (features.ndim - 1)
    features = np.pad(features, padding, constant_values=extractor.padding_value)
    arrays = {content: features.T if extractor.time_is_last else features}
    if mask:
        arrays[mask] = np.arange(len(features)) < heard
    return {tensor.name: _batched(array, tensor, graph) for tensor, array in arrays.items()}


def run_on_sound(model: Model, run: Run, samples: Waveform) -> Outputs:
    graph = main_graph(model)
    inputs = sound_inputs(model, graph, samples)
    first = next(iter(inputs.values()))
    return Outputs(model, run(graph.name, inputs), len(first) if first.ndim > 1 else 1)


def _longest(extractor: Extractor, graph: GraphInfo) -> int:
    steps = _steps(extractor, graph).high
    return min(extractor.span(steps), extractor.longest()) if steps else extractor.longest()


def _steps(extractor: Extractor, graph: GraphInfo) -> DimRange:
    """The lengths that the graph's time axis takes."""
    content, _ = content_and_mask(graph, "sound")
    is_waveform = isinstance(extractor, Wav2Vec2)
    if content.shape is None:
        return DimRange()
    if len(content.shape) < (1 if is_waveform else 2) or "float" not in content.dtype:
        raise _misfit(content)
    return allowed_sizes(graph, content.shape[-1 if is_waveform or extractor.time_is_last else -2])


def _batched(array: np.ndarray, tensor: TensorInfo, graph: GraphInfo) -> np.ndarray:
    shape = (None,) * (array.ndim + 1) if tensor.shape is None else tensor.shape
    sizes = [allowed_sizes(graph, size) for size in shape]
    leading, own = sizes[: -array.ndim], sizes[-array.ndim :]
    fits = len(own) == array.ndim and all(
        valid.low <= size <= (valid.high or size)
        for size, valid in zip(array.shape, own, strict=True)
    )
    if not fits or any(size.low > 1 for size in leading[1:]):
        raise _misfit(tensor)
    repeats = tuple(max(size.low, 1) for size in leading)
    return np.broadcast_to(array, repeats + array.shape).astype(tensor.dtype, "C")


def _misfit(tensor: TensorInfo) -> ZooError:
    return ZooError(
        f"the processor's features cannot fill the input {tensor.name}, {described(tensor)}",
        f"check that preprocessor_config.json is this model's, or {INPUTS_HINT}",
    )
