"""Where each value of a YAML text lies, and how to write one back."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml

from zoo._catalog.manifest_syntax import Loader, line_starts

_PLAIN = re.compile(r"[\w./~][\w ./~@+=:,()\[\]\\-]*")
# Words and numbers that YAML 1.1 or 1.2 reads as something other than text.
_NOT_TEXT = re.compile(
    r"~|null|true|false|yes|no|on|off|y|n|\.inf|\.nan|[\d.][\da-fxotz_.:+ -]*", re.I
)


@dataclass
class Span:
    """One value as it stands in the text. An alias is not followed."""

    kind: Literal["scalar", "alias", "mapping", "list"]
    start: int
    end: int
    text: str = ""
    block: bool = False
    """Laid out by indentation, as opposed to brackets or quotes."""
    children: list["Span"] = field(default_factory=list)
    """The items of a list, or the keys and values of a mapping by turns."""

    def pairs(self) -> list[tuple["Span", "Span"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    def find(self, key: str) -> tuple["Span", "Span"] | None:
        return next((pair for pair in self.pairs() if pair[0].text == key), None)

    def leaves(self) -> Iterator["Span"]:
        if self.kind in ("scalar", "alias"):
            yield self
        for child in self.children:
            yield from child.leaves()


def outline(text: str) -> Span | None:
    """The first value of `text` that is not empty."""
    starts = line_starts(text)

    def offset(mark: Any) -> int:
        return int(starts[mark.line] + mark.column) if mark.line < len(starts) else len(text)

    opened = [Span("list", 0, 0)]
    for event in yaml.parse(text, Loader):
        start, end = offset(event.start_mark), offset(event.end_mark)
        if isinstance(event, yaml.ScalarEvent):
            # A `|` or `>` text takes in the blank lines after it.
            end = start + len(text[start:end].rstrip())
            opened[-1].children.append(Span("scalar", start, end, event.value.strip()))
        elif isinstance(event, yaml.AliasEvent):
            opened[-1].children.append(Span("alias", start, end))
        elif isinstance(event, yaml.CollectionStartEvent):
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            opened.append(Span("mapping" if is_mapping else "list", start, end))
            opened[-1].block = not event.flow_style
        elif isinstance(event, yaml.CollectionEndEvent):
            span = opened.pop()
            span.end = span.children[-1].end if span.block else end
            opened[-1].children.append(span)
    return next((root for root in opened[0].children if root.end > root.start), None)


def render(value: Any, *, in_brackets: bool = False) -> str:
    """A value on one line. Text is quoted wherever a YAML reader could take it for more."""
    if isinstance(value, dict):
        pairs = (f"{_inner(key)}: {_inner(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inner, value)) + "]"
    if not isinstance(value, str):
        return yaml.safe_dump(value).splitlines()[0]
    special = r"[,\[\]:]| $" if in_brackets else r": |[: ]$"
    if _PLAIN.fullmatch(value) and not _NOT_TEXT.fullmatch(value) and not re.search(special, value):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=sys.maxsize).strip()


def _inner(value: Any) -> str:
    return render(value, in_brackets=True)
