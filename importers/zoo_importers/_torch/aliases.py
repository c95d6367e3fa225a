"""Writes in place to tensors that share their memory, which torch's exporter would drop.

A write through a view becomes a write of the whole tensor behind it, which the exporter follows
even through branches and loops. Each view of that tensor is then taken anew where it is read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from zoo.plugin import ZooError
from zoo_importers._torch.editing import (
    INT,
    Block,
    Builder,
    Graph,
    Node,
    Value,
    as_function,
    named_inputs,
    nodes_under,
    schema_of,
)
from zoo_importers._torch.subscripts import INDEX_PUT


def _aten(names: str) -> frozenset[str]:
    return frozenset(f"aten::{name}" for name in names.split())


_SAME = _aten("detach alias lift_fresh resolve_conj resolve_neg dropout feature_dropout cpu")
_SAME |= {"prim::data", "prim::unchecked_cast"}
# Whether these copy depends on their input's type or strides.
_SAME_OR_COPY = _aten("to type_as contiguous")
_RESHAPED_OR_COPY = _aten("reshape reshape_as flatten ravel")
_RESHAPED = _aten("view view_as squeeze unsqueeze unflatten") | _RESHAPED_OR_COPY
_SCATTERS = {"aten::select": "aten::select_scatter", "aten::slice": "aten::slice_scatter"}
_ITEMS = ("prim::ListUnpack", "aten::__getitem__")
_RESHAPING_IN_PLACE = _aten("t_ transpose_ squeeze_ unsqueeze_ resize_ as_strided_ set_")
_HARMLESS_IN_PLACE = _aten("detach_ requires_grad_")
_READS_NO_VALUES = _aten("size dim numel len") | {"prim::dtype", "prim::device"}
_WAYS = {"prim::If": "a branch", "prim::Loop": "a loop"}


class _Link(NamedTuple):
    """Two values that may share their memory from a node on, in a way that cannot be followed."""

    source: Value
    target: Value
    node: Node


def resolve_writes(graph: Graph, inputs: Sequence[Any]) -> None:
    """`inputs` are for a run, which tells a view from a copy where that matters."""
    for node in nodes_under(graph):
        _as_plain_write(graph, node)
    if not any(map(_is_write, nodes_under(graph))):
        return
    memory = _Memory(graph, {})
    if doubtful := [link.target for link in memory.links if memory.matters(link)]:
        memory = _Memory(graph, _shares_memory(graph, doubtful, inputs))
    for link in filter(memory.matters, memory.links):
        way = _WAYS.get(link.node.kind(), link.node.kind())
        raise _refusal(f"may share its memory with another through {way}")
    for root in [root for root in memory.writes if memory.is_tangled(root)]:
        _untangle(graph, memory, root)
    torch._C._jit_pass_dce(graph)


def _refusal(why: str) -> ZooError:
    return ZooError(
        f"the model writes in place to a tensor that {why}, and ONNX cannot follow that write",
        "write to a `clone()` of that tensor, or compute a new one as in `y = y + 1`, and save "
        "the model again",
    )


def _as_plain_write(graph: Graph, node: Node) -> None:
    """The exporter follows a write only if the operator has a twin that returns a new tensor."""
    kind, build, inputs = node.kind(), Builder(graph, node), list(node.inputs())
    if kind in ("aten::index_put", "aten::index_put_"):
        value = build.op(INDEX_PUT, inputs, node.output().type())
    elif _is_write(node) and kind not in _RESHAPING_IN_PLACE and not _has_twin(kind):
        inputs[0] = build.op("aten::clone", [inputs[0], None], inputs[0].type())
        value = build.op(kind, inputs, node.output().type())
    elif any(one.is_out for one, _ in named_inputs(node).values()):
        raise _refusal(f"it gives to {kind} as `out`")
    else:
        return
    if _is_write(node):
        value = build.op("aten::copy_", [node.inputsAt(0), value, False], value.type())
    node.output().replaceAllUsesWith(value)
    node.destroy()


def _has_twin(kind: str) -> bool:
    return bool(torch._C._jit_get_schemas_for_operator(kind.removesuffix("_")))


def _is_tensor(value: Value) -> bool:
    return bool(value.type().kind() == "TensorType")


def _is_write(node: Node) -> bool:
    kind = node.kind()
    is_in_place = kind.startswith("aten::__i") or not kind.endswith("__")
    return (
        kind.startswith("aten::")
        and kind.endswith("_")
        and is_in_place
        and kind not in ("aten::__is__", "aten::__isnot__", *_HARMLESS_IN_PLACE)
        and _is_tensor(node.inputsAt(0))
    )


def _is_view(node: Node) -> bool:
    if not node.inputsSize() or not _is_tensor(node.inputsAt(0)):
        return False
    schema = schema_of(node)
    return node.kind() in _SAME | _SAME_OR_COPY | _RESHAPED or (
        schema is not None and any(one.alias_info for one in schema.returns)
    )


class _Memory:
    """Which values are views of which, and in what order they are made, written and read."""

    def __init__(self, graph: Graph, shares: dict[Value, bool]) -> None:
        self.parents: dict[Value, Value] = {}
        """Of each view, and of each result of a write, which is the tensor that was written."""
        self.links: list[_Link] = []
        self.writes: dict[Value, list[Node]] = defaultdict(list)
        self.members: dict[Value, list[Value]] = defaultdict(list)
        self._shares = shares
        self._times: dict[Node, int] = {}
        self._visit(graph.block())

    def root(self, value: Value) -> Value:
        while value in self.parents:
            value = self.parents[value]
        return value

    def path(self, value: Value) -> list[Value]:
        """The views that lead from the root to this value."""
        found = []
        while value in self.parents:
            found += [] if _is_write(value.node()) else [value]
            value = self.parents[value]
        return found[::-1]

    def is_tangled(self, root: Value) -> bool:
        """Whether a write to it or its views reaches more than the value that it names."""
        for write in self.writes[root]:
            path = self.path(write.inputsAt(0))
            if any(view.node().kind() in _SCATTERS for view in path):
                return True
            others = (one for one in (root, *self.members[root]) if self.path(one) != path)
            older = (one for one in others if not self._follows(one.node(), write, None))
            if any(self._is_read_after(one, write, root) for one in older):
                return True
        return False

    def matters(self, link: _Link) -> bool:
        """Whether one of a linked pair is read after the other was written."""
        before, after = self._reach(link.source, 1), self._reach(link.target, 0)
        return any(
            self._is_read_after(value, write, other)
            for written, read in ((before, after), (after, before))
            for root in written
            for write in self.writes.get(root, ())
            if self._follows(write, link.node, root)
            and not (link.node.kind() == "prim::If" and _is_inside(write, link.node))
            for other in read - {root}
            for value in (other, *self.members.get(other, ()))
        )

    def _reach(self, value: Value, side: int) -> set[Value]:
        """The roots that links lead to from a value, forwards from side 0 or else backwards."""
        found = {self.root(value)}
        while (
            more := {
                self.root(link[1 - side]) for link in self.links if self.root(link[side]) in found
            }
            - found
        ):
            found |= more
        return found

    def _is_read_after(self, value: Value, write: Node, root: Value) -> bool:
        readers = (use.user for use in value.uses() if use.user.kind() not in _READS_NO_VALUES)
        return any(self._follows(reader, write, root) for reader in readers if reader != write)

    def _follows(self, later: Node, earlier: Node, root: Value | None) -> bool:
        """In a loop, each node follows every other for a tensor that was made before it."""
        if self._times.get(later, -1) > self._times.get(earlier, -1):
            return True
        return root is not None and any(
            loop.kind() == "prim::Loop"
            and _is_inside(later, loop)
            and not _is_inside(root.node(), loop)
            for loop in _owners(earlier)
        )

    def _visit(self, block: Block) -> None:
        self._times[block.paramNode()] = len(self._times)
        for node in block.nodes():
            self._times[node] = len(self._times)
            for inner in node.blocks():
                self._visit(inner)
            self._note(node)
        self._times[block.returnNode()] = len(self._times)

    def _note(self, node: Node) -> None:
        kind, inputs, outputs = node.kind(), list(node.inputs()), list(node.outputs())
        if kind in _SAME_OR_COPY | _RESHAPED_OR_COPY and not self._shares.get(outputs[0]):
            if outputs[0] not in self._shares:
                self.links.append(_Link(inputs[0], outputs[0], node))
        elif _is_write(node) or _is_view(node) or (kind in _ITEMS and inputs[0] in self.parents):
            if _is_write(node):
                self.writes[self.root(inputs[0])].append(node)
            self.parents |= dict.fromkeys(outputs, inputs[0])
            self.members[self.root(inputs[0])] += outputs
        else:
            pairs = (pair for pair in _passed_on(node) if all(map(_holds_tensors, pair)))
            self.links += [_Link(source, target, node) for source, target in pairs]


def _holds_tensors(value: Value) -> bool:
    return "Tensor" in value.type().annotation_str


def _passed_on(node: Node) -> Iterator[tuple[Value, Value]]:
    """The values that a branch, a loop or a container gives back as others."""
    kind, inputs, outputs = node.kind(), list(node.inputs()), list(node.outputs())
    if kind == "prim::If":
        for block in node.blocks():
            yield from zip(block.outputs(), outputs, strict=True)
    elif kind == "prim::Loop":
        (body,) = node.blocks()
        yield from zip(inputs[2:], list(body.inputs())[1:], strict=True)
        yield from zip(list(body.outputs())[1:], outputs, strict=True)
    elif kind in ("prim::ListConstruct", "prim::TupleConstruct"):
        yield from ((item, outputs[0]) for item in inputs)
    elif kind in (*_ITEMS, "prim::TupleUnpack", "prim::TupleIndex"):
        yield from ((inputs[0], item) for item in outputs)
    elif kind in ("aten::append", "aten::insert", "aten::_set_item"):
        yield inputs[-1], inputs[0]


def _owners(node: Node) -> Iterator[Node]:
    while (node := node.owningBlock().owningNode()) is not None:
        yield node


def _is_inside(node: Node, owner: Node) -> bool:
    return owner in _owners(node)


def _shares_memory(graph: Graph, views: list[Value], inputs: Sequence[Any]) -> dict[Value, bool]:
    """Of those outside any branch or loop, whether each is a view of its input in a run."""
    probe = graph.copy()
    pairs = [
        (node.output(), twin)
        for node, twin in zip(graph.nodes(), probe.nodes(), strict=True)
        if node.kind() in _SAME_OR_COPY | _RESHAPED_OR_COPY and node.output() in views
    ]
    if not pairs:
        return {}
    for _ in list(probe.outputs()):
        probe.eraseOutput(0)
    for _, twin in pairs:
        probe.registerOutput(twin.inputsAt(0))
        probe.registerOutput(twin.output())
    with torch.no_grad(), torch.jit.optimized_execution(False):
        found = as_function(probe)(*(tensor.detach().clone() for tensor in inputs))
    return {
        view: torch._C._is_alias_of(source, result)
        for (view, _), source, result in zip(pairs, found[::2], found[1::2], strict=True)
    }


def _untangle(graph: Graph, memory: _Memory, root: Value) -> None:
    writes, members = memory.writes[root], memory.members[root]
    if reshaping := next((one for one in writes if one.kind() in _RESHAPING_IN_PLACE), None):
        raise _refusal(f"has views, and changes its shape by {reshaping.kind()}")
    paths = {value: memory.path(value) for value in (root, *members)}
    for value in members:
        for use in value.uses():
            is_view = use.offset == 0 and any(one in paths for one in use.user.outputs())
            if not is_view:
                taken = _taken(graph, use.user, root, paths[value])
                use.user.replaceInput(use.offset, taken[-1])
    for write in writes:
        if path := paths[write.inputsAt(0)]:
            _write_whole(graph, write, root, path)
        else:
            write.replaceInput(0, root)


def _taken(graph: Graph, before: Node, root: Value, path: list[Value]) -> list[Value]:
    """The root, and each view of the path taken anew from the one before it."""
    found = [root]
    for view in path:
        if view.node().kind() in _SAME | _SAME_OR_COPY:
            found.append(found[-1])
            continue
        node = graph.createClone(view.node(), lambda value: value).insertBefore(before)
        node.replaceInput(0, found[-1])
        found.append(node.outputsAt(view.offset()))
    return found


def _write_whole(graph: Graph, write: Node, root: Value, path: list[Value]) -> None:
    *wholes, view = _taken(graph, write, root, path)
    part = Builder(graph, write).op("aten::clone", [view, None], view.type())
    write.replaceInput(0, part)
    # A marker gives the place just after the write.
    after = graph.create("prim::Constant", 0).insertAfter(write)
    build = Builder(graph, after)
    while wholes:
        whole, node = wholes.pop(), path[len(wholes)].node()
        if node.kind() in _SCATTERS:
            settings = list(node.inputs())[1:]
            part = build.op(_SCATTERS[node.kind()], [whole, part, *settings], whole.type())
        elif node.kind() in _RESHAPED:
            part = build.op("aten::reshape_as", [part, whole], whole.type())
        elif node.kind() not in _SAME | _SAME_OR_COPY:
            steps = path[len(wholes) : len(wholes) + 1]
            if not _is_tensor(whole):  # The view is one of a list of them.
                whole, steps = wholes.pop(), path[len(wholes) : len(wholes) + 2]
            part = _put_back(graph, after, whole, steps, part)
    build.op("aten::copy_", [root, part, False], root.type())
    after.destroy()


def _put_back(graph: Graph, before: Node, whole: Value, path: list[Value], part: Value) -> Value:
    """For any view: the same view of a tensor of places says where each of its values belongs."""
    build = Builder(graph, before)

    def flat(value: Value) -> Value:
        return build.op("aten::reshape", [value, build.list_of([-1], INT)])

    def as_places(type_: Any) -> Any:
        return type_.with_dtype(torch.int64) if type_.kind() == "TensorType" else type_

    count = build.op("aten::size", [flat(whole), 0], INT)
    everywhere = build.op("aten::arange", [count, torch.int64, None, None, None])
    everywhere = build.op("aten::reshape_as", [everywhere, whole], as_places(whole.type()))
    _, *views = _taken(graph, before, everywhere, path)
    for output in (output for view in views for output in view.node().outputs()):
        output.setType(as_places(output.type()))
    put = build.op("aten::scatter", [flat(whole), 0, flat(views[-1]), flat(part)])
    return build.op("aten::reshape_as", [put, whole], whole.type())
