import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, ShapeInferencePass

# Each type without a kernel, and one with a kernel that holds all its values.
WIDER = {
    ir.DataType.BOOL: ir.DataType.INT32,
    ir.DataType.INT16: ir.DataType.INT32,
    ir.DataType.UINT16: ir.DataType.INT32,
    ir.DataType.BFLOAT16: ir.DataType.FLOAT,
}


class CastWhere(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        # Few files record their inner types. Inferring on a copy leaves this model as it is.
        typed = ShapeInferencePass()(model.clone()).model
        twins = list(zip(model.graph.all_nodes(), typed.graph.all_nodes(), strict=True))
        modified = False
        for node, twin in twins:
            if (node.domain, node.op_type) == ("", "Where") and twin.outputs[0].dtype in WIDER:
                widen(node, twin.outputs[0].dtype)
                modified = True
        if modified:
            NameFixPass()(model)
        return ir.passes.PassResult(model, modified)


def widen(node: ir.Node, dtype: ir.DataType) -> None:
    condition, *choices = node.inputs
    casts = [ir.node("Cast", [choice], {"to": WIDER[dtype]}) for choice in choices]
    where = ir.node("Where", [condition, *(cast.outputs[0] for cast in casts)])
    back = ir.node("Cast", where.outputs, {"to": dtype})
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(
        node.graph, node, [node], [*casts, where, back], node.outputs, back.outputs
    )
