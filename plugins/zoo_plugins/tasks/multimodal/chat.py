"""A language model's answer to a question about pictures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from zoo.plugin import Batch, Item, Samples, TaskContext
from zoo_plugins.tasks import samples
from zoo_plugins.tasks.generation.settings import TextOptions
from zoo_plugins.tasks.generation.tasks import Writing, taking
from zoo_plugins.tasks.generation.writer import Writer
from zoo_plugins.tasks.multimodal.prompt import Prompt
from zoo_plugins.tasks.samples.media import photographs
from zoo_plugins.tasks.samples.texts import ODD_TEXTS
from zoo_plugins.tasks.text.model import text_model

_STRIP = Path(samples.__file__).parent / "odd/strip.jpg"
"""A model that splits pictures has few tiles for it."""
_QUESTIONS = (
    "Describe this picture in detail.",
    "What do you see here, and which colours does it have?",
    "Write two sentences about this photograph.",
)


@dataclass(frozen=True, kw_only=True)
class PictureOptions(TextOptions):
    do_image_splitting: bool = True
    longest_edge: Annotated[int, msgspec.Meta(ge=1, le=4096)] | None = None


class ImageTextToText(Writing):
    __init__ = taking(PictureOptions)

    def answer(self, context: TaskContext, item: Item) -> str:
        writer, prompt = Writer(context, self.given), Prompt(context, item, self.given)
        return writer.write(prompt.decoder(writer.model, context.step), prompt.ids, prompt.ids)

    def samples(self, context: TaskContext) -> Samples:
        model = text_model(context)
        pictures = [(_STRIP,), *(each.images for each in photographs().items)]
        asked = [
            Item(texts=(_QUESTIONS[at % len(_QUESTIONS)],), images=images)
            for at, images in enumerate(pictures)
        ]
        items = asked[::3]
        # Each further picture would cost a dozen tiles, and show the graphs nothing new.
        ids = {"input_ids": np.array([model.tokenizer.codec.encode(_QUESTIONS[0])], np.int64)}
        found = Samples(
            items=items,
            description=f"questions about {len(items)} photographs",
            batches=[Batch(graph="embed_tokens", inputs=ids, stands_for=items[1:])],
            hard=[items[0], Item(texts=ODD_TEXTS[:1])],
            calibration=asked[1::3],
        )
        return self.repeatable(context, found)
