"""Takes weights off the list of inputs, where they hide the real ones and cannot be folded."""

import onnx_ir as ir

from zoo.graph import all_graphs, subgraphs_of


class InitializerInputs(ir.passes.InPlacePass):
    def call(self, model: ir.Model) -> ir.passes.PassResult:
        modified = _unlist(model.graph, bound=0)
        for graph in all_graphs(model):
            for node in graph:
                # A body's first inputs are bound by position, whatever defaults they have.
                bound = 0 if node.op_type == "If" else len(node.inputs)
                for subgraph in subgraphs_of(node):
                    modified |= _unlist(subgraph, bound)
        if modified:
            # Before IR version 4, every initializer has to be an input.
            model.ir_version = max(model.ir_version, 4)
        return ir.passes.PassResult(model, modified=modified)


def _unlist(graph: ir.Graph, bound: int) -> bool:
    weights = [value for value in graph.inputs[bound:] if value.is_initializer()]
    for value in weights:
        graph.inputs.remove(value)
        if (tensor := value.const_value) is not None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    return bool(weights)
