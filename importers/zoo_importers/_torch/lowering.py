"""Making an exported program ready for translation, where it lies.

torch's own way runs the whole program twice more with symbolic sizes, which takes longer than
exporting it did. Most programs need only a few calls replaced, and a few casts.
"""

import functools
import operator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.onnx._internal.exporter import _decomp, _fx_passes
from torch.onnx._internal.fx.passes import type_promotion

from zoo_importers._torch.symbols import arguments_of

_ATEN = torch.ops.aten
_CASTS = (_ATEN.to, _ATEN.type_as)
_IDENTITIES = (_ATEN.detach, _ATEN.detach_, _ATEN.alias)
_DROPOUTS = (_ATEN.dropout, _ATEN.dropout_, _ATEN.feature_dropout)
_SYNONYMS = {
    "__and__": "bitwise_and",
    "__or__": "bitwise_or",
    "__iand__": "bitwise_and_",
    "__ior__": "bitwise_or_",
    "__invert__": "bitwise_not",
}


def lowered(program: Any, registry: Any) -> Any:
    """The program with only operators that the registry translates. It is changed."""
    _fx_passes.remove_assertion_nodes(program.graph_module)
    for node in _calls(program):
        _simplify(node)
    for node in _calls(program):
        _stop_writing(node)
    # What is written through a view has no users, and is not dead.
    if not any(_writes(node.target) for node in _calls(program)):
        program.graph.eliminate_dead_code()
        for node in _calls(program):
            if not registry.is_registered(node.target) and _has_known_shape(node):
                _decompose(node, registry)
        program.graph.eliminate_dead_code()
    targets = {node.target for node in program.graph.nodes if node.op == "call_function"}
    if not all(registry.is_registered(target) and not _writes(target) for target in targets):
        program.graph_module.recompile()
        program = _fx_passes.decompose_with_registry(program, registry)
        _fx_passes.remove_assertion_nodes(program.graph_module)
    for module in program.graph_module.modules():
        promotion = type_promotion.InsertTypePromotion(module)
        promotion.interpreter = _Promoter(module, promotion.interpreter.type_promotion_table)
        promotion.run()
    return program


def _calls(program: Any) -> list[Any]:
    return [node for node in program.graph.nodes if hasattr(node.target, "overloadpacket")]


def _writes(target: Any) -> bool:
    return hasattr(target, "_schema") and bool(target._schema.is_mutable)


def _has_known_shape(node: Any) -> bool:
    """A size that depends on values would get a new symbol if the call were made again."""
    result = node.meta.get("val")
    return torch.is_tensor(result) and not free_unbacked_symbols(result)


def _simplify(node: Any) -> None:
    packet, given = node.target.overloadpacket, arguments_of(node)
    if name := _SYNONYMS.get(packet.__name__):
        node.target = getattr(getattr(_ATEN, name), node.target._overloadname)
    elif packet in _CASTS and (given.get("copy") or _dtype(node) != _dtype(node.args[0])):
        node.target = _ATEN._to_copy.default
        node.args, node.kwargs = node.args[:1], {"dtype": _dtype(node)}
    elif packet in (*_CASTS, *_IDENTITIES) or (packet in _DROPOUTS and not given["train"]):
        node.target, node.args, node.kwargs = _ATEN.alias.default, node.args[:1], {}
        if not _is_output(node):
            node.replace_all_uses_with(node.args[0])
            node.graph.erase_node(node)


def _is_output(node: Any) -> bool:
    """The program's signature knows those by their names."""
    return any(user.op == "output" for user in node.users)


def _decompose(node: Any, registry: Any) -> None:
    """Put the simpler calls that torch has for this one in its place."""
    inputs, graph = node.all_input_nodes, node.graph

    def call(*values: Any) -> Any:
        known = dict(zip(inputs, values, strict=True))
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), known.__getitem__)
        return node.target(*args, **kwargs)

    with node.meta["val"].fake_mode, enable_python_dispatcher(), torch.no_grad():
        steps = make_fx(call, _decompositions(registry))(*(one.meta["val"] for one in inputs)).graph
    if steps.find_nodes(op="get_attr"):
        return
    copies = dict(zip(steps.find_nodes(op="placeholder"), inputs, strict=True))
    with graph.inserting_before(node):
        result = graph.graph_copy(steps, copies)
    for step in set(copies.values()) - set(inputs):
        step.meta["nn_module_stack"] = node.meta.get("nn_module_stack", {})
    node.target, node.args, node.kwargs = _ATEN.alias.default, (result,), {}


@functools.cache
def _decompositions(registry: Any) -> Any:
    translated = set(_decomp.get_onnx_implemented_overloads(registry))
    return _decomp.create_onnx_friendly_decomposition_table(translated)


def _dtype(node: Any) -> Any:
    return node.meta["val"].dtype


def _stop_writing(node: Any) -> None:
    """`x += y` is `x + y`, where nothing else can see `x` afterwards."""
    packet = getattr(_ATEN, node.target.overloadpacket.__name__.removesuffix("_"), None)
    functional = getattr(packet, node.target._overloadname, None)
    if _writes(node.target) and functional and _is_private(node.args[0], node, node):
        node.target = functional


def _is_private(tensor: Any, reader: Any, write: Any) -> bool:
    """Whether only `reader` leads from this tensor's memory to `write`, or past it."""
    if getattr(tensor, "op", None) != "call_function":
        return False
    others = (user for user in tensor.users if user is not reader)
    if any(user > write or _may_alias(user) for user in others):
        return False
    return not _may_alias(tensor) or _is_private(tensor.args[0], tensor, write)


def _may_alias(node: Any) -> bool:
    if node.target is operator.getitem:
        return _may_alias(node.args[0])
    schema = getattr(node.target, "_schema", None)
    return schema is None or any(result.alias_info for result in schema.returns)


class _Promoter(type_promotion._TypePromotionInterpreter):  # type: ignore[misc]
    """Casts operands to the type of their result, and runs only the calls that it changes."""

    def run_node(self, node: Any) -> Any:
        if node.op != "call_function" or "val" not in node.meta:
            return super().run_node(node)
        if rule := type_promotion.get_type_promotion_rule(node, self.type_promotion_table):
            with self._set_current_node(node):
                self._maybe_promote_node(node, rule)
        return node.meta["val"]
