"""Folding away the tuples, dicts and objects that `forward` makes, which ONNX does not have."""

import torch

from zoo_importers._torch.editing import (
    Builder,
    Graph,
    Node,
    Value,
    is_constant,
    nodes_under,
)

_READS_OF_A_DICT = ("__getitem__", "get", "__contains__", "len", "keys", "values", "items")
# Each round can open one more level of containers.
_ROUNDS = 4
_MOST_TURNS = 256


def fold(graph: Graph) -> None:
    """Fold what is known by now, of containers, ranks and settings."""
    for _ in range(_ROUNDS):
        for node in nodes_under(graph):
            _fold_tuple(node)
        for node in graph.findAllNodes("prim::CreateObject"):
            _fold_object(graph, node)
        torch._C._jit_pass_dce(graph)
        torch._C._jit_pass_peephole(graph, False)
        torch._C._jit_pass_constant_propagation(graph)
        for node in graph.findAllNodes("prim::DictConstruct"):
            _fold_dict(graph, node)
        for node in nodes_under(graph):
            if node.kind() == "prim::Loop":
                _unroll(graph, node)
        for node in graph.findAllNodes("prim::ListConstruct"):
            _fold_appends(graph, node)
    torch._C._jit_pass_dce(graph)


def _unroll(graph: Graph, loop: Node) -> None:
    """Only a loop that goes through a container or computes no tensor. Others stay loops."""
    count, start, *carried = loop.inputs()
    (body,) = loop.blocks()
    turns, conditions = count.toIValue(), (start, next(body.outputs()))
    if turns is None or turns > _MOST_TURNS or not all(one.toIValue() for one in conditions):
        return
    nodes = list(nodes_under(body))
    computes = any(one.type().kind() == "TensorType" for node in nodes for one in node.outputs())
    if computes and not any(
        node.kind() in ("aten::__getitem__", "aten::_set_item") for node in nodes
    ):
        return
    for turn in range(turns):
        given = [Builder(graph, loop).value(turn), *carried]
        values = {old.unique(): new for old, new in zip(body.inputs(), given, strict=True)}

        def copy_of(value: Value, values: dict[int, Value] = values) -> Value:
            return values.get(value.unique(), value)

        for node in body.nodes():
            clone = graph.createClone(node, copy_of).insertBefore(loop)
            values |= {
                old.unique(): new for old, new in zip(node.outputs(), clone.outputs(), strict=True)
            }
        _, *carried = map(copy_of, body.outputs())
    for output, value in zip(loop.outputs(), carried, strict=True):
        output.replaceAllUsesWith(value)
    loop.destroy()


def _fold_appends(graph: Graph, node: Node) -> None:
    """A list that is filled before anything reads it is made with its items."""
    uses = node.output().uses()
    appends = [use.user for use in uses if use.user.kind() == "aten::append" and not use.offset]
    if not appends or any(
        one.owningBlock() != node.owningBlock() or one.hasUses() for one in appends
    ):
        return
    appends = [one for one in node.owningBlock().nodes() if one in appends]
    if all(use.user in appends or use.user.isAfter(appends[-1]) for use in uses):
        node.moveAfter(appends[-1])
        for append in appends:
            node.addInput(append.inputsAt(1))
            append.destroy()


def _fold_tuple(node: Node) -> None:
    if node.kind() not in ("prim::TupleUnpack", "prim::TupleIndex"):
        return
    whole, *index = node.inputs()
    if whole.node().kind() == "prim::TupleConstruct" and all(map(is_constant, index)):
        items = list(whole.node().inputs())
        read = [items[index[0].toIValue()]] if index else items
        for output, item in zip(node.outputs(), read, strict=True):
            output.replaceAllUsesWith(item)


def _fold_dict(graph: Graph, node: Node) -> None:
    """Play a dictionary's writes and reads in order, as far as the keys are constants."""
    given = list(node.inputs())
    if not all(map(is_constant, given[::2])):
        return
    entries = {key.toIValue(): value for key, value in zip(given[::2], given[1::2], strict=True)}
    users = {use.user for use in node.output().uses()}
    writes = []
    for user in [one for one in nodes_under(graph) if one in users]:
        kind, (_, *arguments) = user.kind().removeprefix("aten::"), user.inputs()
        if kind not in (*_READS_OF_A_DICT, "_set_item") or user.inputsAt(0) != node.output():
            return
        known = not arguments or is_constant(arguments[0])
        if kind == "_set_item":
            if not known or user.owningBlock() != node.owningBlock():
                return
            entries[arguments[0].toIValue()] = arguments[1]
            writes.append(user)
        elif known and (read := _read_dict(Builder(graph, user), user, entries)) is not None:
            user.output().replaceAllUsesWith(read)
            user.destroy()
    if len(node.output().uses()) == len(writes):
        for user in (*writes, node):
            user.destroy()


def _read_dict(build: Builder, node: Node, entries: dict[object, Value]) -> Value:
    dictionary, *arguments = node.inputs()
    key = arguments[0].toIValue() if arguments else None
    key_type, value_type = dictionary.type().containedTypes()
    match node.kind().removeprefix("aten::"):
        case "__getitem__":
            return entries.get(key)
        case "get":
            return entries[key] if key in entries else build.value([*arguments, None][1])
        case "__contains__":
            return build.value(key in entries)
        case "len":
            return build.value(len(entries))
        case "keys":
            return build.list_of(list(entries), key_type)
        case "values":
            return build.list_of(list(entries.values()), value_type)
    pairs = [build.tuple_of([build.value(key), value]) for key, value in entries.items()]
    return build.list_of(pairs, torch.TupleType([key_type, value_type]))


def _fold_object(graph: Graph, node: Node) -> None:
    """An object that is only filled and read, or the `no_grad()` of a `with`."""
    uses = node.output().uses()
    harmless = {"prim::GetAttr", "prim::SetAttr"}
    if ".autograd.grad_mode." in str(node.output().type()):
        harmless |= {"prim::Enter", "prim::Exit"}
    for use in uses:
        kind, is_elsewhere = use.user.kind(), use.user.owningBlock() != node.owningBlock()
        if kind not in harmless or use.offset or (kind == "prim::SetAttr" and is_elsewhere):
            return
    users, fields = {use.user for use in uses}, {}
    for user in [one for one in nodes_under(graph) if one in users]:
        if user.kind() == "prim::SetAttr":
            fields[user.s("name")] = user.inputsAt(1)
        elif user.kind() == "prim::GetAttr":
            user.output().replaceAllUsesWith(fields[user.s("name")])
        user.destroy()
    node.destroy()
