"""From what torch's exporters give to a graph with exactly the signature's inputs and outputs."""

import onnx_ir as ir
from onnx_ir.passes import common

from zoo.graph import all_graphs, infer_shapes, nodes_under
from zoo_importers._calls.signature import Signature
from zoo_importers._calls.trees import Slot, slots

_SHAPED_BY_VALUES = ("NonZero", "Unique", "NonMaxSuppression", "Compress", "Loop")
_TYPES = {dtype.numpy().name: dtype for dtype in ir.DataType if 0 < dtype <= ir.DataType.BFLOAT16}


def finish(model: ir.Model, signature: Signature) -> ir.Model:
    """Outputs are matched by place, and inputs by name, since an exporter drops unused ones."""
    graph = model.graph
    kept = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for slot in signature.inputs:
        value = kept.get(slot.name) or ir.Value(name=slot.name)
        value.type, value.shape = _type_of(slot), ir.Shape(slot.shape)
        graph.inputs.append(value)
    names = [slot.name for slot in signature.outputs]
    for place, (value, slot) in enumerate(zip(list(graph.outputs), signature.outputs, strict=True)):
        # An input, a weight or a second use of one value cannot take the output's name.
        if value.producer() is None or value in graph.outputs[:place]:
            graph.append(copy := ir.node("Identity", [value]))
            graph.outputs[place] = value = copy.outputs[0]
        # A trace saves 0.5 as a float64, which widens an integer in torch and not in its exporter.
        wanted = _element_type(slot)
        if not slot.is_sequence and value.dtype not in (None, wanted):
            graph.append(cast := ir.node("Cast", [value], {"to": int(wanted)}))
            graph.outputs[place] = value = cast.outputs[0]
        value.type = _type_of(slot)
    common.LiftConstantsToInitializersPass(size_limit=256)(model)
    common.LiftSubgraphInitializersToMainGraphPass()(model)
    common.RemoveUnusedNodesPass()(model)
    for value, name in zip(graph.outputs, names, strict=True):
        value.name = name
    common.NameFixPass()(model)
    _complete_shapes(model, signature)
    return model


def _complete_shapes(model: ir.Model, signature: Signature) -> None:
    """Where inference gives up, take what the runs showed, unless values could change it."""
    operators = {node.op_type for node in nodes_under(model.graph)}
    follows_sizes = operators.isdisjoint(_SHAPED_BY_VALUES)
    has_only_floats = all(slot.dtype.is_floating_point for slot in signature.inputs)
    believed = (int, str) if has_only_floats and "If" not in operators else (str,)
    state = {slot.name for slot in slots(signature.state.outputs)}
    for value in model.graph.outputs:
        observed = signature.observed_shapes.get(value.name or "")
        if observed is None or (value.shape is not None and len(value.shape) != len(observed)):
            continue
        inferred = [None] * len(observed) if value.shape is None else value.shape.dims
        seen = [dim if follows_sizes and isinstance(dim, believed) else None for dim in observed]
        if value.name in state:
            seen = observed
        value.shape = ir.Shape(
            other if dim is None or getattr(dim, "value", dim) is None else dim
            for dim, other in zip(inferred, seen, strict=True)
        )


def infer_shapes_again(model: ir.Model) -> None:
    """The TorchScript exporter fills what it cannot infer with the sizes of its example."""
    for graph in all_graphs(model):
        inner_inputs = () if graph is model.graph else graph.inputs[2:]
        for value in (*inner_inputs, *(value for node in graph for value in node.outputs)):
            value.shape = None
    infer_shapes(model)


def _element_type(slot: Slot) -> ir.DataType:
    return _TYPES[str(slot.dtype).removeprefix("torch.")]


def _type_of(slot: Slot) -> ir.TypeProtocol:
    tensor = ir.TensorType(_element_type(slot))
    return ir.SequenceType(tensor) if slot.is_sequence else tensor
