"""A file, bytes, Pillow image or array as an upright RGB picture."""

import contextlib
import io
import os
import warnings
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from zoo.plugin import UsageError, ZooError
from zoo_plugins.tasks.media import opened

_CONVERT_HINT = "save it again as JPEG or PNG"
_ARRAY_HINT = "give [height, width] or [height, width, channels], from 0 to 255 or from 0.0 to 1.0"
_CHANNELS = (1, 2, 3, 4)
_WIDE_MODES = ("I", "F")


def read_picture(image: Any) -> Image.Image:
    # Pillow warns of large pictures, odd EXIF and palettes, and then reads them well.
    with warnings.catch_warnings(action="ignore"):
        if isinstance(image, Image.Image):
            return _decoded(image, "the picture", is_own=False)
        if isinstance(image, str | os.PathLike | bytes | bytearray | memoryview | io.IOBase):
            with opened(image, "picture") as (file, name):
                return _decoded(_identified(file, name), name, is_own=True)
        if hasattr(image, "__array__"):
            return _decoded(_from_array(np.asarray(image)), "the picture", is_own=True)
    raise UsageError(
        f"a picture cannot be read from a {type(image).__name__}",
        "give one path, the bytes of a file, a PIL image or an array",
    )


def _identified(file: IO[bytes], name: str) -> Image.Image:
    start = file.read(16)
    file.seek(0)
    try:
        picture = Image.open(file)
    except UnidentifiedImageError as error:
        is_heic = start[4:8] == b"ftyp" and start[8:11] in (b"hei", b"hev", b"mif")
        kind = "a HEIC photo, which Pillow cannot read" if is_heic else "no picture, or is damaged"
        raise ZooError(f"{name} is {kind}", _CONVERT_HINT) from error
    except Image.DecompressionBombError as error:
        raise ZooError(
            f"{name} has more than the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels",
            "scale it down",
        ) from error
    except Exception as error:
        raise _damaged(name, error) from error
    if picture.format == "EPS":  # Pillow would hand it to Ghostscript, to run as a program.
        raise ZooError(f"{name} is PostScript, which zoo does not run", _CONVERT_HINT)
    return picture


def _decoded(picture: Image.Image, name: str, *, is_own: bool) -> Image.Image:
    if not (picture.width and picture.height):
        raise ZooError(f"{name} has no pixels", "give a picture of at least one")
    try:
        picture.load()
        picture = picture if is_own else picture.copy()
        # Damaged EXIF spoils no pixel, and viewers show such a picture all the same.
        with contextlib.suppress(Exception):
            ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode.startswith(_WIDE_MODES):
            picture = Image.fromarray(_as_bytes(np.asarray(picture), name))
        return _without_alpha(picture)
    except ZooError:
        raise
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise _damaged(name, error) from error


def _damaged(name: str, error: Exception) -> ZooError:
    return ZooError(f"{name} is cut short or damaged: {error}", "copy or download it again")


def _without_alpha(picture: Image.Image) -> Image.Image:
    """Drops alpha as transformers does, unless that leaves one colour of a drawing in alpha."""
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    picture = picture.convert("LA" if picture.mode == "La" else "RGBA").convert("RGBA")
    colours, alpha = picture.convert("RGB"), picture.getchannel("A")
    if colours.getcolors(1) is None or alpha.getcolors(1) is not None:
        return colours
    is_light = np.mean(colours.getpixel((0, 0))) > 191  # type: ignore[arg-type]
    ground = Image.new("RGB", picture.size, "black" if is_light else "white")
    return Image.composite(colours, ground, alpha)


def _from_array(array: np.ndarray) -> Image.Image:
    given = list(array.shape)
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 3 and array.shape[2] not in _CHANNELS and array.shape[0] in _CHANNELS:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)
    if not is_shaped or not array.size or array.dtype.kind not in "buif":
        raise UsageError(f"an array of {array.dtype}{given} is no picture", _ARRAY_HINT)
    return Image.fromarray(_as_bytes(array, "the array"))


def _as_bytes(array: np.ndarray, name: str) -> np.ndarray:
    """Pillow clips wider values at 255, which would turn a 16-bit picture white."""
    if array.dtype == np.uint8:
        return array
    low, high = array.min(), array.max()
    is_whole = array.dtype.kind in "iu"
    if not (low >= 0 and high <= (65535 if is_whole else 255)):
        raise ZooError(
            f"{name} has values from {low:g} to {high:g}, which are no pixels", _ARRAY_HINT
        )
    if is_whole and (high > 255 or (array.dtype.kind, array.itemsize) == ("u", 2)):
        levels: np.ndarray = array >> 8
    else:
        levels = np.rint(array * (255.0 if not is_whole and high <= 1 else 1.0))
    return levels.astype(np.uint8)
