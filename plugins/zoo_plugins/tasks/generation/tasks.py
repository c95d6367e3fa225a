"""The tasks whose answer a decoder writes: after a prompt, about a text, or about a picture."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any

from zoo.plugin import Item, Samples, TaskContext, UsageError, ZooError
from zoo_plugins.tasks.distances import word_error_rate
from zoo_plugins.tasks.generation.chat import chat_prompt
from zoo_plugins.tasks.generation.languages import missing_languages
from zoo_plugins.tasks.generation.settings import Options, TextOptions, checked_options
from zoo_plugins.tasks.generation.writer import Writer, has_encoder, own_settings
from zoo_plugins.tasks.samples.media import photographs
from zoo_plugins.tasks.text.model import TextModel, text_model
from zoo_plugins.tasks.text.samples import FEW_TOKENS, prompt_samples
from zoo_plugins.tasks.tokenization.tokenizer import Row

_FOR_TEMPLATES = "system prompt, messages or chat_template_kwargs"


def taking(kind: type[Options]) -> Callable[..., None]:
    """An `__init__` whose keyword arguments are those options. It keeps only the ones that the user
    gave, since the model's own come before the defaults."""

    @wraps(kind.__init__)
    def keep(task: "Writing", /, **given: Any) -> None:
        task.given = checked_options(kind, given)

    return keep


class Writing:
    """A task whose answer is text."""

    given: Mapping[str, Any]
    __init__ = taking(Options)

    def distance(self, expected: Any, found: Any) -> float:
        return word_error_rate(expected, found)

    def repeatable(self, context: TaskContext, samples: Samples) -> Samples:
        """With no sampling. The beams are named, so that an answer is kept with what made it."""
        settings: dict[str, Any] = {**FEW_TOKENS}
        with suppress(ZooError):  # Answering tells what is wrong with them.
            own = context.once(own_settings)
            settings |= {"do_sample": False} if own.do_sample else {}
            settings |= {"num_beams": own.num_beams} if own.num_beams > 1 else {}
            settings |= missing_languages(text_model(context), own)
        return replace(samples, settings=settings)


class TextGeneration(Writing):
    """A decoder carries a prompt on, and an encoder-decoder answers it."""

    __init__ = taking(TextOptions)

    def answer(self, context: TaskContext, item: Item) -> str:
        model = (writer := Writer(context, self.given)).model
        row = prompt_row(model, item, self.given)
        if has_encoder(model.model):
            return writer.answer(model.arrays(row), source=row.ids)
        model.check(row)
        return writer.carry_on(row.ids)

    def samples(self, context: TaskContext) -> Samples:
        samples = prompt_samples(text_model(context), has_encoder=has_encoder(context.model))
        return self.repeatable(context, samples)


class ImageToText(Writing):
    """A picture's caption, or the text that it shows. Only this task here waits for Pillow."""

    def answer(self, context: TaskContext, item: Item) -> str:
        from zoo_plugins.tasks.pictures.inputs import picture_inputs

        writer = Writer(context, self.given)
        return writer.answer(picture_inputs(context.model, writer.graph("encoder"), item.images[0]))

    def samples(self, context: TaskContext) -> Samples:
        return self.repeatable(context, photographs())


def prompt_row(model: TextModel, item: Item, given: Mapping[str, Any]) -> Row:
    """The item's messages take the place of its text. `given` has the user's options."""
    text = item.texts[0]
    if not (text or item.messages):
        raise UsageError("the text is empty", "give some words with `--text`")
    if has_encoder(model.model) and not _is_chat(item, given):
        return model.row(text)
    tokenizer, messages = model.tokenizer, item.messages or [{"role": "user", "content": text}]
    if (prompt := prompt_text(model, item, messages, given)) is None:
        return tokenizer.join(tokenizer.codec.encode(text))
    ids = tokenizer.codec.encode(prompt)  # A template writes the special tokens itself.
    return Row(ids, [0] * len(ids), [slice(0, len(ids))])


def prompt_text(
    model: TextModel,
    item: Item,
    messages: Sequence[Mapping[str, Any]],
    given: Mapping[str, Any],
    *,
    sees: bool = False,
) -> str | None:
    """The item's `messages` in the chat template. None where its text is the whole prompt."""
    if given.get("raw"):
        if _is_chat(item, given):
            raise UsageError(
                f"a raw prompt has no template, so it takes no {_FOR_TEMPLATES}",
                "leave out `--raw`, or write them into the text",
            )
        return None
    if (system := given.get("system")) is not None:
        if messages[0]["role"] == "system":
            raise UsageError("the messages have a system prompt already", "leave out `--system`")
        content = [{"type": "text", "text": system}] if sees else system
        messages = [{"role": "system", "content": content}, *messages]
    variables = {**model.tokenizer.special, **(given.get("chat_template_kwargs") or {})}
    prompt = chat_prompt(model.model.assets, variables, messages, sees)
    if prompt is None and _is_chat(item, given):
        raise UsageError(
            f"{model.model.name} has no chat template, so it takes no {_FOR_TEMPLATES}",
            "write the whole prompt as `--text`",
        )
    return prompt


def _is_chat(item: Item, given: Mapping[str, Any]) -> bool:
    has_system = given.get("system") is not None
    return bool(item.messages or has_system or given.get("chat_template_kwargs"))
