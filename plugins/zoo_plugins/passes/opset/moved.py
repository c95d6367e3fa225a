"""Attributes that became inputs. One table serves both directions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.opset.edit import Edit, Obstacle, Replacement


@dataclass(frozen=True)
class Moved:
    attribute: str
    index: int
    scalar: bool = False
    """The attribute is one number."""
    like_data: bool = False
    """The input is a scalar of the first input's type, and not a list of int64."""


_AXES = (Moved("axes", 1),)
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# Over no axes these change nothing. The others still square, or take a logarithm.
_PLAIN_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")

MOVED: dict[tuple[str, int], tuple[Moved, ...]] = {
    ("Reshape", 5): (Moved("shape", 1),),
    ("Slice", 10): (Moved("starts", 1), Moved("ends", 2), Moved("axes", 3)),
    ("TopK", 10): (Moved("k", 1, scalar=True),),
    ("Clip", 11): (Moved("min", 1, True, True), Moved("max", 2, True, True)),
    ("Pad", 11): (Moved("pads", 1), Moved("value", 2, True, True)),
    ("ReduceSum", 13): _AXES,
    ("Split", 13): (Moved("split", 1),),
    ("Squeeze", 13): _AXES,
    ("Unsqueeze", 13): _AXES,
    **{(f"Reduce{kind}", 18): _AXES for kind in _REDUCTIONS},
}


def to_inputs(edit: Edit, moves: tuple[Moved, ...]) -> None:
    for move in moves:
        if (value := edit.get(move.attribute)) is None:
            continue
        if move.like_data:
            # A bound beyond float16's range becomes infinity, which clips the same.
            with np.errstate(over="ignore"):
                constant = edit.op.constant(value, edit.dtype(0))
        else:
            constant = edit.ints(*([value] if move.scalar else value))
        edit.set_input(move.index, constant)
        edit.drop(move.attribute)


def to_attributes(edit: Edit, moves: tuple[Moved, ...]) -> Replacement | None:
    values: dict[Moved, list[Any]] = {
        move: edit.constant(move.index, move.attribute).ravel().tolist()
        for move in moves
        if edit.has_input(move.index)
    }
    if edit.get("noop_with_empty_axes") and not any(values.values()):
        if edit.node.op_type not in _PLAIN_REDUCTIONS:
            raise Obstacle("it reduces over no axes")
        return Replacement([edit.op.Identity(edit.input(0))])
    if edit.node.op_type == "Slice" and edit.has_input(4):
        if (edit.constant(4, "steps") != 1).any():
            raise Obstacle("it has steps")
        edit.set_input(4, None)
    edit.drop("noop_with_empty_axes")
    for move, numbers in values.items():
        edit.set_input(move.index, None)
        if move.scalar and numbers:
            edit.set(move.attribute, float(numbers[0]) if move.like_data else numbers[0])
        elif numbers or edit.node.op_type == "Unsqueeze":
            edit.node.attributes[move.attribute] = ir.AttrInt64s(move.attribute, numbers)
    return None
