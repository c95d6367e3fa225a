"""What every lowering shares: finding its nodes, and putting standard ones in their place."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import ClassVar

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from zoo.plugin import note
from zoo_plugins.passes.lowering.inference import Inference
from zoo_plugins.passes.lowering.site import NotUnderstood, Site

_OLDEST_OPSET = 11
_OPSET_IF_NONE = 17

Results = Sequence[ir.Value | None]
Refusals = dict[tuple[str, str], list[str]]


class Lowering(ir.passes.InPlacePass):
    """Replaces each node of `op_types` by what `expand` builds for it."""

    domain: ClassVar[str] = "com.microsoft"
    op_types: ClassVar[tuple[str, ...]]

    @abstractmethod
    def expand(self, site: Site) -> Results:
        """The node's outputs in order. Those that the node does not ask for are dropped."""

    def matches(self, node: ir.Node, opset: int) -> bool:
        return node.domain == self.domain and node.op_type in self.op_types

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        holders = self._functions_holding_matches(model)
        # A copy, which shares the weights, shows first whether inlining would be of any use.
        trial = model.clone() if holders else model
        count, refusals = self._lower(trial, holders)
        if count and trial is not model:
            self._lower(model, holders)
        for (op_type, reason), names in refusals.items():
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            note(f"{op_type} {names[0]!r}{others} left as it is: {reason}")
        return ir.passes.PassResult(model, modified=count > 0)

    def _functions_holding_matches(self, model: ir.Model) -> set[ir.OperatorIdentifier]:
        """These are inlined, since types, ranks and attributes can differ from call to call."""
        holders: set[ir.OperatorIdentifier] = set()
        while found := {
            key
            for key, function in model.functions.items()
            if key not in holders
            and any(
                self.matches(node, _opset(model)) or node.op_identifier() in holders
                for node in function.all_nodes()
            )
        }:
            holders |= found
        return holders

    def _lower(self, model: ir.Model, holders: set[ir.OperatorIdentifier]) -> tuple[int, Refusals]:
        used_before = _domains_in_use(model)
        if holders:
            InlinePass(criteria=lambda function: function.identifier() in holders)(model)
            for key in holders:
                model.functions.pop(key, None)
        opset = _opset(model)
        inference = Inference({"": opset, **model.opset_imports}, model.functions)
        expansions: list[tuple[Site, Results]] = []
        refusals: Refusals = defaultdict(list)
        for node in [node for node in model.graph.all_nodes() if self.matches(node, opset)]:
            site = Site(node, opset, inference)
            try:
                expansions.append((site, self._checked_expansion(site)))
            except NotUnderstood as reason:
                _detach(site.op.tape.nodes)
                refusals[node.op_type, str(reason)].append(site.name)
        if expansions:
            names = set(_names(model.graph))
            for site, results in expansions:
                _replace(site, results, names)
            if "ai.onnx" not in model.opset_imports:
                model.opset_imports.setdefault("", opset)
            for domain in used_before - _domains_in_use(model):
                model.opset_imports.pop(domain, None)
        return len(expansions), refusals

    def _checked_expansion(self, site: Site) -> Results:
        if site.op.opset < _OLDEST_OPSET:
            raise NotUnderstood(f"lowering needs opset {_OLDEST_OPSET} or later")
        results = [*self.expand(site), *[None] * len(site.node.outputs)]
        for index in range(len(site.node.outputs)):
            if site.wants(index) and results[index] is None:
                raise NotUnderstood(f"its output {index} is not understood")
        if site.unread_attributes:
            raise NotUnderstood(f"its attribute {min(site.unread_attributes)} is not understood")
        return results


def _replace(site: Site, results: Results, names: set[str | None]) -> None:
    node, graph = site.node, site.node.graph
    assert graph is not None
    built = set(site.op.tape.nodes)
    pairs: dict[ir.Value, ir.Value] = {}
    for index, (old, new) in enumerate(zip(node.outputs, results, strict=False)):
        if new is not None and site.wants(index):
            is_own = new.producer() in built and new not in pairs
            pairs[new if is_own else site.op.Identity(new)] = old
    kept = []
    for candidate in reversed(site.op.tape.nodes):
        if any(value.uses() or value in pairs for value in candidate.outputs):
            kept.append(candidate)
        else:
            _detach([candidate])
    for new_node in kept:
        new_node.name = _claim(new_node.name, names)
        for value in new_node.outputs:
            value.name = pairs[value].name if value in pairs else _claim(value.name, names)
    graph.insert_before(node, reversed(kept))
    for new, old in pairs.items():
        new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.remove(node, safe=True)


def _detach(nodes: Sequence[ir.Node]) -> None:
    for node in nodes:
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)


def _claim(name: str | None, names: set[str | None]) -> str | None:
    candidate, count = name, 1
    while candidate in names:
        count += 1
        candidate = f"{name}_{count}"
    names.add(candidate)
    return candidate


def _names(graph: ir.Graph) -> Iterator[str | None]:
    for scope in (graph, *graph.subgraphs()):
        yield from scope.initializers
        yield from (value.name for value in scope.inputs)
        for node in scope:
            yield node.name
            yield from (value.name for value in node.outputs)


def _opset(model: ir.Model) -> int:
    return model.opset_imports.get("", model.opset_imports.get("ai.onnx", _OPSET_IF_NONE))


def _domains_in_use(model: ir.Model) -> set[str]:
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    called = {node.domain for body in bodies for node in body.all_nodes()}
    return called | {function.domain for function in model.functions.values()} | {""}
