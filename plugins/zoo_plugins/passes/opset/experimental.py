"""Operators that ONNX only tried out. onnxruntime still runs them in the default domain."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.opset.edit import Edit, Obstacle
from zoo_plugins.passes.opset_builder import END

_STANDARD_SINCE = {"MeanVarianceNormalization": 9, "ThresholdedRelu": 10}


def is_experimental(node: ir.Node, opset: int) -> bool:
    return (
        not node.domain
        and node.op_type in EXPERIMENTAL
        and opset < _STANDARD_SINCE.get(node.op_type, opset + 1)
    )


def _number(edit: Edit, name: str, default: float | None = None) -> ir.Value:
    """onnxruntime has these operators for float32 only."""
    if (value := edit.get(name, default)) is None:
        raise Obstacle(f"it has no {name}")
    return edit.op.constant(float(value))


def _scaled(edit: Edit, name: str, default: float | None = None) -> ir.Value:
    return edit.op.Mul(edit.input(0), _number(edit, name, default))


def _image_scaler(edit: Edit) -> ir.Value:
    bias = np.array(edit.get("bias") or [0], np.float32).reshape(-1, 1, 1)
    return edit.op.Add(_scaled(edit, "scale", 1), edit.op.constant(bias))


def _crop(edit: Edit) -> ir.Value:
    left, top, right, bottom = edit.get("border", (0, 0, 0, 0))
    size = edit.get("scale")
    ends = (top + size[0], left + size[1]) if size else (-bottom or END, -right or END)
    return edit.op.Slice(edit.input(0), edit.ints(top, left), edit.ints(*ends), edit.ints(2, 3))


def _normalised(edit: Edit) -> ir.Value:
    op, data = edit.op, edit.input(0)
    axes = [0, 1, 2, 3] if edit.get("across_channels") else [0, 2, 3]
    centred = op.Sub(data, op.ReduceMean(data, axes=axes))
    if not edit.get("normalize_variance", 1):
        return centred
    return op.Div(centred, op.Sqrt(op.ReduceMean(op.Mul(centred, centred), axes=axes)))


def _thresholded(edit: Edit) -> ir.Value:
    op, data = edit.op, edit.input(0)
    return op.Where(op.Greater(data, _number(edit, "alpha", 1)), data, op.constant(0.0))


def _stretched(op_type: str) -> Callable[[Edit], ir.Value]:
    def build(edit: Edit) -> ir.Value:
        (inner,) = edit.op.node(op_type, _scaled(edit, "beta"))
        return edit.op.Mul(inner, _number(edit, "alpha"))

    return build


EXPERIMENTAL: dict[str, Callable[[Edit], ir.Value]] = {
    "Affine": lambda edit: edit.op.Add(_scaled(edit, "alpha", 1), _number(edit, "beta", 0)),
    "Crop": _crop,
    "DynamicSlice": lambda edit: edit.op.Slice(*edit.node.inputs),
    "ImageScaler": _image_scaler,
    "MeanVarianceNormalization": _normalised,
    "MemcpyFromHost": lambda edit: edit.op.Identity(edit.input(0)),
    "MemcpyToHost": lambda edit: edit.op.Identity(edit.input(0)),
    "ParametricSoftplus": _stretched("Softplus"),
    "Scale": lambda edit: _scaled(edit, "scale", 1),
    "ScaledTanh": _stretched("Tanh"),
    "ThresholdedRelu": _thresholded,
}
