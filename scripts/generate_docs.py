"""Write the parts of the manual that come from the code: the commands, and the lists of operators.

Each stands between `<!-- generated:NAME -->` and `<!-- end -->`. It needs the `coreml` extra.
"""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click

from zoo._cli.main import cli

DOCS = Path(__file__).resolve().parents[1] / "docs"
OPERATORS = {
    "coreml-classical": "zoo_importers.coreml.classical.conversion:MODELS",
    "coreml-export": "zoo_plugins.exporters.coreml.operators:OPERATORS",
    "coreml-networks": "zoo_importers.coreml.networks.conversion:SUPPORTED",
    "coreml-program": "zoo_importers.coreml.program.conversion:OPERATIONS",
    "mxnet": "zoo_importers.mxnet.operators:OPERATORS",
}
_SECTION = re.compile(r"(<!-- generated:([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
_WIDTH = 110
# A flag that this many commands share, with one meaning, is described once.
_SHARED_BY = 3


def filled(page: str) -> str:
    def section(found: re.Match[str]) -> str:
        blocks = commands() if found[2] == "commands" else operators(found[2])
        return "\n".join([found[1], *(f"{block}\n" for block in blocks), found[3]])

    return _SECTION.sub(section, page)


def operators(table: str) -> Iterator[str]:
    names = sorted(pkgutil.resolve_name(OPERATORS[table]), key=lambda n: (n.strip("_").lower(), n))
    yield f"<details><summary>The {len(names)} supported names</summary>"
    yield _wrapped(", ".join(f"`{name}`" for name in names))
    yield "</details>"


def commands() -> Iterator[str]:
    every = dict(_leaves("zoo", cli))
    rows = {title: _flag_rows(command) for title, command in every.items()}
    listed = [row for own in rows.values() for row in own]
    shared = dict.fromkeys(row for row in listed if listed.count(row) >= _SHARED_BY)
    yield "## Shared flags"
    yield _table(list(shared))
    for title, command in every.items():
        usage = command.collect_usage_pieces(click.Context(command))[1:]
        yield f"## {title}"
        first, *rest = inspect.cleandoc(command.help or "").split("\n\n")
        yield _wrapped(" ".join([f"`{' '.join([title, *usage])}`:", first, *rest]))
        if own := [row for row in rows[title] if row not in shared]:
            yield _table(own)
        common = (re.split("[ ,]", row[0])[0] for row in rows[title] if row in shared)
        yield _wrapped(f"Shared flags: `{'`, `'.join(common)}`.")


def _leaves(title: str, command: click.Command) -> Iterator[tuple[str, click.Command]]:
    if isinstance(command, click.Group):
        for name, inner in command.commands.items():
            yield from _leaves(f"{title} {name}", inner)
    else:
        yield title, command


def _flag_rows(command: click.Command) -> list[tuple[str, str]]:
    context = click.Context(command)
    return [_flag_row(p, context) for p in command.params if isinstance(p, click.Option)]


def _flag_row(option: click.Option, context: click.Context) -> tuple[str, str]:
    flag = ", ".join(sorted(option.opts, key=len, reverse=True))
    if not option.is_flag:
        flag += f" {option.make_metavar(context)}"
    meaning = re.sub(r"\[default: (.*)\]", r"Default: \1.", option.help or "")
    meaning = re.sub(r"(?<![\w`-])--?[a-z][a-z-]*", r"`\g<0>`", meaning)
    if option.multiple and "repeat" not in meaning.lower():
        meaning += " Can be repeated."
    return flag, f"{meaning} Required." if option.required else meaning


def _table(rows: list[tuple[str, str]]) -> str:
    cells = [(f"`{flag}`", meaning) for flag, meaning in rows]
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in cells)
    return "\n".join(["| Flag | Meaning |", "|---|---|", *(f"| {line} |" for line in lines)])


def _wrapped(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), _WIDTH, break_on_hyphens=False)


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        if (page := filled(old := path.read_text(encoding="utf-8"))) != old:
            path.write_text(page, encoding="utf-8")
