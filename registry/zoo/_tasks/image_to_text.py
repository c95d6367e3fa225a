"""A picture's caption, or the text that it shows."""

from typing import Any

from zoo._tasks.generating.writer import Writer
from zoo._tasks.pictures.inputs import picture_inputs


def describe(writer: Writer, image: Any) -> str:
    return writer.answer(picture_inputs(writer.model.model, writer.graph("encoder"), image))
