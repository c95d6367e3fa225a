"""Markdown in which a model's names stay text."""

import re
from collections.abc import Iterable, Sequence


def text(value: str) -> str:
    one_line = "".join(c if c.isprintable() else " " for c in value)
    escaped = one_line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore within a word is no emphasis; `@` and `://` would make mentions and links.
    return re.sub(r"[\\`*\[\]~#$!@]|(?<!\w)_|_(?!\w)|:(?=//)", r"\\\g<0>", escaped)


def code(value: str) -> str:
    one_line = "".join(c if c.isprintable() else " " for c in value)
    if re.search(r"[`<|]|\]\(", one_line):  # Renderers disagree about these within a code span.
        return text(one_line)
    return f"`{one_line}`"


def fenced(value: str) -> str:
    longest = max(map(len, re.findall("`+", value)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{value}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)
