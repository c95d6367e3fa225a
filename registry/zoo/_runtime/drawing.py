"""`zoo run -o out.png`: the picture that a task draws of its answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo._base.errors import UsageError, ZooError
from zoo._types.model import Model
from zoo._types.tasks import Item, Task

_FORMATS = {
    **{".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"},
    **{".bmp": "BMP", ".gif": "GIF", ".tif": "TIFF", ".tiff": "TIFF"},
}
_ARRAYS_HINT = "`-o OUT.npz` writes the graph's outputs"


def is_picture(output: Path) -> bool:
    return output.suffix.lower() in _FORMATS


def check_drawable(model: Model, asked: tuple[Task, Sequence[Item]] | None) -> None:
    if asked is None:
        raise UsageError("--inputs gives arrays, and no answer to draw", _ARRAYS_HINT)
    task, items = asked
    if not hasattr(task, "draw"):
        raise UsageError(
            f"{model.task} draws no picture", f"--json prints its answer, and {_ARRAYS_HINT}"
        )
    if len(items) > 1:
        raise UsageError(f"one picture cannot show {len(items)} answers", "run it once for each")


def save_drawing(task: Any, items: Sequence[Item], answer: Any, path: Path, suffix: str) -> None:
    from PIL import Image

    picture, kind = task.draw(items[0], answer), _FORMATS[suffix.lower()]
    if not isinstance(picture, Image.Image):
        raise ZooError(
            f"the task's draw gave a {type(picture).__name__}, not a Pillow image",
            "report it to the plugin that `zoo plugins` lists the task under",
        )
    (picture.convert("RGB") if kind == "JPEG" else picture).save(path, kind)
