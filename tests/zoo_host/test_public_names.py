"""A released name cannot be taken back, so adding one is a decision.

public_names.txt has a line for each name, signature, field, status and flag. To add to it, run
this file with Python. A line that goes, or changes other than by growing, breaks someone's program.
"""

import inspect
import re
import typing
from pathlib import Path

import click
import msgspec
import pytest

import zoo
import zoo.graph
import zoo.plugin
import zoo.testing
from zoo._cli.main import cli

PINNED = Path(__file__).with_name("public_names.txt")
DOCS = Path(__file__).parents[2] / "docs" / "reference"
RESULTS = [value for name in zoo.__all__ if issubclass(value := getattr(zoo, name), msgspec.Struct)]


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def class_lines(title, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("zoo.")]
    if issubclass(cls, Exception):
        yield f"{title}{signature(cls.__init__)} derives from {cls.__base__.__name__}"
    elif cls is zoo.Session or typing.Protocol in cls.__mro__:  # Nobody else makes one.
        yield title
    else:
        yield f"{title}{signature(cls)}"
    for name, hint in inspect.get_annotations(cls).items():
        if typing.get_origin(hint) is typing.Literal:
            yield f"{title}.{name} is one of {' '.join(typing.get_args(hint))}"
    fields = {*getattr(cls, "__struct_fields__", ()), *getattr(cls, "__dataclass_fields__", ())}
    members = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(name for name in members - fields if not name.startswith("_")):
        member = getattr(cls, name, None)
        yield f"{title}.{name}{signature(member) if inspect.isfunction(member) else ''}"


def python_lines(module):
    for name in sorted(module.__all__):
        title, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.isclass(value):
            yield from class_lines(title, value)
        else:
            yield title + (signature(value) if inspect.isfunction(value) else "")


def command_lines(title, command):
    for param in command.params:
        if isinstance(param, click.Argument):
            yield f"{title} {'ARGUMENT' if param.nargs == 1 else 'ARGUMENT...'}"
        else:
            value = "" if param.is_flag else " VALUE..." if param.multiple else " VALUE"
            yield f"{title} {' '.join(param.opts)}{value}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(f"{title} {name}", inner)


def public_lines():
    modules = (zoo, zoo.graph, zoo.plugin, zoo.testing)
    return [*(line for m in modules for line in python_lines(m)), *command_lines("zoo", cli)]


def test_what_is_public_is_pinned():
    assert public_lines() == PINNED.read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("result", RESULTS, ids=lambda result: result.__name__)
def test_the_types_inside_a_result_can_be_imported(result):
    _, structs = msgspec.json.schema_components([result])
    assert set(structs) <= set(zoo.__all__)


def test_the_manual_has_every_flag():
    flags = set(re.findall(r"--[\w-]+", " ".join(command_lines("zoo", cli))))
    assert not flags - set(re.findall(r"--[\w-]+", (DOCS / "commands.md").read_text("utf-8")))


def test_the_manual_has_every_name_and_method():
    names = {*zoo.__all__, *(n for n in dir(zoo.Zoo) + dir(zoo.Session) if n[0] != "_")}
    assert not names - set(re.findall(r"[`.](\w+)", (DOCS / "python.md").read_text("utf-8")))


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_lines()) + "\n", encoding="utf-8")
