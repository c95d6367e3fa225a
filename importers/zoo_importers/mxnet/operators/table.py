"""The table of operators. A function's keyword parameters are the attributes that it takes."""

import ast
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

import msgspec
import onnx_ir as ir

Ints = tuple[int, ...]
Off = Literal[0]
"""A switch that is only supported when it is off."""
TypeName = Literal[
    "float32", "float16", "bfloat16", "float64", "uint8", "int8", "int32", "int64", "bool"
]
Converter = Callable[..., ir.Value | Sequence[ir.Value]]
_F = TypeVar("_F", bound=Converter)


class Unsupported(Exception):
    """Names the attribute, or the combination of them, that cannot be converted."""


@dataclass(frozen=True)
class Operator:
    convert: Converter
    ignored: frozenset[str]
    """Attributes that only matter to training, or to the choice of a kernel."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.convert)

    def attributes(self, given: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
        """The parsed attributes, and whatever is wrong with them."""
        known = {n: p for n, p in self.signature.parameters.items() if p.kind is p.KEYWORD_ONLY}
        parsed, problems = {}, []
        for name, text in given.items():
            if name in self.ignored:
                continue
            if name not in known:
                problems.append(f"the unknown attribute {name}")
                continue
            try:
                parsed[name] = _parsed(text, known[name].annotation)
            except msgspec.ValidationError:
                if text != "None" or known[name].default is inspect.Parameter.empty:
                    problems.append(f"{name}={text[:60]}")
        missing = [n for n, p in known.items() if p.default is p.empty and n not in given]
        return parsed, problems + [f"no {name}" for name in missing]


OPERATORS: dict[str, Operator] = {}


def operator(names: str, ignoring: str = "") -> Callable[[_F], _F]:
    """Both are lists with spaces between. Further names are aliases."""

    def register(convert: _F) -> _F:
        entry = Operator(convert, frozenset(ignoring.split()))
        OPERATORS.update(dict.fromkeys(names.split(), entry))
        return convert

    return register


def needed(value: ir.Value | None) -> ir.Value:
    """An optional input that the node's attributes call for."""
    if value is None:
        raise Unsupported("fewer inputs than its attributes call for")
    return value


def computed_type(name: str) -> ir.DataType:
    """Every float is computed as float32."""
    return ir.DataType.FLOAT if "float" in name else ir.DataType[name.upper()]


def _parsed(text: str, kind: Any) -> Any:
    value: Any = text
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        # Python 2 wrote long integers as 3L.
        value = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text.strip()))
    if kind is Off and text.lower() == "false":
        return 0
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        return msgspec.convert([value], kind, strict=False)  # A shape of one size may be bare.
