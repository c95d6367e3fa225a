"""What every lowering shares: finding its nodes, and putting standard ones in their place."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

import onnx_ir as ir

from zoo.graph import Names, nodes_under, opset_of
from zoo.plugin import note
from zoo_plugins.passes.facts import Inference
from zoo_plugins.passes.inline_functions import inline_functions
from zoo_plugins.passes.inlining import domains_in_use
from zoo_plugins.passes.lowering.site import NotUnderstood, Site

Results = Sequence[ir.Value | None]
Refusals = dict[tuple[str, str], list[str]]


class Lowering(ir.passes.InPlacePass):
    """Replaces each node of `op_types` by what `expand` builds for it."""

    domain: ClassVar[str] = "com.microsoft"
    op_types: ClassVar[tuple[str, ...]]
    oldest_opset: ClassVar[int] = 11

    @abstractmethod
    def expand(self, site: Site) -> Results | None:
        """The node's outputs in order, or None if it needs no change.

        Outputs that the node does not ask for are dropped.
        """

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
                self.matches(node, opset_of(model)) or node.op_identifier() in holders
                for node in nodes_under(function.graph)
            )
        }:
            holders |= found
        return holders

    def _lower(self, model: ir.Model, holders: set[ir.OperatorIdentifier]) -> tuple[int, Refusals]:
        used_before = domains_in_use(model)
        if holders:
            inline_functions(model, holders)
        opset = opset_of(model)
        inference = Inference({"": opset, **model.opset_imports}, model.functions)
        expansions: list[tuple[Site, Results]] = []
        refusals: Refusals = defaultdict(list)
        for node in [node for node in model.graph.all_nodes() if self.matches(node, opset)]:
            site = Site(node, opset, inference)
            try:
                if (results := self._checked_expansion(site)) is not None:
                    expansions.append((site, results))
            except NotUnderstood as reason:
                _detach(site.op.nodes)
                refusals[node.op_type, str(reason)].append(site.name)
        if expansions:
            names = Names(model.graph)
            for site, results in expansions:
                _replace(site, results, names)
            if "ai.onnx" not in model.opset_imports:
                model.opset_imports.setdefault("", opset)
            for domain in used_before - domains_in_use(model):
                model.opset_imports.pop(domain, None)
        return len(expansions), refusals

    def _checked_expansion(self, site: Site) -> Results | None:
        if site.op.opset < self.oldest_opset:
            raise NotUnderstood(f"lowering needs opset {self.oldest_opset} or later")
        if (expansion := self.expand(site)) is None:
            return None
        results = [*expansion, *[None] * len(site.node.outputs)]
        for index in range(len(site.node.outputs)):
            if site.wants(index) and results[index] is None:
                raise NotUnderstood(f"its output {index} is not understood")
        if site.unread_attributes:
            raise NotUnderstood(f"its attribute {min(site.unread_attributes)} is not understood")
        return results


def _replace(site: Site, results: Results, names: Names) -> None:
    node, graph = site.node, site.node.graph
    assert graph is not None
    built = set(site.op.nodes)
    pairs: dict[ir.Value, ir.Value] = {}
    for index, (old, new) in enumerate(zip(node.outputs, results, strict=False)):
        if new is not None and site.wants(index):
            is_own = new.producer() in built and new not in pairs
            pairs[new if is_own else site.op.Identity(new)] = old
    kept = []
    for candidate in reversed(site.op.nodes):
        if any(value.uses() or value in pairs for value in candidate.outputs):
            kept.append(candidate)
        else:
            _detach([candidate])
    for new_node in kept:
        names.adopt(new_node)
    graph.insert_before(node, reversed(kept))
    for new, old in pairs.items():
        new.name, new.doc_string = old.name, old.doc_string
        new.type, new.shape = old.type, old.shape
        new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    graph.remove(node, safe=True)


def _detach(nodes: Sequence[ir.Node]) -> None:
    for node in nodes:
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
