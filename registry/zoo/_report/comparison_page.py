"""A comparison as one HTML page, with its pictures and sounds inside it, and no script."""

import base64
import difflib
import io
import re
from collections.abc import Sequence
from pathlib import Path

from zoo._report.page import templates
from zoo._types.model import Agreement, DifferingItem, shown_figure, shown_name

Marked = list[tuple[str, bool]]
"""The pieces of a line, each with whether the other side lacks it."""

_PICTURE_SIDE = 480
_LARGEST_SOUND = 4_000_000
_SOUND_TYPES = {
    ".flac": "flac",
    ".m4a": "mp4",
    ".mp3": "mpeg",
    ".oga": "ogg",
    ".ogg": "ogg",
    ".opus": "ogg",
    ".wav": "wav",
    ".webm": "webm",
}


def comparison_page(result: Agreement, first: str, second: str) -> str:
    environment = templates()
    environment.filters |= {"picture": _picture, "sound": _sound}
    return environment.get_template("comparison.html.jinja").render(
        result=result,
        sides=(first, second),
        shown_name=shown_name,
        shown_figure=shown_figure,
        answers=_answers,
    )


def _answers(item: DifferingItem) -> tuple[list[Marked], list[Marked]]:
    """A text has its changed words marked, and a list the lines that are new or out of place."""
    if len(item.expected) == len(item.found) == 1:
        ours, theirs = (re.findall(r"\s+|\S+", side[0]) for side in (item.expected, item.found))
        first, second = _marked(ours, theirs, ours, theirs)
        return [first], [second]
    ours, theirs = (
        [re.sub(r" \(\S+\)$", "", line) for line in side] for side in (item.expected, item.found)
    )
    first, second = _marked(item.expected, item.found, ours, theirs)
    return [[piece] for piece in first], [[piece] for piece in second]


def _marked(
    first: Sequence[str], second: Sequence[str], ours: Sequence[str], theirs: Sequence[str]
) -> tuple[Marked, Marked]:
    blocks = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    kept = [{b[side] + at for b in blocks for at in range(b.size)} for side in (0, 1)]
    return (
        [(piece, at not in kept[0]) for at, piece in enumerate(first)],
        [(piece, at not in kept[1]) for at, piece in enumerate(second)],
    )


def _picture(path: str) -> str | None:
    """Small, and without the original's metadata. None if the file has gone."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as picture:
            picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
            upright = ImageOps.exif_transpose(picture).convert("RGB")
        upright.info.clear()
        upright.save(content := io.BytesIO(), "JPEG", quality=80)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
    return _inline("image/jpeg", content.getvalue())


def _sound(path: str) -> str | None:
    """None for one that is too large for a page, or that no browser plays."""
    file = Path(path)
    kind = _SOUND_TYPES.get(file.suffix.lower())
    try:
        fits = kind and file.stat().st_size <= _LARGEST_SOUND
        return _inline(f"audio/{kind}", file.read_bytes()) if fits else None
    except OSError:
        return None


def _inline(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
