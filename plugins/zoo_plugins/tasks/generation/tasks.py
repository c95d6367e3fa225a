"""The tasks whose answer a decoder writes: after a prompt, about a text, or about a picture."""

from dataclasses import dataclass, replace

from zoo.plugin import Item, Samples, TaskContext, UsageError
from zoo_plugins.tasks.distances import word_error_rate
from zoo_plugins.tasks.generation.chat import chat_prompt
from zoo_plugins.tasks.generation.writer import Writer, has_encoder
from zoo_plugins.tasks.samples.media import photographs
from zoo_plugins.tasks.text.model import TextModel, text_model
from zoo_plugins.tasks.text.samples import FEW_TOKENS, prompt_samples
from zoo_plugins.tasks.tokenization.tokenizer import Row


@dataclass(frozen=True, kw_only=True)
class Writing:
    """A task whose answer is text."""

    max_new_tokens: int | None = None

    def __post_init__(self) -> None:
        if self.max_new_tokens is not None and self.max_new_tokens < 1:
            raise UsageError(f"max_new_tokens is {self.max_new_tokens}", "ask for 1 or more tokens")

    def distance(self, expected: str, found: str) -> float:
        return word_error_rate(expected, found)

    def writer(self, context: TaskContext) -> Writer:
        return Writer(text_model(context), context.step, self.max_new_tokens, context.on_text)


class TextGeneration(Writing):
    """A decoder carries a prompt on, and an encoder-decoder answers it."""

    def answer(self, context: TaskContext, item: Item) -> str:
        writer, model = self.writer(context), text_model(context)
        row = prompt_row(model, item.texts[0])
        if has_encoder(model.model):
            return writer.answer(model.arrays(row), source=row.ids)
        model.check(row)
        return writer.carry_on(row.ids)

    def samples(self, context: TaskContext) -> Samples:
        return prompt_samples(text_model(context), has_encoder=has_encoder(context.model))


class ImageToText(Writing):
    """A picture's caption, or the text that it shows. Only this task here waits for Pillow."""

    def answer(self, context: TaskContext, item: Item) -> str:
        from zoo_plugins.tasks.pictures.inputs import picture_inputs

        writer = self.writer(context)
        return writer.answer(picture_inputs(context.model, writer.graph("encoder"), item.images[0]))

    def samples(self, context: TaskContext) -> Samples:
        return replace(photographs(), settings=FEW_TOKENS)


def prompt_row(model: TextModel, text: str) -> Row:
    if not text:
        raise UsageError("the text is empty", "give some words with `--text`")
    if has_encoder(model.model):
        return model.row(text)
    tokenizer = model.tokenizer
    prompt = chat_prompt(model.model.assets, tokenizer.special, text)
    if prompt is None:
        return tokenizer.join(tokenizer.codec.encode(text))
    ids = tokenizer.codec.encode(prompt)  # A template writes the special tokens itself.
    return Row(ids, [0] * len(ids), [slice(0, len(ids))])
