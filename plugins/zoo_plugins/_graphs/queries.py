"""Small questions about a model, a node or a value."""

import onnx_ir as ir

_OPSET_IF_NONE = 17


def opset_of(model: ir.Model) -> int:
    """The opset of the standard operators, under either spelling of their domain."""
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", _OPSET_IF_NONE))


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are not left out."""
    return [value for value in node.inputs if value is not None]


def constant_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """A constant's tensor, unread. An initializer that is also an input is only a default."""
    if value is None or value.is_graph_input():
        return None
    return ir.convenience.get_const_tensor(value)
