"""Cutting probes from a traced graph. Runs in a worker."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo._base.errors import ZooError
from zoo._graph.cuts import cut, describe, free_values, supply
from zoo._graph.shapes import has_contradiction
from zoo._plugins.choice import choose
from zoo._probes.probe import Inventory, Probe
from zoo._probes.probe_files import write_probe
from zoo._probes.sites import Site, inventory_of, operator_key, rare_collections
from zoo._probes.trace import Trace, Traced
from zoo._runtime.backend import Runtime
from zoo._store.cases import CaseInfo
from zoo._types.model import GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.case_files import case_inputs

_LARGEST_TOLD_APART = 64
"""Small constants are axes and shapes, which make another probe. Weights do not."""
_MOST_JOINED, _LARGEST_JOINED = 64, 2**22
"""Probes in one graph, and the bytes of each. Beside a larger one, a run's overhead is nothing."""


@dataclass(frozen=True)
class Piece:
    model: ir.Model
    feeds: dict[str, Any]
    expected: dict[str, Any]
    by: Runtime | None
    """What computed the expected values."""
    valid: bool
    """Whether the inputs are known to suit the nodes."""


class ProbeCutter:
    """Nodes are named by their numbers in the graph's `Inventory`."""

    @rare_collections()
    def __init__(
        self, graph: GraphInfo, cases: Path, case: CaseInfo | None, references: Sequence[str]
    ) -> None:
        runtimes = [Runtime(choose(BackendSpec, name)) for name in references]
        inputs = case_inputs(cases, case) if case else {}
        self.trace = Trace(Path(graph.path), inputs, runtimes)

    @rare_collections()
    def inventory(self, graph: str) -> Inventory:
        return inventory_of(graph, self.trace.sites)

    @rare_collections()
    def forms(self) -> list[int]:
        """For each node, a key that it shares with those whose probes differ only in values."""
        keys: dict[Hashable, int] = {}
        return [keys.setdefault(self._form(site), len(keys)) for site in self.trace.sites]

    def twins(self, numbers: Sequence[int]) -> dict[int, int]:
        """For each node, the first that does the very same sum on constants, or else itself."""
        first: dict[Hashable, int] = {}
        sites = map(self.trace.sites.__getitem__, numbers)
        return {s.number: first.setdefault(self._calculation(s), s.number) for s in sites}

    def probes(self, number: int, folder: Path) -> list[Probe]:
        """The probe of one node, and a second if its inputs are all known ahead."""
        site = self.trace.sites[number]
        return [
            self.cut([site], site.node.outputs, constant, folder / str(index))
            for index, constant in enumerate(self._constants(site, symbolic=False))
        ]

    def symbolic_probe(self, number: int, folder: Path) -> Probe | None:
        """The probe of one node with the model's symbolic sizes, if its inputs have any."""
        site = self.trace.sites[number]
        if not self._symbolic_shapes([site.node]):
            return None
        (constant,) = self._constants(site, symbolic=True)
        return self.cut([site], site.node.outputs, constant, folder, symbolic=True)

    def symbolic(self, numbers: Sequence[int]) -> list[int]:
        """Those of the nodes that have a symbolic probe."""
        return [n for n in numbers if self._symbolic_shapes([self.trace.sites[n].node])]

    def groups(self, numbers: Sequence[int], symbolic: bool) -> list[list[int]]:
        """Those of the nodes whose probes can be joined, and be judged as each would be alone."""
        groups: dict[Hashable, list[list[int]]] = {}
        for site in map(self.trace.sites.__getitem__, numbers):
            given = self.trace.inputs_of([site.node])
            made = [self.trace.value(value) for value in site.node.outputs if value.name]
            arrays = [t.content for t in (*given, *made) if isinstance(t.content, np.ndarray)]
            is_plain = not site.bodies and len(arrays) == len(given) + len(made)
            is_small = sum(array.nbytes for array in arrays) <= _LARGEST_JOINED
            if not (is_plain and is_small and made and all(traced.by for traced in made)):
                continue
            # The tolerance follows the types that are fed, and the verdict on who is the reference.
            fed = zip(given, self._constants(site, symbolic)[0], strict=True)
            types = frozenset(traced.content.dtype for traced, fixed in fed if not fixed)
            alike = groups.setdefault((operator_key(site), made[0].by, types), [[]])
            if len(alike[-1]) == _MOST_JOINED:
                alike.append([])
            alike[-1].append(site.number)
        return [group for alike in groups.values() for group in alike]

    def joint_probe(self, group: Sequence[int], symbolic: bool, folder: Path) -> Probe:
        """The first probe of each node of a group, in one graph."""
        pieces = {
            site.number: self.piece(
                [site], site.node.outputs, self._constants(site, symbolic)[0], symbolic=symbolic
            )
            for site in map(self.trace.sites.__getitem__, group)
        }
        return self.side_by_side(pieces, folder, pieces[group[0]].by)

    def side_by_side(
        self, pieces: Mapping[int, Piece], folder: Path, by: Runtime | str | None
    ) -> Probe:
        """One graph in which no piece feeds another, so that one run tests them all."""
        graph = ir.Graph([], [], nodes=[], name="side_by_side")
        functions: dict[ir.OperatorIdentifier, ir.Function] = {}
        feeds: dict[str, Any] = {}
        expected: dict[str, Any] = {}
        for number, piece in pieces.items():
            prefix = f"{number}/"
            feeds |= {prefix + name: value for name, value in piece.feeds.items()}
            expected |= {prefix + name: value for name, value in piece.expected.items()}
            functions |= piece.model.functions
            _move(piece.model.graph, graph, prefix)
        version = max(self.trace.model.ir_version, 4)
        model = ir.Model(graph, ir_version=version, functions=list(functions.values()))
        return write_probe(folder, model, feeds, expected, by)

    def cut(
        self,
        sites: Sequence[Site],
        wanted: Sequence[ir.Value],
        constant: Sequence[bool],
        folder: Path,
        *,
        symbolic: bool = False,
    ) -> Probe:
        piece = self.piece(sites, wanted, constant, symbolic=symbolic)
        if not piece.valid and has_contradiction(piece.model):
            raise ZooError("nothing here computes its inputs, and guessed ones do not fit it")
        return write_probe(
            folder, piece.model, piece.feeds, piece.expected, piece.by, trustworthy=piece.valid
        )

    def piece(
        self,
        sites: Sequence[Site],
        wanted: Sequence[ir.Value],
        constant: Sequence[bool],
        *,
        symbolic: bool = False,
    ) -> Piece:
        nodes = [site.node for site in sites]
        given = self.trace.inputs_of(nodes)
        outputs = [value for value in wanted if value.name]
        model = cut(nodes, sites[0].model, outputs)
        shapes = self._symbolic_shapes(nodes) if symbolic else {}
        fixed = [
            c and v.name not in shapes for v, c in zip(model.graph.inputs, constant, strict=True)
        ]
        feeds = supply(model, [traced.content for traced in given], fixed)
        for value in model.graph.inputs:
            if value.name in shapes:
                value.shape = ir.Shape(shapes[value.name])
        expected, by = {}, None
        for value, traced in zip(model.graph.outputs, map(self.trace.value, outputs), strict=True):
            value.shape = None
            if traced.by is not None:
                describe(value, traced.content)
                expected[str(value.name)], by = traced.content, traced.by
                if shapes and value.shape is not None:
                    value.shape = ir.Shape([None] * len(value.shape))
        return Piece(model, feeds, expected, by, bool(by) or all(t.real for t in given))

    def _symbolic_shapes(self, nodes: Sequence[ir.Node]) -> dict[str | None, list[int | str]]:
        """Empty for a node that gives a size as a number, or nodes that read one from outside."""
        if len(nodes) == 1 and any(self.trace.value(v).sized for v in nodes[0].outputs if v.name):
            return {}
        shapes = {value: self.trace.symbolic_shape(value) for value in free_values(nodes)}
        if any(self.trace.value(value).sized and not shape for value, shape in shapes.items()):
            return {}
        return {value.name: shape for value, shape in shapes.items() if shape}

    def _constants(self, site: Site, symbolic: bool) -> list[list[bool]]:
        """For each probe of a node, which of its inputs are constants.

        A runtime folds constants and would prove nothing, so the first probe always takes one
        input. But a runtime that needs that input ahead of time does have it in the model.
        """
        static = [traced.static for traced in self.trace.inputs_of([site.node])]
        is_foldable = static and all(static) and not symbolic
        return [[False, *static[1:]], static] if is_foldable else [static]

    def _form(self, site: Site) -> Hashable:
        node = site.node
        parts: list[Hashable] = [node.op_identifier(), tuple(bool(v.name) for v in node.outputs)]
        parts += [value is None for value in node.inputs]
        parts += [_outline(traced) for traced in self.trace.inputs_of([node])]
        for name, attribute in sorted(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                tensor = attribute.as_tensor()
                parts += [name, tensor.dtype, len(tensor.shape)]
            elif attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                parts.append(site.number)
            else:
                parts += [name, repr(attribute.value)]
        return tuple(parts)

    def _calculation(self, site: Site) -> Hashable:
        """Exporters write the same few constants, and sums on sizes, thousands of times."""
        given = self.trace.inputs_of([site.node])
        made = [self.trace.value(value) for value in site.node.outputs if value.name]
        arrays = [t.content for t in (*given, *made) if t.static and _is_small(t.content)]
        if site.bodies or len(arrays) < len(given) + len(made):
            return site.number
        inputs = tuple(map(site.node.inputs.index, site.node.inputs))  # Mul (x, x) is special.
        return self._form(site), inputs, *((array.shape, array.tobytes()) for array in arrays)


def _move(source: ir.Graph, target: ir.Graph, prefix: str) -> None:
    inputs, outputs, nodes = list(source.inputs), list(source.outputs), list(source)
    weights = list(source.initializers.values())
    source.inputs.clear()
    source.outputs.clear()
    source.initializers.clear()
    source.remove(nodes)
    for value in (*inputs, *weights, *(value for node in nodes for value in node.outputs)):
        value.name = value.name and prefix + value.name
    target.inputs.extend(inputs)
    for value in weights:
        target.register_initializer(value)
    target.extend(nodes)
    target.outputs.extend(outputs)
    target.opset_imports.update(source.opset_imports)


def _is_small(content: Any) -> bool:
    is_numbers = isinstance(content, np.ndarray) and content.dtype.kind != "O"
    return is_numbers and content.size <= _LARGEST_TOLD_APART


def _outline(traced: Traced) -> Hashable:
    content = traced.content
    if not isinstance(content, np.ndarray):
        return type(content).__name__
    told_apart = traced.static and _is_small(content) and content.dtype.kind in "iub"
    return (content.dtype, content.shape, traced.static, told_apart and content.tobytes())
