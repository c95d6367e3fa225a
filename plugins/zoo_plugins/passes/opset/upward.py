"""The steps to a newer version of an operator that take more than relabelling it."""

from functools import partial

from zoo_plugins.passes.opset.edit import Edit, Obstacle, Replacement, Step
from zoo_plugins.passes.opset.library import by_converter
from zoo_plugins.passes.opset.moved import MOVED, to_inputs


def _broadcast(edit: Edit) -> None:
    """Until opset 7, `axis` said where the second input lines up with the first."""
    if edit.get("broadcast") and (axis := edit.get("axis")) is not None:
        _align(edit, axis)
    edit.drop("broadcast", "axis")


def _prelu(edit: Edit) -> None:
    """A list of slopes had one for each channel."""
    if edit.rank(1) == 1 and edit.rank(0) > 2:
        _align(edit, 1)


def _align(edit: Edit, axis: int) -> None:
    rank, own = edit.rank(0), edit.rank(1)
    missing = rank - own - (axis + rank if axis < 0 else axis)
    if missing > 0:
        edit.set_input(1, edit.op.Unsqueeze(edit.input(1), edit.ints(*range(own, own + missing))))


def _concat(edit: Edit) -> None:
    edit.set("axis", edit.get("axis", 1))


def _dropout(edit: Edit) -> None:
    """Runtimes have never dropped anything before opset 12, and do not there unless told to."""
    if any(mask.uses() or mask.is_graph_output() for mask in edit.node.outputs[1:]):
        raise Obstacle("its mask is used")
    edit.node.resize_outputs(1)
    edit.drop("ratio", "is_test")


def _split(edit: Edit) -> None:
    if not edit.has_input(1):
        edit.set("num_outputs", len(edit.node.outputs))


def _softmax(edit: Edit) -> Replacement | None:
    """It worked on all the axes from `axis` on, and now works on that one alone."""
    axis, shape = edit.get("axis", 1), edit.input(0).shape
    if axis == -1 or (shape is not None and axis == len(shape) - 1):
        return None
    op, data = edit.op, edit.input(0)
    rows = op.node(edit.node.op_type, op.Flatten(data, axis=axis), axis=1)[0]
    return Replacement([op.Reshape(rows, op.Shape(data))])


def _resize(edit: Edit) -> Replacement:
    """Upsample and the first Resize count from the corner, and round towards fewer pixels."""
    op, mode = edit.op, edit.get("mode", "nearest")
    rounding = "floor"
    if mode == "nearest" and edit.node.op_type == "Resize":
        scales = edit.constant(1, "scales")
        if (scales < 1).any() and (scales > 1).any():
            raise Obstacle("it both shrinks and enlarges, which round differently")
        rounding = "ceil" if (scales < 1).any() else "floor"
    resized = op.Resize(
        edit.input(0),
        None,
        edit.input(1),
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode=rounding,
    )
    return Replacement([resized])


def _drop(*names: str) -> Step:
    return lambda edit: edit.drop(*names)


_BROADCASTING = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
_BY_CONVERTER = (
    ("Cast", 6),
    ("Tile", 6),
    ("BatchNormalization", 7),
    ("Upsample", 7),
    ("Upsample", 9),
    ("Scatter", 11),
    ("RoiAlign", 16),
    ("DFT", 20),
    ("GridSample", 20),
    ("GroupNormalization", 21),
)

UPWARD: dict[tuple[str, int], Step] = {
    **{key: partial(to_inputs, moves=moves) for key, moves in MOVED.items()},
    **{key: partial(by_converter, version=key[1]) for key in _BY_CONVERTER},
    **{(op_type, 7): _broadcast for op_type in _BROADCASTING},
    **{(op_type, 7): _drop("output_sequence") for op_type in ("GRU", "LSTM", "RNN")},
    **{(op_type, 13): _softmax for op_type in ("Hardmax", "LogSoftmax", "Softmax")},
    ("Concat", 4): _concat,
    ("Gemm", 7): _drop("broadcast"),
    ("PRelu", 7): _prelu,
    ("Dropout", 7): _dropout,
    ("Dropout", 10): _dropout,
    ("Dropout", 12): _dropout,
    ("Upsample", 10): _resize,
    ("Resize", 11): _resize,
    ("Split", 18): _split,
}
