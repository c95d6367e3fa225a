"""The tasks whose answer a decoder writes: after a prompt, about a text, or about a picture."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any

from zoo.plugin import Item, Samples, TaskContext, UsageError, ZooError
from zoo_plugins.tasks.distances import word_error_rate
from zoo_plugins.tasks.generation.chat import chat_prompt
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
        return replace(samples, settings=settings)


class TextGeneration(Writing):
    """A decoder carries a prompt on, and an encoder-decoder answers it."""

    __init__ = taking(TextOptions)

    def answer(self, context: TaskContext, item: Item) -> str:
        writer, model = Writer(context, self.given), text_model(context)
        system, raw = self.given.get("system"), self.given.get("raw", False)
        variables = self.given.get("chat_template_kwargs")
        row = prompt_row(model, item.texts[0], item.messages, system, raw=raw, variables=variables)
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


def prompt_row(
    model: TextModel,
    text: str,
    messages: Sequence[Mapping[str, Any]] = (),
    system: str | None = None,
    *,
    raw: bool = False,
    variables: Mapping[str, Any] | None = None,
) -> Row:
    """`messages` take the place of the text, and the template can read the `variables`."""
    is_chat = bool(messages or variables) or system is not None
    if not (text or messages):
        raise UsageError("the text is empty", "give some words with `--text`")
    if raw and is_chat:
        raise UsageError(
            f"a raw prompt has no template, so it takes no {_FOR_TEMPLATES}",
            "leave out `--raw`, or write them into the text",
        )
    if has_encoder(model.model) and not is_chat:
        return model.row(text)
    tokenizer, chat = model.tokenizer, _conversation(text, messages, system)
    variables = {**tokenizer.special, **(variables or {})}
    prompt = None if raw else chat_prompt(model.model.assets, variables, chat)
    if prompt is not None:
        ids = tokenizer.codec.encode(prompt)  # A template writes the special tokens itself.
        return Row(ids, [0] * len(ids), [slice(0, len(ids))])
    if is_chat:
        raise UsageError(
            f"{model.model.name} has no chat template, so it takes no {_FOR_TEMPLATES}",
            "write the whole prompt as `--text`",
        )
    return tokenizer.join(tokenizer.codec.encode(text))


def _conversation(
    text: str, messages: Sequence[Mapping[str, Any]], system: str | None
) -> Sequence[Mapping[str, Any]]:
    messages = messages or [{"role": "user", "content": text}]
    if system is None:
        return messages
    if messages[0]["role"] == "system":
        raise UsageError("the messages have a system prompt already", "leave out `--system`")
    return [{"role": "system", "content": system}, *messages]
