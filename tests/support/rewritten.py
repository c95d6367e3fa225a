"""Applying one pass to a copy of a model."""

import onnx
import onnx_ir as ir

from zoo._base.events import collected_notes


def apply(rewrite, proto):
    """The result and the notes. `modified` has to say whether the result differs."""
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    before = ir.to_proto(model)
    with collected_notes() as notes:
        modified = rewrite(model).modified
    result = ir.to_proto(model)
    assert modified == (result != before)
    return result, notes


def operators(proto):
    return {node.op_type for node in ir.from_proto(proto).graph.all_nodes()}


def assert_valid(proto):
    typed = onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    for output in typed.graph.output:
        output.type.tensor_type.shape.SetInParent()
    onnx.checker.check_model(typed)
