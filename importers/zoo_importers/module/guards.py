"""Conditions on sizes, as `torch.export` gives them: worked out for many sizes, or in a graph."""

import ast
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo.graph import Builder

Guard = Any
"""A sympy expression, whose symbols have the names of the dimensions."""
_Apply = Callable[..., Any]

# By sympy's name: ONNX's, and numpy's function.
_OPERATORS: dict[str, tuple[str, _Apply]] = {
    "Add": ("Add", np.add),
    "Sub": ("Sub", np.subtract),
    "Mul": ("Mul", np.multiply),
    "Max": ("Max", np.maximum),
    "Min": ("Min", np.minimum),
    "Abs": ("Abs", np.abs),
    "And": ("And", np.logical_and),
    "Or": ("Or", np.logical_or),
    "Not": ("Not", np.logical_not),
    "Equality": ("Equal", np.equal),
    "StrictLessThan": ("Less", np.less),
    "LessThan": ("LessOrEqual", np.less_equal),
    "StrictGreaterThan": ("Greater", np.greater),
    "GreaterThan": ("GreaterOrEqual", np.greater_equal),
    "RoundToInt": ("Round", np.round),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), ("Pow", np.power)),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), ("Div", np.divide)),
    **dict.fromkeys(("floor", "FloorToInt"), ("Floor", np.floor)),
    **dict.fromkeys(("ceiling", "CeilToInt"), ("Ceil", np.ceil)),
    "OpaqueUnaryFn_sqrt": ("Sqrt", np.sqrt),
}
_SIGNS = {"Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}


def holds(guard: Guard, sizes: Mapping[str, Any]) -> Any:
    """For arrays of sizes. Raises `LookupError` for a symbol or a function that is unknown."""
    with np.errstate(all="ignore"):
        return _value(guard, sizes, float, lambda name, *parts: _OPERATORS[name][1](*parts))


def in_graph(guard: Guard, sizes: Mapping[str, ir.Value], op: Builder) -> ir.Value:
    """The sizes are doubles, which hold any of them exactly and never fail to divide."""
    value: ir.Value = _value(
        guard,
        sizes,
        lambda number: op.constant(float(number), ir.DataType.DOUBLE),
        lambda name, *parts: op.node(_OPERATORS[name][0], *parts)[0],
    )
    return value


def as_text(guard: Guard) -> str | None:
    """As Python writes it, which is how the host reads a condition."""

    def written(part: Guard) -> str:
        if part.is_Symbol or part.is_Integer:
            return str(part)
        name = type(part).__name__
        if name in ("Min", "Max"):
            return f"{name.lower()}({', '.join(map(written, part.args))})"
        return f"({f' {_SIGNS[name]} '.join(map(written, part.args))})"

    try:
        sides = [ast.unparse(ast.parse(written(side))) for side in guard.args]
    except (LookupError, SyntaxError):
        return None
    return f" {guard.rel_op} ".join(sides) if guard.is_Relational else None


def _value(guard: Guard, sizes: Mapping[str, Any], number: _Apply, apply: _Apply) -> Any:
    if guard.is_Symbol:
        return sizes[guard.name]
    if guard.is_Number:
        return number(guard)
    parts = [_value(part, sizes, number, apply) for part in guard.args]
    match name := type(guard).__name__:
        case "ToFloat" | "Identity":
            return parts[0]
        case "Unequality":
            return apply("Not", apply("Equality", *parts))
        case "FloorDiv" | "CleanDiv":
            return apply("floor", apply("IntTrueDiv", *parts))
        case "Mod" | "PythonMod":
            times = apply("floor", apply("IntTrueDiv", *parts))
            return apply("Sub", parts[0], apply("Mul", times, parts[1]))
        case "TruncToInt" | "TruncToFloat":
            up, down = (apply(end, parts[0], number(0)) for end in ("Max", "Min"))
            return apply("Add", apply("floor", up), apply("ceiling", down))
    if len(parts) < 2:
        return apply(name, *parts)
    return reduce(lambda left, right: apply(name, left, right), parts)
