"""Pictures as people have them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from support.media_models import noise_picture
from zoo import ZooError
from zoo_plugins.tasks.pictures.reading import read_picture

PICTURE = noise_picture(24, 16)
COLOURS = np.asarray(PICTURE)
GREY = COLOURS[..., 0]


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def read(image):
    return np.asarray(read_picture(image))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *((mode, "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        *((mode, "JPEG") for mode in ("RGB", "L", "CMYK")),
        *(("RGBA", kind) for kind in ("WEBP", "GIF", "TIFF", "BMP")),
    ],
)
def test_files_read_as_transformers_loads_them(tmp_path, mode, kind):
    load_image = pytest.importorskip("transformers.image_utils").load_image
    picture = PICTURE.convert(mode)
    if "A" in mode:
        picture.putalpha(Image.fromarray(GREY))
    path = tmp_path / "misnamed é.txt"
    path.write_bytes(saved(picture, kind))
    expected = np.asarray(load_image(str(path)))
    with path.open("rb") as file, Image.open(path) as opened:
        for given in (path, str(path), path.read_bytes(), file, opened):
            np.testing.assert_array_equal(read(given), expected)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_turns_a_picture_upright(kind, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(np.rot90(COLOURS, turns)), kind, exif=exif, lossless=True)
    np.testing.assert_array_equal(read(content), COLOURS)
    callers = Image.open(io.BytesIO(content))
    for _ in range(2):
        np.testing.assert_array_equal(read(callers), COLOURS)


def test_damaged_exif_is_passed_over():
    np.testing.assert_array_equal(read(saved(PICTURE, exif=b"Exif\0\0nonsense")), COLOURS)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_give_the_same_picture_as_eight(kind):
    content = saved(Image.fromarray(GREY.astype(np.uint16) * 257), kind)
    np.testing.assert_array_equal(read(content), np.dstack([GREY] * 3))


@pytest.mark.parametrize(("ink", "expected"), [(0, 255 - GREY), (255, GREY)])
def test_a_drawing_that_is_all_in_alpha_stays_visible(ink, expected):
    drawing = Image.fromarray(np.dstack([np.full_like(COLOURS, ink), GREY]))
    np.testing.assert_array_equal(read(saved(drawing))[..., 1], expected)


@pytest.mark.parametrize(
    "array",
    [
        COLOURS,
        COLOURS[None],
        COLOURS.transpose(2, 0, 1),
        COLOURS / 255,
        COLOURS.astype(np.float32),
        COLOURS.astype(np.int64),
        COLOURS.astype(np.uint16) * 257,
        np.dstack([COLOURS, GREY]),
    ],
)
def test_arrays_in_any_usual_form(array):
    np.testing.assert_array_equal(read(array), COLOURS)


def png_that_claims(width, height):
    content = saved(PICTURE)
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


BAD = {
    "is empty": b"",
    "no picture": b"<html>Not found</html>",
    "cut short": saved(noise_picture(64, 64), "JPEG")[:1500],
    "more than the limit": png_that_claims(60_000, 60_000),
    "HEIC": b"\0\0\0\x18ftypheic" + bytes(40),
    "PostScript": saved(PICTURE, "EPS"),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "No such file": "absent.png",
    "directory": ".",
    "no pixels": COLOURS / 127.5 - 1,
    "from nan": np.full((8, 8), np.nan),
    r"\[2, 16, 24, 3\] is no picture": np.stack([COLOURS] * 2),
    "from a list": ["a.png", "b.png"],
}


@pytest.mark.parametrize("message", BAD)
def test_what_is_no_picture_is_refused(message):
    with pytest.raises(ZooError, match=message) as refusal:
        read_picture(BAD[message])
    assert refusal.value.hint
