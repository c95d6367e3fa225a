"""Answers drawn on their picture, for `zoo run -o out.png`."""

import colorsys
import contextlib
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from zoo_plugins.tasks.pictures.maps import decoded
from zoo_plugins.tasks.scores import Prediction

Colour = tuple[int, ...]

_GOLDEN = 0.618034
_LEAST_NAMED_AREA = 0.005
_DEPTH_OPACITY = 0.85
_SYSTEM_FONTS = ("Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf")


def with_boxes(picture: Image.Image, objects: Sequence[Prediction]) -> Image.Image:
    pen = ImageDraw.Draw(picture)
    for each in reversed(objects):  # The surest ends on top.
        box, colour = each["box"], _colour(zlib.crc32(each["label"].encode()))
        corners = (box["xmin"], box["ymin"], box["xmax"], box["ymax"])
        pen.rectangle(corners, outline=colour, width=max(max(picture.size) // 300, 2))
        _caption(picture, each, corners[:2], colour, "ld")
    return picture


def with_masks(picture: Image.Image, segments: Sequence[Prediction]) -> Image.Image:
    """Two objects of one class get two colours."""
    named = []
    for number, each in enumerate(segments):
        mask = decoded(each["mask"])
        picture.paste(_colour(number), mask=Image.fromarray(mask.astype(np.uint8) * 128))
        if each["area"] >= _LEAST_NAMED_AREA:
            # The centre of a ring, or of two patches, lies outside the mask.
            (rows, columns), (x, y) = mask.nonzero(), each["centre"]
            at = np.hypot(columns - x, rows - y).argmin()
            named.append((each, (int(columns[at]), int(rows[at])), _colour(number)))
    for each, place, colour in named:
        _caption(picture, each, place, colour, "mm")
    return picture


def with_depth(picture: Image.Image, depth: np.ndarray) -> Image.Image:
    """The largest values are the lightest."""
    shares = (depth - depth.min()) / (np.ptp(depth) or 1)
    grey = Image.fromarray((shares * 255).astype(np.uint8))
    coloured = ImageOps.colorize(grey, black="#10063a", mid="#c8385a", white="#fff3a0")
    return Image.blend(picture, coloured, _DEPTH_OPACITY)


def _colour(number: int) -> Colour:
    """Light, to bear black text, and far in hue from its neighbours'."""
    return tuple(round(255 * each) for each in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.65, 1))


def _font(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has little more than ASCII."""
    for name in () if text.isascii() else _SYSTEM_FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _caption(
    picture: Image.Image, named: Prediction, place: tuple[int, int], colour: Colour, anchor: str
) -> None:
    text = " ".join(named["label"].split())[:40]
    text += "" if named["score"] is None else f" {named['score']:.2f}"
    pen, font = ImageDraw.Draw(picture), _font(text, max(max(picture.size) // 50, 10))
    left, top, right, bottom = pen.textbbox(place, text, font, anchor, stroke_width=2)
    across = max(-left, min(picture.width - right, 0))
    down = max(-top, min(picture.height - bottom, 0))
    pen.rectangle((left + across, top + down, right + across, bottom + down), colour)
    pen.text((place[0] + across, place[1] + down), text, "black", font, anchor)
