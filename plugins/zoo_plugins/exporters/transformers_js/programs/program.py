"""A snippet for the model card, with what the check needs to run it on other items."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zoo.plugin import Item

PACKAGE = "@huggingface/transformers"
Given = Mapping[str, Any]


AS_ONNX = "`--to onnx` exports it for ONNX Runtime, which also runs in a browser"
BEST_CLASSES = """
    .map((score, at) => ({ label: pipe.model.config.id2label?.[at] ?? `LABEL_${at}`, score }))
    .sort((a, b) => b.score - a.score)
    .slice(0, 5)"""
"""Follows a list of scores, and gives it the form of the pipeline's answer."""


def one_text(item: Item, *_: object) -> list[Any] | None:
    return list(item.texts) if len(item.texts) == 1 else None


@dataclass(frozen=True, kw_only=True)
class Program:
    opening: str
    """Loads the folder. `(OPTIONS)` is where the options of loading go."""
    answer: str
    """Defines the function `answer`."""
    example: Sequence[Any]
    """Arguments for it."""
    arguments: Callable[[Item, Given, Path], list[Any] | None] = one_text
    """Those for an item and the task's settings, or None. It may put files into the folder."""
    read: Callable[[Any, Item], Any] = lambda found, _: found
    """Gives what `checked` gave the form of the task's answer."""
    checked: str = "answer(...given)"
    names: str = "pipeline"
    """What it imports."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What the example reads."""
    settings: Given = field(default_factory=dict)
    limits: Sequence[str] = ()
    """Where the loader cannot do what the original does."""

    def code(self, options: str = "") -> str:
        opening = self.opening.replace(", (OPTIONS)", options and f", {options}")
        return f"{opening}\n\n{self.answer.strip()}"

    def snippet(self, dtypes: Sequence[str]) -> str:
        lines = [f'import {{ {self.names} }} from "{PACKAGE}";', ""]
        if "readFileSync" in self.answer:
            lines.insert(0, 'import { readFileSync } from "node:fs";')
        if others := " or ".join(f'{{ dtype: "{dtype}" }}' for dtype in dtypes[1:]):
            lines.append(f'// After "./", {others} takes smaller files.')
        call = f"console.log(await answer({', '.join(map(literal, self.example))}));"
        return "\n".join([*lines, self.code(), "", call])


def literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def opening_of(task: str | None) -> str:
    return f'const pipe = await pipeline("{task}", "./", (OPTIONS));'
