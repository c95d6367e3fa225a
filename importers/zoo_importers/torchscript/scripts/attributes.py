"""Which attributes `forward` changes, and a graph in which they are values like any other."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from zoo_importers._calls.runner import attribute
from zoo_importers._calls.trees import leaves
from zoo_importers._torch.editing import (
    Block,
    Builder,
    Graph,
    Node,
    Value,
    named_inputs,
    nodes_under,
    schema_of,
)

_PACKING = ("prim::ListConstruct", "prim::TupleConstruct", "prim::DictConstruct")
_STORING = ("aten::append", "aten::insert", "aten::_set_item")
_UNPACKING = (
    *("prim::ListUnpack", "prim::TupleUnpack", "prim::TupleIndex"),
    *("aten::__getitem__", "aten::pop", "aten::get"),
)
_CASTS = ("prim::unchecked_cast", "prim::unchecked_unwrap_optional", "aten::_unwrap_optional")
_DEEPEST = 4


def changed_attributes(graph: Graph) -> list[str]:
    """The paths of those that are assigned, or written in place through any view."""
    changed = [
        path
        for node, path in _accesses(graph)
        if node.kind() == "prim::SetAttr" or _is_written(node.output())
    ]
    return list(dict.fromkeys(changed))


def written_under_two_names(graph: Graph, module: Any) -> tuple[str, str] | None:
    """An attribute that is written in place, and another that shares its memory."""
    reads = [(node, path) for node, path in _accesses(graph) if node.kind() == "prim::GetAttr"]
    memory = {
        path: {
            leaf.untyped_storage().data_ptr()
            for _, leaf in leaves(attribute(module, path))
            if torch.is_tensor(leaf) and leaf.numel()
        }
        for _, path in reads
    }
    written = (path for node, path in reads if _is_written(node.output()))
    pairs = ((path, other) for path in written for other in memory if other != path)
    return next(((path, other) for path, other in pairs if memory[path] & memory[other]), None)


def inline_unchanged(graph: Graph, module: Any, changed: list[str]) -> None:
    """Freezing spares whatever might be written, which includes many a weight in a list."""
    for node, path in list(_accesses(graph)):
        if path not in changed:
            found = attribute(module, path)
            found = found.detach() if torch.is_tensor(found) else found
            node.output().replaceAllUsesWith(Builder(graph, node).value(found))
            node.destroy()


def thread_attributes(block: Block, current: dict[str, Value]) -> None:
    """Replace reads and assignments by values, and leave the last value of each in `current`."""
    for node in list(block.nodes()):
        if (path := _path_of(node)) is not None:
            if node.kind() == "prim::SetAttr":
                current[path] = node.inputsAt(1)
            else:
                node.output().replaceAllUsesWith(current[path])
            node.destroy()
        elif node.kind() == "prim::If":
            _thread_branches(node, current)
        elif node.kind() == "prim::Loop":
            _thread_loop(node, current)


def _thread_branches(node: Node, current: dict[str, Value]) -> None:
    assigned = _assigned(node)
    ends = [dict(current), dict(current)]
    for branch, end in zip(node.blocks(), ends, strict=True):
        thread_attributes(branch, end)
    for path in assigned:
        for branch, end in zip(node.blocks(), ends, strict=True):
            branch.registerOutput(end[path])
        types = [end[path].type() for end in ends]
        merged = torch._C.unify_type_list(types) if types[0] != types[1] else types[0]
        current[path] = node.addOutput().setType(merged)


def _thread_loop(node: Node, current: dict[str, Value]) -> None:
    assigned, (body,) = _assigned(node), node.blocks()
    inside = dict(current)
    for path in assigned:
        node.addInput(current[path])
        inside[path] = body.addInputToBlock().setType(current[path].type())
    thread_attributes(body, inside)
    for path in assigned:
        body.registerOutput(inside[path])
        current[path] = node.addOutput().setType(current[path].type())


def _assigned(node: Node) -> list[str]:
    inner = (inner for block in node.blocks() for inner in nodes_under(block))
    paths = (_path_of(one) for one in inner if one.kind() == "prim::SetAttr")
    return [path for path in dict.fromkeys(paths) if path]


def _accesses(graph: Graph) -> Iterator[tuple[Node, str]]:
    return ((node, path) for node in nodes_under(graph) if (path := _path_of(node)))


def _path_of(node: Node) -> str | None:
    """For a read or assignment of an attribute of the module that is no object itself."""
    if node.kind() not in ("prim::GetAttr", "prim::SetAttr"):
        return None
    if node.kind() == "prim::GetAttr" and node.output().type().kind() == "ClassType":
        return None
    names, owner = [node.s("name")], node.inputsAt(0).node()
    while owner.kind() == "prim::GetAttr":
        names.insert(0, owner.s("name"))
        owner = owner.input().node()
    return ".".join(names) if owner.kind() == "prim::Param" else None


@dataclass
class _Reach:
    """Values that share memory with one, each with the number of containers around it."""

    pending: list[tuple[Value, int]] = field(default_factory=list)
    seen: set[tuple[int, int]] = field(default_factory=set)

    def add(self, values: Any, depth: int) -> None:
        for value in values:
            if (value.unique(), depth) not in self.seen and depth <= _DEEPEST:
                self.seen.add((value.unique(), depth))
                self.pending.append((value, depth))


def _is_written(start: Value) -> bool:
    reach = _Reach()
    reach.add([start], 0)
    while reach.pending:
        value, depth = reach.pending.pop()
        for use in value.uses():
            node, kind = use.user, use.user.kind()
            arguments = [argument for argument, _ in named_inputs(node).values()]
            alias = arguments[use.offset].alias_info if use.offset < len(arguments) else None
            if alias is not None and alias.is_write and depth == 0:
                return True
            if kind in _PACKING:
                reach.add(node.outputs(), depth + 1)
            elif kind in _STORING and use.offset > 0:
                reach.add([node.inputsAt(0)], depth + 1)
            elif kind in _UNPACKING:
                reach.add(node.outputs(), max(depth - 1, 0))
            elif kind in ("prim::Return", "prim::Loop"):
                reach.add(_carried(node, use.offset), depth)
            elif kind in _CASTS or _gives_view(node, alias):
                reach.add(node.outputs(), depth)
    return False


def _gives_view(node: Node, alias: Any) -> bool:
    return alias is not None and any(one.alias_info for one in schema_of(node).returns)


def _carried(node: Node, offset: int) -> list[Value]:
    """Where a value goes that enters a loop or leaves a block."""
    if node.kind() == "prim::Return":
        node = node.owningBlock().owningNode()
        if node is None:
            return []
        if node.kind() == "prim::If":
            return [node.outputsAt(offset)]
        offset += 1
    if offset < 2:
        return []
    (body,) = node.blocks()
    return [node.outputsAt(offset - 2), list(body.inputs())[offset - 1]]
