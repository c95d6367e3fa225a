"""To which size a picture is scaled, and which part of it is kept."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from zoo.plugin import DimRange, ZooError
from zoo_plugins.tasks.pictures.processors import TIMM
from zoo_plugins.tasks.pictures.settings import PictureSettings, Size

Shape = tuple[int, int]
"""Height and width."""

_MOST_PIXELS = 64_000_000
_CONVNEXT_WARPS_FROM = 384
_YOLOS_PATCH = 16


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The centre `window` of a picture is `scaled`, its centre `kept`, and that is `padded`."""

    window: Shape
    scaled: Shape
    kept: Shape
    padded: Shape


def plan(shape: Shape, settings: PictureSettings) -> Plan:
    size = settings.size if settings.do_resize else None
    crop = settings.crop_size if settings.do_center_crop else None
    window = shape
    if settings.processor == "Perceiver" and crop:
        inner = settings.size or Size(crop.height, crop.width)
        height, width = inner.height or crop.height, inner.width or crop.width
        window = _whole(height / crop.height * min(shape), width / crop.width * min(shape))
        crop = None
    scaled = kept = _scaled(window, size, settings) if size else window
    step = settings.size_divisor or 1
    if settings.processor == "GLPN" and settings.do_resize:
        scaled = kept = _multiples(shape, step, math.floor)
    elif size and settings.processor != "DPT":
        scaled = kept = _multiples(scaled, step, math.ceil)
    if settings.processor == "ConvNext" and size and size.shortest_edge:
        kept = (size.shortest_edge, size.shortest_edge)
    if crop:
        kept = (crop.height, crop.width)
    frame = settings.pad_size if settings.do_pad else None
    padded = (max(frame.height, kept[0]), max(frame.width, kept[1])) if frame else kept
    if settings.processor == "DPT" and settings.do_pad:
        padded = _multiples(kept, step, math.ceil)
    return Plan(window=window, scaled=scaled, kept=kept, padded=padded)


def fitted(wanted: Plan, allowed: Sequence[DimRange]) -> Plan:
    """The nearest plan that ends at a height and a width that the graph takes."""
    sides = list(zip(wanted.padded, allowed, strict=True))
    growth = max(1.0, *(valid.low / side for side, valid in sides))
    factor = min(growth, *((valid.high or math.inf) / side for side, valid in sides))
    height, width = (valid.nearest(round(side * factor)) for side, valid in sides)
    padded = (height, width)
    if padded == wanted.padded:
        return wanted
    down, across = height / wanted.padded[0], width / wanted.padded[1]
    kept = (max(round(wanted.kept[0] * down), 1), max(round(wanted.kept[1] * across), 1))
    if wanted.kept == wanted.scaled:
        return replace(wanted, scaled=kept, kept=kept, padded=padded)
    zoom = max(down, across)
    scaled = (math.ceil(wanted.scaled[0] * zoom), math.ceil(wanted.scaled[1] * zoom))
    return replace(wanted, scaled=scaled, kept=kept, padded=padded)


def shaped(picture: Image.Image, steps: Plan, settings: PictureSettings) -> Image.Image:
    """The part of the picture that is kept, still without padding."""
    height, width = max(steps.scaled, steps.padded, key=math.prod)
    if height * width > _MOST_PIXELS:
        raise ZooError(
            f"a picture of {picture.width}x{picture.height} would reach the model at "
            f"{width}x{height}, and the limit is {_MOST_PIXELS:,} pixels",
            "crop it, or scale it down",
        )
    scaled = _centre(picture, steps.window).resize(steps.scaled[::-1], settings.resample)
    if settings.processor == TIMM:
        return _centre_as_timm(scaled, steps.kept, settings)
    return _centre(scaled, steps.kept)


def padding(steps: Plan, settings: PictureSettings) -> list[tuple[int, int]]:
    """Before and after the rows, and the columns."""
    gaps = [full - part for full, part in zip(steps.padded, steps.kept, strict=True)]
    is_centred = settings.processor == "DPT"
    return [(gap // 2, gap - gap // 2) if is_centred else (0, gap) for gap in gaps]


def _centre(picture: Image.Image, shape: Shape) -> Image.Image:
    """What a smaller picture lacks is black."""
    if picture.size == shape[::-1]:
        return picture
    top, left = (picture.height - shape[0]) // 2, (picture.width - shape[1]) // 2
    return picture.crop((left, top, left + shape[1], top + shape[0]))


def _centre_as_timm(picture: Image.Image, shape: Shape, settings: PictureSettings) -> Image.Image:
    """It rounds otherwise, and a border has the mean's colour."""
    mean = settings.image_mean if settings.crop_mode == "border" else 0.0
    colour = tuple(round(255 * float(each)) for each in np.resize(mean, len(picture.getbands())))
    gaps = (shape[1] - picture.width, shape[0] - picture.height)
    left, top = (gap // 2 if gap > 0 else round(gap / 2) for gap in gaps)
    frame = Image.new(picture.mode, shape[::-1], colour)
    frame.paste(picture, (left, top))
    return frame


def _scaled(shape: Shape, size: Size, settings: PictureSettings) -> Shape:
    name, share = settings.processor, settings.crop_pct or 1.0
    if size.max_height and size.max_width:
        factor = min(size.max_height / shape[0], size.max_width / shape[1])
        return _whole(shape[0] * factor, shape[1] * factor)
    if size.height and size.width:
        if name != "PoolFormer":
            return _towards(shape, (size.height, size.width), settings)
        if size.height != size.width:
            return _whole(size.height / share, size.width / share)
    edge = size.shortest_edge or size.height or 1
    if size.longest_edge:
        return _between(shape, edge, size.longest_edge, is_yolos=name == "Yolos")
    if name == "ConvNext" and edge >= _CONVNEXT_WARPS_FROM:
        return edge, edge
    edge = int(256 / 224 * edge if name == "Levit" else edge / share)
    return _with_short_side(shape, edge, edge)


def _towards(shape: Shape, target: Shape, settings: PictureSettings) -> Shape:
    """The target itself, unless DPT's or timm's keys keep the picture's proportions."""
    if settings.crop_mode == "center" and target[0] == target[1]:
        return _with_short_side(shape, target[0], target[0])
    if settings.crop_mode != "squash":
        choose = max if settings.crop_mode == "border" else min
        ratio = choose(shape[0] / target[0], shape[1] / target[1])
        return _multiples((shape[0] / ratio, shape[1] / ratio), 1, round)
    down, across = target[0] / shape[0], target[1] / shape[1]
    if settings.keep_aspect_ratio:
        down = across = min(down, across, key=lambda factor: abs(1 - factor))
    return _multiples((down * shape[0], across * shape[1]), settings.ensure_multiple_of, round)


def _multiples(shape: tuple[float, float], step: int, whole: Callable[[float], int]) -> Shape:
    height, width = (max(whole(side / step), 1) * step for side in shape)
    return height, width


def _between(shape: Shape, shortest: int, longest: int, *, is_yolos: bool) -> Shape:
    """As large as both limits allow, rounded as DETR's processor rounds."""
    short, long = sorted(shape)
    exact = longest * short / long if long / short * shortest > longest else shortest
    stays = short == round(exact) and not (is_yolos and shape[1] < shape[0])
    height, width = shape if stays else _with_short_side(shape, round(exact), exact)
    step = _YOLOS_PATCH if is_yolos else 1
    return max(height - height % step, step), max(width - width % step, step)


def _with_short_side(shape: Shape, short: int, unrounded: float) -> Shape:
    long = unrounded * max(shape) / min(shape)
    return _whole(long, short) if shape[1] < shape[0] else _whole(short, long)


def _whole(height: float, width: float) -> Shape:
    return max(int(height), 1), max(int(width), 1)
