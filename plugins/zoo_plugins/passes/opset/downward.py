"""The steps to an older version of an operator that take more than relabelling it."""

from functools import partial

import numpy as np
import onnx_ir as ir

from zoo.plugin import note
from zoo_plugins.passes.opset.constants import evaluated
from zoo_plugins.passes.opset.edit import Edit, Obstacle, Replacement, Step
from zoo_plugins.passes.opset.moved import MOVED, to_attributes

_END = np.iinfo(np.int64).max


def _constant(edit: Edit) -> None:
    if "value" not in edit.node.attributes:
        tensor = ir.convenience.get_const_tensor(edit.node.outputs[0])
        edit.node.attributes.clear()
        edit.set("value", tensor)


def _reshape(edit: Edit) -> None:
    """`allowzero`, which torch sets throughout, matters only where a size is zero."""
    if not edit.get("allowzero"):
        return
    shape = evaluated(edit.input(1), edit.version)
    if shape is None:
        note("below opset 14, Reshape cannot make an empty tensor: give no input a size of zero")
    elif not shape.all():
        raise Obstacle("it makes an empty tensor")
    edit.drop("allowzero")


def _shape(edit: Edit) -> Replacement | None:
    start, end = edit.get("start", 0), edit.get("end", _END)
    if (start, end) == (0, _END):
        edit.drop("start", "end")
        return None
    op = edit.op
    return Replacement([op.Slice(op.Shape(edit.input(0)), edit.ints(start), edit.ints(end))])


def _split(edit: Edit) -> None:
    """`num_outputs` lets the last part be smaller. Before it, parts were equal or listed."""
    count, axis = edit.get("num_outputs"), edit.get("axis", 0)
    edit.drop("num_outputs")
    if count is None:
        return
    op, data = edit.op, edit.input(0)
    size = None if data.shape is None else data.shape[axis]
    if not isinstance(size, int):
        whole = op.Gather(op.Shape(data), edit.ints(axis))
        part = op.Div(op.Add(whole, edit.ints(count - 1)), edit.ints(count))
        last = op.Sub(whole, op.Mul(part, edit.ints(count - 1)))
        edit.set_input(1, op.Concat(*[part] * (count - 1), last, axis=0))
    elif size % count:
        most = -(-size // count)
        edit.set_input(1, edit.ints(*[most] * (count - 1), size - most * (count - 1)))


def _pad_axes(edit: Edit) -> None:
    if not edit.has_input(3):
        return
    axes, rank = edit.constant(3, "axes").tolist(), edit.rank()
    # Each of the full list's amounts is one of those given, or the zero that is put after them.
    places = np.full((2, rank), 2 * len(axes))
    places[:, axes] = np.arange(2 * len(axes)).reshape(2, -1)
    amounts = edit.op.Concat(edit.input(1), edit.ints(0), axis=0)
    edit.set_input(1, edit.op.Gather(amounts, edit.ints(*places.ravel())))
    edit.set_input(3, None)


def _softmax(edit: Edit) -> Replacement | None:
    """The older one works on all the axes from `axis` on, so that has to be the last."""
    axis = edit.get("axis", -1)
    if axis == -1 or axis == edit.rank() - 1:
        return None
    op, order = edit.op, list(range(edit.rank()))
    order[axis], order[-1] = order[-1], order[axis]
    last = op.node(edit.node.op_type, op.Transpose(edit.input(0), perm=order), axis=-1)[0]
    return Replacement([op.Transpose(last, perm=order)])


def _resize_inputs(edit: Edit) -> None:
    for index in (1, 2):
        if not edit.has_input(index):
            edit.set_input(index, edit.op.constant(np.zeros(0, np.float32)))


def _first_resize(edit: Edit) -> None:
    mode = edit.get("mode", "nearest")
    scales = edit.constant(2, "scales")
    same_rounding = edit.get("nearest_mode") == "floor" and (scales >= 1).all()
    if (
        not scales.size
        or edit.get("coordinate_transformation_mode") != "asymmetric"
        or not (mode == "linear" or (mode == "nearest" and same_rounding))
    ):
        raise Obstacle("it samples in a way that came with opset 11")
    edit.set_input(1, edit.input(2))
    edit.node.resize_inputs(2)
    edit.drop(*(edit.node.attributes.keys() - {"mode"}))


def _dropout(edit: Edit) -> None:
    if edit.has_input(2) and edit.constant(2, "training_mode").any():
        raise Obstacle("it is in training mode")
    if any(mask.uses() or mask.is_graph_output() for mask in edit.node.outputs[1:]):
        raise Obstacle("its mask is used")
    edit.node.resize_inputs(1)
    edit.node.resize_outputs(1)
    edit.drop("seed")


def _gemm_bias(edit: Edit) -> None:
    if not edit.has_input(2):
        edit.set_input(2, edit.op.constant(0, edit.dtype(0, 1)))


def _gemm_rank(edit: Edit) -> Replacement | None:
    """Opset 29 takes a first input of any rank."""
    op, left, right = edit.op, edit.input(0), edit.input(1)
    if left.shape is not None and len(left.shape) == 2:
        return None
    if edit.get("transA") and (rank := edit.rank()) > 1:
        left = op.Transpose(left, perm=[*range(rank - 2), rank - 1, rank - 2])

    def scaled(value: ir.Value, name: str) -> ir.Value:
        factor = edit.get(name, 1.0)
        if factor != 1 and not edit.dtype(0, 1).is_floating_point():
            raise Obstacle(f"it scales integers by {name}")
        return value if factor == 1 else op.Mul(value, op.constant(factor, edit.dtype(0, 1)))

    result = scaled(op.MatMul(left, op.Transpose(right) if edit.get("transB") else right), "alpha")
    if edit.has_input(2):
        result = op.Add(result, scaled(edit.input(2), "beta"))
    return Replacement([result])


def _mod(edit: Edit) -> None:
    if not edit.get("fmod") and edit.dtype(0, 1).is_floating_point():
        raise Obstacle("it takes Python's remainder of floats")


def _quantize_per_tensor(edit: Edit) -> None:
    shape = edit.input(1).shape
    if shape is None or any(size != 1 for size in shape):
        raise Obstacle("it has a scale for each channel")
    edit.drop("axis")


def _grid_sample(edit: Edit) -> None:
    if edit.rank() != 4:
        raise Obstacle("its input is no image of two dimensions")
    mode = edit.get("mode", "linear")
    edit.set("mode", mode if mode == "nearest" else f"bi{mode}")


def _roi_align(edit: Edit) -> None:
    if edit.get("coordinate_transformation_mode") != "output_half_pixel":
        raise Obstacle("it shifts its regions by half a pixel")
    edit.drop("coordinate_transformation_mode")


def _dft(edit: Edit) -> None:
    edit.set("axis", edit.constant(2, "axis").item() if edit.has_input(2) else edit.rank() - 2)
    edit.set_input(2, None)


def _without(name: str, *values: str) -> Step:
    """For a version that only added these values of an attribute."""

    def refuse(edit: Edit) -> None:
        if edit.get(name) in values:
            raise Obstacle(f"its attribute {name}={edit.get(name)!r} has no equal there")

    return refuse


def _changed_meaning(edit: Edit) -> None:
    raise Obstacle("its older version means something else")


def count_axes_forwards(edit: Edit) -> None:
    """Negative axes came with opset 11."""
    if (axis := edit.get("axis", 0)) < 0:
        edit.set("axis", axis + edit.rank())
    if min(axes := edit.get("axes") or [0]) < 0:
        rank = edit.rank() + (len(axes) if edit.node.op_type == "Unsqueeze" else 0)
        edit.set("axes", [axis % rank for axis in axes])


_SCATTERS = ("ScatterElements", "ScatterND")

DOWNWARD: dict[tuple[str, int], Step] = {
    **{key: partial(to_attributes, moves=moves) for key, moves in MOVED.items()},
    **{(op_type, 13): _softmax for op_type in ("Hardmax", "LogSoftmax", "Softmax")},
    **{(op_type, 13): _quantize_per_tensor for op_type in ("DequantizeLinear", "QuantizeLinear")},
    **{(op_type, 18): _without("reduction", "max", "min") for op_type in _SCATTERS},
    **{(op_type, 29): _without("reduction", "mean") for op_type in _SCATTERS},
    ("Scan", 9): _changed_meaning,
    ("Gemm", 11): _gemm_bias,
    ("Resize", 11): _first_resize,
    ("Constant", 12): _constant,
    ("Dropout", 12): _dropout,
    ("Resize", 13): _resize_inputs,
    ("Reshape", 14): _reshape,
    ("Shape", 15): _shape,
    ("RoiAlign", 16): _roi_align,
    ("Pad", 18): _pad_axes,
    ("Split", 18): _split,
    ("Pad", 19): _without("mode", "wrap"),
    ("Resize", 19): _without("coordinate_transformation_mode", "half_pixel_symmetric"),
    ("DFT", 20): _dft,
    ("GridSample", 20): _grid_sample,
    ("GroupNormalization", 21): _changed_meaning,
    ("Mod", 28): _mod,
    ("Gemm", 29): _gemm_rank,
}
