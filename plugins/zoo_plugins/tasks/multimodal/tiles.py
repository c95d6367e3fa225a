"""What a language model sees of a picture: squares of pixels, and their places in the prompt."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs
from PIL import Image

from zoo.plugin import GraphInfo, Model, UsageError, ZooError
from zoo_plugins.tasks import media
from zoo_plugins.tasks.pictures.inputs import picture_inputs
from zoo_plugins.tasks.pictures.settings import Positive, Side, picture_settings
from zoo_plugins.tasks.stored_model import INPUTS_HINT, model_config, read_json

_TILING = ("Idefics3Processor", "SmolVLMProcessor")
_WHOLE = ("LlavaProcessor",)
_PROCESSORS = {"idefics3": _TILING[0], "smolvlm": _TILING[1]}
_HARMLESS = ("data_format", "do_convert_rgb", "do_pad", "return_row_col_info", "video_sampling")
_AROUND, _OVERVIEW = "<fake_token_around_image>", "<global-img>"
_LONGEST_EDGE = 4096
_VALUES_AT_ONCE = 2**20
"""More tiles in one run are no faster, and their attention would take gigabytes."""


class _Edge(Struct, frozen=True, forbid_unknown_fields=True):
    longest_edge: Side


class _Tiling(Struct, frozen=True, kw_only=True):
    """The keys of Idefics3's preprocessor_config.json, with its defaults."""

    do_resize: bool = True
    size: _Edge = _Edge(4 * 364)
    resample: Literal[0, 1, 2, 3, 4, 5] = 1
    do_image_splitting: bool = True
    max_image_size: _Edge = _Edge(364)
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool = True
    image_mean: float | tuple[float, ...] = 0.5
    image_std: Positive | tuple[Positive, ...] = 0.5

    def __post_init__(self) -> None:
        if {np.size(self.image_mean), np.size(self.image_std)} - {1, 3}:
            raise ValueError("image_mean and image_std need a value for each of 3 channels")


@dataclass(frozen=True)
class Sight:
    text: str
    """What takes the place of the picture's token in the prompt."""
    feeds: Iterator[Mapping[str, np.ndarray]]
    """The vision encoder's inputs."""


def sight_of(
    model: Model, graph: GraphInfo, picture: Image.Image, square: str, given: Mapping[str, Any]
) -> Sight:
    """`square` is the tokens that one square of pixels fills. `given` has the user's options."""
    if _processor(model) in _TILING:
        return _in_tiles(picture, _tiling(model, given), square)
    if given.get("do_image_splitting") or "longest_edge" in given:
        raise UsageError(
            f"{model.name} sees each picture whole, at one size",
            "leave out do_image_splitting and longest_edge",
        )
    settings = picture_settings(model)
    if settings.processor == "Llava" and settings.do_pad:
        picture = _squared(picture, settings.image_mean)
    return Sight(square, iter([picture_inputs(model, graph, picture)]))


def _processor(model: Model) -> str:
    files = ("processor_config.json", media.SETTINGS_FILE)
    names = (read_json(model.assets / file).get("processor_class") for file in files)
    usual = _PROCESSORS.get(str(model_config(model).get("model_type")), _WHOLE[0])
    if (name := str(next(filter(None, names), usual))) not in (*_TILING, *_WHOLE):
        raise ZooError(
            f"zoo does not know {model.name}'s processor, {name}",
            f"prepare the input yourself, and {INPUTS_HINT}",
        )
    return name


def _squared(picture: Image.Image, mean: float | Sequence[float]) -> Image.Image:
    side = max(picture.size)
    colour = tuple(int(level * 255) for level in np.broadcast_to(mean, 3))
    square = Image.new("RGB", (side, side), colour)
    square.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
    return square


def _tiling(model: Model, given: Mapping[str, Any]) -> _Tiling:
    if (stored := media.stored_settings(model, "image_processor")) is None:
        raise media.no_settings(model, "a picture", '{"max_image_size": {"longest_edge": 512}}')
    tiling = media.parsed(model, stored, _Tiling, _HARMLESS)
    if edge := given.get("longest_edge"):
        tiling = structs.replace(tiling, do_resize=True, size=_Edge(edge))
    splits = given.get("do_image_splitting", tiling.do_image_splitting)
    return structs.replace(tiling, do_image_splitting=splits)


def _in_tiles(picture: Image.Image, tiling: _Tiling, square: str) -> Sight:
    """The tiles row by row, and then the whole picture as one more."""
    side, tiles, text = tiling.max_image_size.longest_edge, [], ""
    if tiling.do_resize:
        picture = picture.resize(_scaled(picture.size, tiling.size.longest_edge), tiling.resample)
    if tiling.do_image_splitting:
        picture = picture.resize(_in_multiples(picture.size, side), tiling.resample)
    if tiling.do_image_splitting and picture.size != (side, side):
        for row, top in enumerate(range(0, picture.height, side), 1):
            for column, left in enumerate(range(0, picture.width, side), 1):
                tiles.append(picture.crop((left, top, left + side, top + side)))
                text += f"{_AROUND}<row_{row}_col_{column}>{square}"
            text += "\n"
        text += "\n"
    tiles.append(picture.resize((side, side), tiling.resample))
    return Sight(f"{text}{_AROUND}{_OVERVIEW}{square}{_AROUND}", _feeds(tiles, tiling))


def _scaled(size: tuple[int, int], longest: int) -> tuple[int, int]:
    short = _shorter_side(size, longest)
    short = max(short + short % 2, 1)
    size = (longest, short) if size[0] >= size[1] else (short, longest)
    if longest <= _LONGEST_EDGE:
        return size
    short = max(_shorter_side(size, _LONGEST_EDGE), 1)
    return (_LONGEST_EDGE, short) if size[0] >= size[1] else (short, _LONGEST_EDGE)


def _in_multiples(size: tuple[int, int], side: int) -> tuple[int, int]:
    long = math.ceil(max(size) / side) * side
    short = max(math.ceil(_shorter_side(size, long) / side), 1) * side
    return (long, short) if size[0] >= size[1] else (short, long)


def _shorter_side(size: tuple[int, int], longer: int) -> int:
    """Through the same quotient as transformers, whose rounding can cost a pixel."""
    aspect = size[0] / size[1]
    return int(longer / aspect if size[0] >= size[1] else longer * aspect)


def _feeds(tiles: Sequence[Image.Image], tiling: _Tiling) -> Iterator[dict[str, np.ndarray]]:
    count = max(_VALUES_AT_ONCE // (3 * math.prod(tiles[0].size)), 1)
    for start in range(0, len(tiles), count):
        levels = np.stack([np.asarray(tile) for tile in tiles[start : start + count]])[None]
        values = (levels * (tiling.rescale_factor if tiling.do_rescale else 1.0)).astype(np.float32)
        if tiling.do_normalize:
            mean, std = (np.array(v, np.float32) for v in (tiling.image_mean, tiling.image_std))
            values = (values - mean) / std
        yield {
            "pixel_values": np.ascontiguousarray(np.moveaxis(values, -1, 2)),
            "pixel_attention_mask": np.ones(levels.shape[:-1], bool),
        }
