"""Values for each pixel: scaling them to the picture, and masks as an answer holds them."""

import base64
import io

import numpy as np
from PIL import Image

from zoo_plugins.tasks.pictures.sizing import Shape

_CUBIC = -0.75


def resized(values: np.ndarray, shape: Shape, *, cubic: bool = False) -> np.ndarray:
    """The last two axes, as torch interpolates them. Pillow has another cubic, and smooths."""
    values = values.astype(np.float32, copy=False)
    for axis in (-1, -2):
        old, new = values.shape[axis], shape[axis]
        places = (np.arange(new) + 0.5) * old / new - 0.5
        sized = [*values.shape]
        sized[axis] = new
        total = np.zeros(sized, np.float32)
        for offset in (-1, 0, 1, 2) if cubic else (0, 1):
            taps = np.floor(places).astype(int) + offset
            weights = _weights(np.abs(places - taps), cubic).astype(np.float32)
            part = values.take(taps, axis, mode="clip")
            part *= weights if axis == -1 else weights[:, None]
            total += part
        values = total
    return values


def _weights(gaps: np.ndarray, cubic: bool) -> np.ndarray:
    near = (gaps - 1) * ((_CUBIC + 2) * gaps**2 - gaps - 1)
    far = _CUBIC * (gaps - 1) * (gaps - 2) ** 2
    weights: np.ndarray = np.where(gaps <= 1, near, far) if cubic else 1 - gaps
    return weights


def winners(maps: np.ndarray, shape: Shape) -> np.ndarray:
    """Which map is highest at each pixel. One at a time, since all would fill the memory."""
    best, found = np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32)
    for index in _contenders(maps):
        values = resized(maps[index], shape)
        found[values > best] = index
        np.maximum(best, values, out=best)
    return found


def _contenders(maps: np.ndarray) -> list[int]:
    """Between four cells a map stays within their values, so most classes cannot win anywhere."""

    def corners(values: np.ndarray) -> np.ndarray:
        values = np.pad(values, (0, 1), "edge")
        return np.stack([values[1:, 1:], values[1:, :-1], values[:-1, 1:], values[:-1, :-1]])

    least = np.full(maps.shape[1:], -np.inf)
    for values in maps:
        np.maximum(least, corners(values).min(axis=0), out=least)
    return [at for at, values in enumerate(maps) if (corners(values) >= least).any()]


def encoded(mask: np.ndarray) -> str:
    """A black and white PNG in base64, as the Hub's API gives a mask."""
    file = io.BytesIO()
    Image.fromarray(mask.astype(np.uint8) * 255).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def decoded(mask: str) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(mask)), formats=["PNG"])) > 0
