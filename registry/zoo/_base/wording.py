"""Counts, and users' text made harmless in JSON and Markdown."""

import re
from collections.abc import Iterable, Sequence

_CONTROLS_THAT_JSON_ALLOWS = "[\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def harmless_json(text: str) -> str:
    """The same JSON, with no character that could steer a terminal or reorder a line."""
    return re.sub(_CONTROLS_THAT_JSON_ALLOWS, lambda found: f"\\u{ord(found[0]):04x}", text)


def text(value: str) -> str:
    one_line = "".join(c if c.isprintable() else " " for c in value)
    escaped = one_line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore within a word is no emphasis; `@` and `://` would make mentions and links.
    return re.sub(r"[\\`*\[\]~#$!@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.", r"\\\g<0>", escaped)


def paragraph(value: str) -> str:
    """Text that starts a line, where an indent would begin code and a marker a list or a rule."""
    return re.sub(r"^(\d*)([-+.)])", r"\1\\\2", text(value).strip())


def code(value: str) -> str:
    one_line = "".join(c if c.isprintable() else " " for c in value)
    if re.search(r"[`<|]|\]\(", one_line):  # Renderers disagree about these within a code span.
        return text(one_line)
    return f"`{one_line}`"


def fenced(value: str, language: str = "") -> str:
    longest = max(map(len, re.findall("`+", value)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}{language}\n{value}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def collapsed(summary: str, blocks: Iterable[str]) -> str:
    """The summary is HTML already, and the blocks are Markdown."""
    return "\n\n".join([f"<details>\n<summary>{summary}</summary>", *blocks, "</details>"])
