"""Cutting probes from a traced graph. Runs in a worker."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from zoo._base.errors import ZooError
from zoo._graph.cuts import cut, describe, free_values, supply
from zoo._plugins.choice import choose
from zoo._probes.files import write_probe
from zoo._probes.probe import Probe
from zoo._probes.sites import Site
from zoo._probes.trace import Trace, Traced
from zoo._probes.value_types import without_weights
from zoo._runtime.backend import Runtime
from zoo._store.cases import CaseInfo
from zoo._types.model import GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.case_files import case_inputs

_LARGEST_TOLD_APART = 64
"""Small constants are axes and shapes, which make another probe. Weights do not."""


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
    def __init__(
        self, graph: GraphInfo, cases: Path, case: CaseInfo | None, references: Sequence[str]
    ) -> None:
        runtimes = [Runtime(choose(BackendSpec, name)) for name in references]
        inputs = case_inputs(cases, case) if case else {}
        self.trace = Trace(Path(graph.path), inputs, runtimes)

    def forms(self) -> list[str]:
        """For each site, a key that it shares with those that would give the same probe."""
        return [self._form(site) for site in self.trace.sites]

    def probes(self, number: int, folder: Path) -> list[Probe]:
        """The probe of one site. If its inputs are all known ahead, a second one has them so.

        A runtime folds constants and would prove nothing, so the first probe always takes one
        input. But a runtime that needs that input ahead of time does have it in the model.
        """
        site = self.trace.sites[number]
        given = self.trace.inputs_of([site.node])
        static = [traced.static for traced in given]
        choices = [[False, *static[1:]], static] if static and all(static) else [static]
        return [
            self.cut([site], site.node.outputs, constant, folder / str(index))
            for index, constant in enumerate(choices)
        ]

    def symbolic_probe(self, number: int, folder: Path) -> Probe | None:
        """The probe of one site with the model's symbolic sizes, if its inputs have any."""
        site = self.trace.sites[number]
        if not self._symbolic_shapes([site.node]):
            return None
        static = [traced.static for traced in self.trace.inputs_of([site.node])]
        return self.cut([site], site.node.outputs, static, folder, symbolic=True)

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
        if not piece.valid and _contradicts_the_standard(piece.model):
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

    def _form(self, site: Site) -> str:
        node = site.node
        parts: list[object] = [node.op_identifier(), [bool(v.name) for v in node.outputs]]
        parts += [value is None for value in node.inputs]
        parts += [_outline(traced) for traced in self.trace.inputs_of([node])]
        for name, attribute in sorted(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                tensor = attribute.as_tensor()
                parts += [name, tensor.dtype, len(tensor.shape)]
            elif attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                parts.append(site.number)
            else:
                parts += [name, attribute.value]
        return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()


def _contradicts_the_standard(model: ir.Model) -> bool:
    try:
        onnx.shape_inference.infer_shapes(without_weights(model), strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return True
    return False


def _outline(traced: Traced) -> object:
    content = traced.content
    if not isinstance(content, np.ndarray):
        return type(content).__name__
    told_apart = (
        traced.static and content.size <= _LARGEST_TOLD_APART and content.dtype.kind in "iub"
    )
    return (content.dtype.name, content.shape, traced.static, told_apart and content.tolist())
