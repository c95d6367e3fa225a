"""`forward` as a function that takes and gives nothing but tensors."""

from typing import Any

import torch

from zoo_importers._calls.signature import Signature
from zoo_importers._calls.trees import Slot, Tree, branches
from zoo_importers._torch.aliases import resolve_writes
from zoo_importers._torch.editing import (
    BOOL,
    FLOAT,
    INT,
    TENSOR,
    Builder,
    Graph,
    Value,
    as_function,
)
from zoo_importers.torchscript.scripts.attributes import thread_attributes
from zoo_importers.torchscript.scripts.branches import guard_control_flow
from zoo_importers.torchscript.scripts.decompositions import decompose
from zoo_importers.torchscript.scripts.exceptions import (
    RAISED,
    failing_if,
    raise_if,
    remove_exceptions,
)
from zoo_importers.torchscript.scripts.folding import fold
from zoo_importers.torchscript.scripts.observing import observe
from zoo_importers.torchscript.scripts.rewrites import rewrite_for_export
from zoo_importers.torchscript.scripts.spectra import make_spectra_real

_DEEPEST_BRANCH = 32


def flat_function(forward: Graph, signature: Signature, *, keep_value_checks: bool) -> Any:
    graph = forward.copy()
    _, *parameters = graph.inputs()
    start = Builder(graph, next(graph.nodes(), graph.return_node()))
    for parameter, template in zip(parameters, signature.example.arguments.values(), strict=True):
        parameter.replaceAllUsesWith(_packed(graph, start, template, parameter.type()))
        graph.eraseInput(1)
    state = {path: _packed(graph, start, tree) for path, tree in signature.state.inputs.items()}
    state[RAISED] = start.value(False)

    end = Builder(graph, graph.return_node())
    for tensor in _unpacked(graph, end, signature.result, next(graph.outputs())):
        graph.registerOutput(tensor)
    graph.eraseOutput(0)
    remove_exceptions(graph, keep_value_checks=keep_value_checks)
    thread_attributes(graph, state)
    for path, template in signature.state.inputs.items():
        for tensor in _unpacked(graph, end, template, state[path], check_lengths=False):
            graph.registerOutput(tensor)
    graph.registerOutput(state[RAISED])
    fold(graph)
    # The exporter crashes on an attribute that is left.
    for node in graph.findAllNodes("prim::SetAttr") + graph.findAllNodes("prim::GetAttr"):
        raise NotImplementedError(
            f"`forward` keeps {node.s('name')} in an object that it passes on"
        )
    if next(graph.inputs()).uses():
        raise NotImplementedError("`forward` passes the module itself on")
    graph.eraseInput(0)
    decompose(graph)
    tensors = signature.tensors()
    fold(graph)
    for _ in range(_DEEPEST_BRANCH):
        if not observe(graph, [tensors[slot.name] for slot in signature.inputs]):
            break
        fold(graph)

    torch._C._jit_pass_lower_all_tuples(graph)
    # The rewrites would hide which tensors share their memory.
    resolve_writes(graph, [tensors[slot.name] for slot in signature.inputs])
    make_spectra_real(graph)
    rewrite_for_export(graph)
    guard_control_flow(graph)
    *outputs, raised = graph.outputs()
    if raised.toIValue() is not False:
        place = next(
            (at for at, slot in enumerate(signature.outputs) if not slot.is_sequence), None
        )
        if place is not None:
            graph.return_node().replaceInput(place, failing_if(end, raised, outputs[place]))
    graph.eraseOutput(len(outputs))
    return as_function(graph)


def _packed(graph: Graph, build: Builder, template: Tree, type_: Any = None) -> Value:
    """A new input for each slot, put together as the module wants them."""
    if isinstance(template, Slot):
        tensor = graph.addInput().setType(TENSOR)
        if not template.is_number:
            return tensor
        if template.dtype == torch.bool:
            return build.op("aten::Bool", [tensor], BOOL)
        if template.dtype.is_floating_point:
            return build.op("aten::Float", [tensor], FLOAT)
        return build.op("aten::Int", [tensor], INT)
    if (parts := branches(template)) is None or (not parts and type_ is None):
        return build.value(template)
    items = [_packed(graph, build, part) for part in parts.values()]
    if isinstance(template, tuple):
        return build.tuple_of(items)
    if type_ is not None and type_.kind() == "OptionalType":
        type_ = type_.getElementType()
    if isinstance(template, list):
        return build.list_of(items, items[0].type() if type_ is None else type_.getElementType())
    entries = [one for key, item in zip(parts, items, strict=True) for one in (key, item)]
    type_ = type_ or torch.DictType(build.value(entries[0]).type(), items[0].type())
    return build.op("prim::DictConstruct", entries, type_)


def _unpacked(
    graph: Graph, build: Builder, template: Tree, value: Value, *, check_lengths: bool = True
) -> list[Value]:
    if not isinstance(template, Slot) and not branches(template):
        return []
    if value.type().kind() == "OptionalType":
        value = build.op("prim::unchecked_cast", [value], value.type().getElementType())
    if isinstance(template, Slot):
        return [build.tensor(value, template.dtype) if template.is_number else value]
    types = value.type().containedTypes()
    if isinstance(template, tuple):
        items = [build.op("prim::TupleIndex", [value, at], one) for at, one in enumerate(types)]
    else:
        keys = template if isinstance(template, dict) else range(len(template))
        items = [build.op("aten::__getitem__", [value, key], types[-1]) for key in keys]
        if check_lengths:
            length = build.op("aten::len", [value], INT)
            differs = build.op("aten::ne", [length, len(template)], BOOL)
            raise_if(graph, graph.return_node(), differs)
    return [
        tensor
        for part, item in zip((branches(template) or {}).values(), items, strict=True)
        for tensor in _unpacked(graph, build, part, item, check_lengths=check_lengths)
    ]
