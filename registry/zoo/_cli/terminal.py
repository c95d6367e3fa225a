"""Writing for a person. Nothing that a model names can reach the terminal as a control code."""

import os
import sys
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from zoo._base.addresses import scrubbed
from zoo._base.wording import harmless_json

_COLOURS = {
    **dict.fromkeys(["ok", "verified", "available"], "green"),
    **dict.fromkeys(["approximate", "unverified", "fallback", "unknown", "warning"], "yellow"),
    **dict.fromkeys(
        ["failed", "mismatch", "unsupported", "crashed", "timeout", "broken", "error"], "red"
    ),
    "hint": "cyan",
}


def plain(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    return unicodedata.category(character) == "Zs" or character in "\u200c\u200d"


def styled(word: str) -> str:
    """A status in its colour. click drops the colour when the output is no terminal."""
    colour = _COLOURS.get(word.rstrip("0123456789. ").lstrip())
    return click.style(word, fg=colour) if colour and "NO_COLOR" not in os.environ else word


def width() -> int:
    def columns() -> int:
        return os.get_terminal_size(sys.stdout.fileno()).columns

    try:
        return max(40, int(os.environ.get("COLUMNS") or columns() or 80))
    except (OSError, ValueError, AttributeError):  # No terminal, or no stdout at all.
        return 80


def show(*lines: str) -> None:
    click.echo("\n".join(lines))


def show_json(value: object) -> None:
    encoded = msgspec.json.encode(value, enc_hook=_plain_values).decode()
    sys.stdout.buffer.write(harmless_json(encoded).encode() + b"\n")
    sys.stdout.buffer.flush()


def _plain_values(value: Any) -> object:
    return [value.real, value.imag] if isinstance(value, complex) else value.tolist()


def tell(kind: str, text: str) -> None:
    """A message on stderr. It is not wrapped, so that a command in it can be copied."""
    first, *rest = map(plain, scrubbed(text).split("\n"))
    click.echo("\n".join([f"{styled(kind)}: {first}", *(f"  {line}" for line in rest)]), err=True)


def wrapped(text: str, indent: str = "", label: str = "") -> list[str]:
    return textwrap.wrap(
        plain(text),
        width(),
        initial_indent=indent + label,
        subsequent_indent=indent + " " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )


def fields(rows: Sequence[tuple[str, str]]) -> list[str]:
    """Indented values after their labels, a label standing once before its first value."""
    room = max(len(label) for label, _ in rows) + 2
    lines, previous = [], None
    for label, value in rows:
        lines += wrapped(value, "  ", ("" if label == previous else label).ljust(room))
        previous = label
    return lines


def table(header: Sequence[str], rows: Sequence[Sequence[str]], shrink: int = 0) -> list[str]:
    """Columns that fit the terminal. The one numbered `shrink` gives way first."""
    columns = [list(map(plain, column)) for column in zip(header, *rows, strict=True)]
    widths = [max(map(_cell_count, set(column))) for column in columns]
    for number in (shrink, *sorted(range(len(widths)), key=lambda c: -widths[c])):
        excess = sum(widths) + 2 * (len(widths) - 1) - width()
        widths[number] = max(min(widths[number], 16), widths[number] - max(0, excess))
    for number, (column, room) in enumerate(zip(columns, widths, strict=True), 1):
        trim = str.rstrip if number == len(columns) else str
        # Most columns repeat a few words.
        drawn = {cell: styled(trim(_fitted(cell, room))) for cell in set(column)}
        column[:] = map(drawn.__getitem__, column)
    first, *rest = map(str.rstrip, map("  ".join, zip(*columns, strict=True)))
    return [click.style(first, bold=True), *rest]


def cut(line: str) -> str:
    """As much of its start as fits the terminal."""
    room = width()
    if _cell_count(line) <= room:
        return line
    kept = line[: room - 3]
    while _cell_count(kept) > room - 3:
        kept = kept[:-1]
    return f"{kept}..."


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.{1 if count < 10 * scale else 0}f} {unit}"
    return f"{count} bytes"


def _cell_count(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in text
    )


def _fitted(text: str, room: int) -> str:
    """Cut in the middle, since both ends of a path or an id tell something."""
    if text.isascii() and len(text) <= room:
        return text.ljust(room)
    kept = room - 3
    whole = text
    while _cell_count(text) > room:
        text = f"{whole[: kept // 3]}...{whole[len(whole) - (kept - kept // 3) :]}"
        kept -= 1
    return text + " " * (room - _cell_count(text))
