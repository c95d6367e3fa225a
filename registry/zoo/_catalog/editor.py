"""Changing one entry in the text of zoo.yaml, and nothing else.

ruamel.yaml makes the edit. It respaces lines that it was not asked to change, and drops the
comments of what goes, so only the lines that its edit touched are carried into the user's text.
"""

import io
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

# Words and numbers that YAML 1.1 or 1.2 reads as something other than text.
_NOT_TEXT = re.compile(r"~|=|<<|null|true|false|yes|no|on|off|y|n|[-+]?[\d.][\w.:+ -]*", re.I)
_COMMENT = re.compile(r"(?<!\S)#.*")


class _AsWritten(VersionedResolver):
    """`0123456`, `1.10` and `no` stay text, so that names are found and values kept."""

    @property
    def versioned_resolver(self) -> Any:
        usual = super().versioned_resolver
        return {"": usual[""], "<": usual["<"]}  # No value at all, and `<<`.


class Document:
    """`root` is edited in place, and `text()` then gives the file."""

    def __init__(self, text: str) -> None:
        self._newline = match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n"
        self._lines = re.sub(r"\r\n?", "\n", text).removesuffix("\n").split("\n") if text else []
        self._yaml = _yaml_like("\n".join(self._lines))
        self.root: Any = self._yaml.load("\n".join([*self._lines, ""])) or CommentedMap()
        for each in nodes_in(self.root):
            if (anchor := getattr(each, "anchor", None)) is not None:
                anchor.always_dump = True  # Even one that nothing uses any more.
        self._before = _dumped(self._yaml, self.root) if self.root else []

    def text(self) -> str:
        after = _dumped(self._yaml, self.root)
        lines = _merged(self._lines, self._before, after) if self._before else self._lines + after
        return self._newline.join([*lines, ""])


def node(value: Any, *, in_lines: bool = False) -> Any:
    """A value to put in a document. With `in_lines`, a mapping has a key to a line."""
    if isinstance(value, Mapping):
        made: Any = CommentedMap({node(key): node(item) for key, item in value.items()})
    elif isinstance(value, list | tuple):
        made = CommentedSeq(map(node, value))
    elif isinstance(value, str):
        # Between brackets, YAML 1.1 ends a plain text at a colon or a question mark.
        is_plain = value.isprintable() and not (_NOT_TEXT.fullmatch(value) or "?" in value)
        return value if is_plain else DoubleQuotedScalarString(value)
    else:
        # YAML 1.1 wants a point before an exponent.
        return re.sub(r"^(-?\d+)e", r"\1.0e", str(value).lower()) if value is not None else None
    if not in_lines:
        made.fa.set_flow_style()
    return made


def nodes_in(value: Any) -> Iterator[Any]:
    """In the order of the text. What an alias names comes again where the alias stands."""
    yield value
    if isinstance(value, CommentedMap):
        value = [item for _, item in value.non_merged_items()]
    for item in value if isinstance(value, list) else ():
        yield from nodes_in(item)


def one_line(value: Any) -> str:
    return " ".join(_dumped(_yaml_like(""), node(value)))


def _yaml_like(text: str) -> YAML:
    """With the indentation that this text has."""
    yaml = YAML()
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _AsWritten, True, sys.maxsize
    code = re.sub(r"(?m)^ *(#.*)?\n", "", _COMMENT.sub("", text))
    step = len(found[1]) if (found := re.search(r"(?m)^models: *\n( +)", code)) else 2
    dash = len(found[2]) if (found := re.search(r"(?m)^( *)\S.*: *\n\1( *)- ", code)) else step
    yaml.indent(mapping=step, sequence=dash + 2, offset=dash)
    return yaml


def _dumped(yaml: YAML, root: Any) -> list[str]:
    yaml.dump(root, text := io.StringIO())
    return text.getvalue().removesuffix("\n").split("\n")


def _merged(own: Sequence[str], before: Sequence[str], after: Sequence[str]) -> list[str]:
    """`own` with the changes that lead from `before`, its respaced twin, to `after`."""
    stretches = list(_stretches(own, before))
    own_lines = {first: lines[0] for first, last, lines in stretches if lines and last > first}
    merged: list[str] = []
    for step, start, end, new_start, new_end in _steps(before, after):
        touched = [
            each for each in stretches if each[0] < end and max(each[1], each[0] + 1) > start
        ]
        if step == "equal":
            for first, last, lines in touched:
                is_whole = start <= first and last <= end
                merged += lines if is_whole else before[max(first, start) : min(last, end)]
            continue
        new = [_reindented(line, before, own_lines, start) for line in after[new_start:new_end]]
        if start == end:
            _insert(merged, new)
        else:
            replaced = [line for *_, lines in touched for line in lines]
            margin = " " * _indent(_reindented(before[start], before, own_lines, start))
            merged += _with_comments_of(replaced, new, after, margin)
    return merged + [
        line for first, _, lines in stretches if first == len(before) for line in lines
    ]


def _reindented(line: str, before: Sequence[str], own: Mapping[int, str], at: int) -> str:
    """Moved as the user has moved its siblings, or else the key that it stands under."""
    indent = _indent(line)
    if line.lstrip()[:1] in ("", "#"):
        return line
    code = [n for n in own if before[n].lstrip()[:1] not in ("", "#")]
    above = next((n for n in reversed(code) if n < at and _indent(before[n]) <= indent), None)
    below = next((n for n in code if n >= at and _indent(before[n]) <= indent), None)
    siblings = [n for n in (above, below) if n is not None and _indent(before[n]) == indent]
    if (model := next(iter(siblings), above)) is None:
        return line
    return " " * (indent + _indent(own[model]) - _indent(before[model])) + line.lstrip(" ")


def _with_comments_of(
    old: Sequence[str], new: Sequence[str], everything: Sequence[str], margin: str
) -> list[str]:
    """Each keeps its distance, or gets a line of its own if its value has gone."""
    block = sys.maxsize
    for line in old:
        if _indent(line) > block:  # The text under a `|` has no comments.
            continue
        code, comment = _parts(line)
        block = _indent(line) if re.search(r"[|>][-+\d]* *$", code) else sys.maxsize
        if comment and not any(comment in other for other in everything):
            new = [*new, margin + comment]
        elif comment:
            new = [part for each in new for part in _spaced_as(code, comment, each)]
    return list(new)


def _parts(line: str) -> tuple[str, str]:
    found = _COMMENT.search(line)
    return (line[: found.start()], found[0]) if found else (line, "")


def _spaced_as(old_code: str, comment: str, line: str) -> list[str]:
    code = line.removesuffix(comment).rstrip()
    if not (code and line.endswith(comment)):
        return [line]
    gap = old_code.removeprefix(old_code.rstrip())
    return [code + gap + comment] if old_code.strip() else [code, gap + comment]


def _stretches(
    own: Sequence[str], before: Sequence[str]
) -> Iterator[tuple[int, int, Sequence[str]]]:
    """Where each stretch of `before` starts and ends, and the user's lines for it."""
    unspaced = (["".join(line.split()) for line in lines] for lines in (before, own))
    for step, start, end, own_start, own_end in _steps(*unspaced):
        if step == "equal":
            yield from ((n, n + 1, [own[own_start + n - start]]) for n in range(start, end))
        else:
            yield start, end, own[own_start:own_end]


def _steps(one: Sequence[str], other: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, one, other).get_opcodes()


def _insert(lines: list[str], new: Sequence[str]) -> None:
    """After the last value, and the comments that are indented as a part of it."""
    at, indent = len(lines), _indent(new[0])
    while at and lines[at - 1].lstrip()[:1] in ("", "#") and _indent(lines[at - 1]) <= indent:
        at -= 1
    # Entries that stand apart go on doing so.
    sibling = next((n for n in reversed(range(1, at)) if _indent(lines[n]) == indent), None)
    is_apart = len(new) > 1 and sibling is not None and not lines[sibling - 1].strip()
    lines[at:at] = [*[""] * is_apart, *new]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))
