"""Dimensions whose names tie them to others, such as `p + 1`, and conditions such as `a <= b`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "min": min,
    "max": max,
}
_LONGEST_NAME, _LARGEST_SOLUTION = 200, 4096


def is_formula(dim: str) -> bool:
    return _parsed(dim) is not None


def is_broken(condition: str, sizes: Mapping[str, int]) -> bool:
    """False where `sizes` do not decide it."""
    with suppress(SyntaxError, ValueError, LookupError, TypeError, ArithmeticError):
        match ast.parse(condition, mode="eval").body:
            case ast.Compare(left, [sign], [right]):
                return not _COMPARISONS[type(sign)](_value(left, sizes), _value(right, sizes))
    return False


def with_sizes(condition: str, sizes: Mapping[str, int]) -> str:
    return re.sub(r"\w+", lambda name: str(sizes.get(name[0], name[0])), condition)


def with_formulas(sizes: Mapping[str, int], pins: Mapping[str, int]) -> dict[str, int]:
    """`sizes` and the pins among them, with each formula worked out. A pin always holds."""
    result = {dim: pins.get(dim, size) for dim, size in sizes.items()}
    formulas = {dim: tree for dim in sizes if (tree := _parsed(dim))}
    known = {dim: size for dim, size in result.items() if dim not in formulas}
    for dim, tree in formulas.items():
        # Two unknown names are more likely words, as in `batch-size`.
        if len(names := _names(tree)) == 1 and (name := min(names)) not in pins:
            if dim in pins:
                tries = (n for n in range(_LARGEST_SOLUTION) if _size(tree, {name: n}) == pins[dim])
                known[name] = next(tries, known.get(name, pins[dim]))
            else:
                start = known.get(name, sizes[dim])
                tries = (
                    n for n in range(start, start + _LARGEST_SOLUTION) if _size(tree, {name: n})
                )
                known[name] = next(tries, start)
    worked = {dim: _size(tree, known) for dim, tree in formulas.items() if dim not in pins}
    return {dim: worked.get(dim) or known.get(dim, size) for dim, size in result.items()}


@cache
def _parsed(dim: str) -> ast.expr | None:
    if dim.isidentifier() or len(dim) > _LONGEST_NAME:
        return None
    try:
        tree = ast.parse(dim.strip(), mode="eval").body
        _value(tree, dict.fromkeys(_names(tree), 7919))
    except ZeroDivisionError:
        pass
    except (SyntaxError, ValueError, LookupError, TypeError, OverflowError):
        return None
    return tree if _names(tree) else None


def _names(tree: ast.expr) -> set[str]:
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and id(n) not in called}


def _size(tree: ast.expr, known: Mapping[str, int]) -> int | None:
    """None where the formula gives no size."""
    try:
        value = _value(tree, known)
    except (LookupError, ArithmeticError):
        return None
    return int(value) if value >= 1 and value == int(value) else None


def _value(tree: ast.expr, known: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(int() as number):
            return number
        case ast.Name(name):
            return known[name]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)):
            return -number
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_value(left, known), _value(right, known))
        case ast.Call(ast.Name(name), arguments):
            return _FUNCTIONS[name.lower()](*(_value(each, known) for each in arguments))
    raise ValueError("it is no arithmetic")
