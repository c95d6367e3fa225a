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

_SCORE = re.compile(r" \(\S+\)$")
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
    if len(item.expected) == len(item.found) == 1:
        ours, theirs = (re.findall(r"\s+|\S+", side[0]) for side in (item.expected, item.found))
        return [_changed_words(ours, theirs)], [_changed_words(theirs, ours)]
    return _changed_lines(item.expected, item.found), _changed_lines(item.found, item.expected)


def _changed_words(ours: Sequence[str], theirs: Sequence[str]) -> Marked:
    blocks = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    kept = {block.a + at for block in blocks for at in range(block.size)}
    return [(word, at not in kept) for at, word in enumerate(ours)]


def _changed_lines(ours: Sequence[str], theirs: Sequence[str]) -> list[Marked]:
    """Those that the other side lacks, whatever their score, and a first that it has later."""
    own, others = ([_SCORE.sub("", line) for line in side] for side in (ours, theirs))
    return [[(line, own[at] not in (others if at else others[:1]))] for at, line in enumerate(ours)]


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
