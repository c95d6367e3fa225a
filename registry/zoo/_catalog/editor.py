"""Changing one entry in the text of zoo.yaml, and nothing else."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, Literal

import yaml

from zoo._catalog.syntax import Loader, line_starts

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


class Block(dict[str, Any]):
    """A mapping that is written a key to a line, where its place allows."""


class Editor:
    """A text with a mapping at its top. A path is the keys that lead to a value."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._newline = match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n"
        self._step = self._indent_step()

    def get(self, path: Sequence[str]) -> Span | None:
        span = outline(self.text)
        for key in path:
            pair = span.find(key) if span and span.kind == "mapping" else None
            span = pair[1] if pair else None
        return span

    def set(self, path: Sequence[str], value: Any) -> None:
        """Add or replace a value. What holds it must be a mapping."""
        parent = self.get(path[:-1])
        if parent is None:
            separator = self._newline if self.text[-1:] not in ("", "\r", "\n") else ""
            self.text += separator + self._newline.join([*self._lines(path[0], value, 0), ""])
        elif (pair := parent.find(path[-1])) is None:
            self._add(parent, path[-1], value)
        elif pair[1].kind == "list" and pair[1].block and _is_list_of_text(value):
            self._update_items(pair[1], value)
        else:
            self._replace(parent, *pair, value)

    def remove(self, path: Sequence[str]) -> None:
        parent = self.get(path[:-1])
        if parent is None or (pair := parent.find(path[-1])) is None:
            return
        key, value = pair
        if parent.block:
            self._remove_lines(key.start, value)
            return
        end = value.end
        if comma := re.compile(r"\s*, *").match(self.text, end):
            end = comma.end()
        start = key.start
        if not comma and (before := re.search(r", *\Z", self.text[:start])):
            start = before.start()
        self._splice(start, end, "")

    def _add(self, parent: Span, name: str, value: Any) -> None:
        if not parent.block:
            pair = render({name: value})[1:-1]
            at = parent.children[-1].end if parent.children else parent.end - 1
            self._splice(at, at, f", {pair}" if parent.children else pair)
            return
        last_key = parent.children[-2]
        indent = self._column(last_key.start)
        lines = self._lines(name, value, indent)
        above = self.text[parent.children[-3].end : last_key.start] if parent.children[2:] else ""
        if isinstance(value, Block) and re.search(r"\n[ \t\r]*\n", above):
            lines.insert(0, "")
        # Comments that are indented further still belong to the last value.
        deeper_comments = re.compile(rf"(?:(?:\r\n?|\n) {{{indent + 1},}}#[^\r\n]*)*")
        match = deeper_comments.match(self.text, self._line_end(parent.end))
        assert match is not None
        self._insert_lines(match.end(), lines)

    def _replace(self, parent: Span, key: Span, old: Span, value: Any) -> None:
        colon = re.compile(r"\s*:").match(self.text, key.end)
        after_colon = colon.end() if colon else key.end
        as_block = parent.block and isinstance(value, Block)
        if not (as_block or old.block or old.start == old.end):
            anchor = re.compile(r"(&\S+\s+)?").match(self.text, old.start)
            start = anchor.end() if anchor and anchor.end() < old.end else old.start
            comments = self._comments(start, old)
            new = render(value, in_brackets=not parent.block)
            self._splice(start, old.end, new)
            end = start + len(new)
        else:
            comments = self._comments(after_colon, old)
            new = ("" if colon else ":") + ("" if as_block else f" {render(value)}")
            self._splice(after_colon, max(old.end, after_colon), new)
            end = after_colon + len(new)
        indent = self._column(key.start)
        lines = [" " * (indent + self._step) + comment for comment in comments]
        if as_block:
            lines += self._lines(key.text, value, indent)[1:]
        self._insert_lines(self._line_end(end), lines)

    def _update_items(self, old: Span, items: Sequence[str]) -> None:
        """Edit a list of `- item` lines from the end, so that earlier offsets stay right."""
        dashes = [self.text.rindex("-", 0, item.start) for item in old.children]
        indent = " " * self._column(dashes[0])
        steps = SequenceMatcher(None, [item.text for item in old.children], items).get_opcodes()
        for step, first, last, new_first, new_last in reversed(steps):
            if step == "equal":
                continue
            replaced = min(last - first, new_last - new_first)
            kept = first + replaced
            for at in reversed(range(kept, last)):
                self._remove_lines(dashes[at], old.children[at])
            after = old.children[kept - 1].end if kept else None
            end = self._line_end(after) if after else self._end_of_line_above(dashes[0])
            added = items[new_first + replaced : new_last]
            self._insert_lines(end, [f"{indent}- {render(item)}" for item in added])
            for at in reversed(range(replaced)):
                item = old.children[first + at]
                gap = " " if item.start == item.end else ""
                self._splice(item.start, item.end, gap + render(items[new_first + at]))

    def _remove_lines(self, start: int, value: Span) -> None:
        """Remove the lines from `start` to the end of `value`, except for their comments."""
        end = self._line_end(value.end)
        comments = self._comments(start, value, end)
        indent, above = " " * self._column(start), self._end_of_line_above(start)
        self._splice(above, end, "")
        self._insert_lines(above, [indent + comment for comment in comments])

    def _comments(self, start: int, value: Span, end: int | None = None) -> list[str]:
        """The comments from `start` to `end`, which lie around and inside `value`."""
        comments = []
        for leaf in (*value.leaves(), Span("scalar", end or value.end, 0)):
            comments += re.findall(r"(?<!\S)#[^\r\n]*", self.text[start : leaf.start])
            start = max(start, leaf.end)
        return comments

    def _lines(self, name: str, value: Any, indent: int) -> list[str]:
        head = f"{' ' * indent}{render(name)}:"
        if not isinstance(value, Block):
            return [f"{head} {render(value)}"]
        inner = indent + self._step
        return [head, *(line for key in value for line in self._lines(key, value[key], inner))]

    def _indent_step(self) -> int:
        models = self.get(["models"])
        if models is None or models.kind != "mapping" or not models.block:
            return 2
        return max(1, self._column(models.children[0].start))

    def _column(self, at: int) -> int:
        return at - 1 - max(self.text.rfind("\n", 0, at), self.text.rfind("\r", 0, at))

    def _line_end(self, at: int) -> int:
        match = re.compile(r"[\r\n]").search(self.text, at)
        return match.start() if match else len(self.text)

    def _end_of_line_above(self, at: int) -> int:
        start = at - self._column(at)
        return start - (2 if self.text.endswith("\r\n", 0, start) else 1)

    def _insert_lines(self, line_end: int, lines: list[str]) -> None:
        self._splice(line_end, line_end, "".join(self._newline + line for line in lines))

    def _splice(self, start: int, end: int, new: str) -> None:
        self.text = self.text[:start] + new + self.text[end:]


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)
