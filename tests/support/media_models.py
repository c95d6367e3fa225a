"""Stored picture and sound models made up on the spot, and seeded inputs for them."""

import json
from contextlib import contextmanager

import msgspec
import numpy as np
from PIL import Image

from support.text_models import stored_model
from zoo._base.events import listening
from zoo._types.model import GraphInfo, TensorInfo

PIXELS = TensorInfo("pixel_values", "float32", ("batch", 3, "height", "width"))
WAVEFORM = TensorInfo("input_values", "float32", ("batch", "samples"))


def media_model(folder, *inputs, task=None, dims=None, labels=(), **files):
    """A model with these inputs. Each further keyword is the JSON file of that name."""
    (folder / "assets").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / "assets" / f"{name}.json").write_text(json.dumps(content))
    graph = GraphInfo("model", "model.onnx", inputs or (PIXELS,), (), dims=dims or {})
    return msgspec.structs.replace(stored_model(folder, task), graphs=(graph,), labels=labels)


def torch_runner(network):
    import torch

    def run(graph, inputs):
        with torch.no_grad():
            outputs = network(**{name: torch.tensor(value) for name, value in inputs.items()})
        return {name: value.numpy() for name, value in outputs.items() if torch.is_tensor(value)}

    return run


def noise_picture(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def chord(seconds, rate=16_000):
    """Three tones that fade in and out, so that they can be computed at any rate."""
    time = np.arange(round(seconds * rate)) / rate
    tones = sum(np.sin(2 * np.pi * hertz * time) for hertz in (220, 553, 1870))
    return (0.2 * tones * np.sin(np.pi * time / seconds) ** 2).astype(np.float32)


@contextmanager
def collected_warnings():
    events = []
    with listening(events.append):
        yield events
