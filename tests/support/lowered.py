"""Applying the lowerings, and holding them to onnxruntime's own kernels."""

import pkgutil

import onnx
import onnx_ir as ir
from hypothesis import strategies as st

from support.single_nodes import assert_same, on_onnxruntime, on_reference
from zoo._base.events import collected_notes
from zoo_plugins.passes.lowering import SPECS

# Each side of every change in the operators that lowerings write. onnxruntime stops at 28.
opsets = st.sampled_from([11, 12, 13, 16, 17, 18, 23, 28])
sizes = st.integers(1, 4)
flags = st.integers(0, 1)


def lower(proto):
    """The lowered model, the passes that said they changed it, and their notes."""
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    with collected_notes() as notes:
        changed = [s.name for s in SPECS if pkgutil.resolve_name(s.target)()(model).modified]
    return ir.to_proto(model), changed, notes


def assert_lowers(model, feed, expected=None, tolerance=None):
    expected = expected or on_onnxruntime(model, feed)
    lowered, changed, notes = lower(model)
    assert changed
    assert not notes
    assert "com.microsoft" not in [entry.domain for entry in lowered.opset_import]
    typed = onnx.shape_inference.infer_shapes(lowered, check_type=True, strict_mode=True)
    for output in typed.graph.output:
        output.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(typed)
    assert_same(on_reference(lowered, feed), expected, tolerance)
    assert_same(on_onnxruntime(lowered, feed), expected, tolerance)
    return lowered


def assert_left_alone(model, reason):
    lowered, changed, notes = lower(model)
    assert changed == []
    assert lowered == ir.to_proto(ir.from_proto(model))
    assert len(notes) == 1
    assert reason in notes[0]
