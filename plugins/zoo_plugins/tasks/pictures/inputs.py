"""Feeds a picture to a graph, however its exporter laid out the pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from zoo.plugin import DimRange, GraphInfo, Model, Run, TensorInfo, ZooError, described, warn
from zoo_plugins.tasks.media import Outputs, allowed_sizes, bad_settings, content_and_mask
from zoo_plugins.tasks.pictures import sizing
from zoo_plugins.tasks.pictures.reading import read_picture
from zoo_plugins.tasks.pictures.settings import PictureSettings, picture_settings
from zoo_plugins.tasks.stored_model import INPUTS_HINT, main_graph, model_config

_PIXEL_TYPES = ("float16", "bfloat16", "float32", "float64", "uint8")


@dataclass(frozen=True, kw_only=True)
class _Layout:
    pixels: TensorInfo
    mask: TensorInfo | None
    leading: tuple[int, ...]
    """The sizes of the axes before the picture's own: the batch, as a rule."""
    channels: int
    channels_last: bool
    sides: tuple[DimRange, ...]


def picture_inputs(model: Model, graph: GraphInfo, image: Any) -> dict[str, np.ndarray]:
    """The graph's inputs for a path, the bytes of a file, a Pillow image or an array."""
    return _inputs(model, _layout(model, graph), read_picture(image))


def run_on_picture(
    model: Model, run: Run, picture: Image.Image, *, nearest_size: bool = True
) -> Outputs:
    graph = main_graph(model)
    layout = _layout(model, graph)
    batch = layout.leading[0] if layout.leading else 1
    inputs = _inputs(model, layout, picture, nearest_size)
    del picture  # It may be large, and the run may wait for other pictures to join its batch.
    return Outputs(model, run(graph.name, inputs), batch)


def _inputs(
    model: Model, layout: _Layout, picture: Image.Image, nearest_size: bool = True
) -> dict[str, np.ndarray]:
    settings = picture_settings(model)
    wanted = sizing.plan((picture.height, picture.width), settings)
    steps = sizing.fitted(wanted, layout.sides)
    if steps != wanted and (settings.size or settings.processor == "GLPN"):
        fault = f"the graph of {model.name} does not take its processor's {_named(wanted.padded)}"
        if not nearest_size:
            hint = (
                f"`--set nearest_size=true` runs it at {_named(steps.padded)}, for another answer"
            )
            raise ZooError(f"{fault} pixels", hint)
        warn(f"{fault} pixels, so it gets {_named(steps.padded)}")
    picture = sizing.shaped(
        picture.convert("L") if layout.channels == 1 else picture, steps, settings
    )
    pixels = np.atleast_3d(np.asarray(picture))
    if settings.do_flip_channel_order:
        pixels = pixels[..., ::-1]
    if layout.pixels.dtype != "uint8":
        pixels = _normalised(model, pixels, settings)
    padding = sizing.padding(steps, settings)
    pixels = np.pad(pixels, [*padding, (0, 0)])
    arrays = {layout.pixels: pixels if layout.channels_last else pixels.transpose(2, 0, 1)}
    if layout.mask:
        arrays[layout.mask] = _mask(np.pad(np.ones(steps.kept, bool), padding), layout.mask)
    return {
        tensor.name: np.broadcast_to(array, layout.leading + array.shape).astype(tensor.dtype, "C")
        for tensor, array in arrays.items()
    }


def _normalised(model: Model, pixels: np.ndarray, settings: PictureSettings) -> np.ndarray:
    factor = settings.rescale_factor if settings.do_rescale else 1.0
    values: np.ndarray = (pixels * factor).astype(np.float32)
    if settings.do_rescale and settings.rescale_offset:
        values -= 1

    def for_each_channel(key: str) -> np.ndarray:
        given = np.array(getattr(settings, key), np.float32).ravel()
        if len(given) != pixels.shape[2] and len(set(given)) != 1:
            fault = f"{key} has {len(given)} values, but the graph's channels are {pixels.shape[2]}"
            raise bad_settings(model, fault)
        return given if len(given) == pixels.shape[2] else given[:1]

    if settings.do_normalize:
        values = (values - for_each_channel("image_mean")) / for_each_channel("image_std")
    if settings.include_top:
        values /= for_each_channel("image_std")
    return values


def _mask(mask: np.ndarray, tensor: TensorInfo) -> np.ndarray:
    """optimum fixes DETR's mask at 64 by 64, and the model scales it to its own needs."""
    for axis, size in enumerate((tensor.shape or ())[-2:]):
        if isinstance(size, int) and size > 0:
            mask = mask.take(np.arange(size) * mask.shape[axis] // size, axis)
    return mask


def _layout(model: Model, graph: GraphInfo) -> _Layout:
    pixels, mask = content_and_mask(graph, "a picture")
    shape = (None,) * 4 if pixels.shape is None else pixels.shape
    sizes = [allowed_sizes(graph, size) for size in shape]
    fixed = [size.low if size.low == size.high else None for size in sizes]
    refusal = ZooError(
        f"a picture cannot fill the model's input {pixels.name}, {described(pixels)}", INPUTS_HINT
    )
    if len(shape) < 3 or pixels.dtype not in _PIXEL_TYPES:
        raise refusal
    is_last = fixed[-3] not in (1, 3) and (fixed[-1] in (1, 3) or "channel" in str(shape[-1]))
    channels = fixed[-1 if is_last else -3]
    if channels is None:
        is_grey = model_config(model).get("num_channels") == 1 or (len(shape) == 3 and not is_last)
        channels = 1 if is_grey else 3
    if channels not in (1, 3) or any(size.low > 1 for size in sizes[1:-3]):
        raise refusal
    return _Layout(
        pixels=pixels,
        mask=mask,
        leading=tuple(max(size.low, 1) for size in sizes[:-3]),
        channels=channels,
        channels_last=is_last,
        sides=tuple(sizes[-3:-1] if is_last else sizes[-2:]),
    )


def _named(shape: sizing.Shape) -> str:
    return f"{shape[1]}x{shape[0]}"
