"""Answers about pictures and text together."""

from collections.abc import Sequence
from typing import Any

from zoo.plugin import Findings, Item, TaskContext
from zoo_plugins.tasks.measures.choices import Classes
from zoo_plugins.tasks.measures.generation import NextTokens, Reading
from zoo_plugins.tasks.measures.vectors import Vectors
from zoo_plugins.tasks.multimodal.prompt import Prompt


class NextTokensOfPictures(NextTokens):
    """Each picture is seen whole, since its tiles would pass through the same weights."""

    settings = NextTokens.settings | {"do_image_splitting": False}

    def reading(self, context: TaskContext, item: Item, written: list[int]) -> Reading:
        prompt = Prompt(context, item, self.settings)
        return Reading([*prompt.ids, *written], len(written) + 1, prompt.decoder)


class Matches(Vectors):
    """The labels that are chosen, or without any the vectors."""

    def compare(self, expected: Sequence[Any], found: Sequence[Any]) -> Findings:
        if all(isinstance(each, list) for each in expected):
            return Classes().compare(expected, found)
        return super().compare(expected, found)
