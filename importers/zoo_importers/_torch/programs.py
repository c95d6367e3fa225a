"""From a program of `torch.export` to ONNX."""

import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common
from onnxscript.optimizer import fold_constants
from torch.onnx._internal.exporter import _core

from zoo_importers._torch.lowering import lowered
from zoo_importers._torch.tidying import tidy
from zoo_importers._torch.translations import OPSET, registry_with_rules, translations


def program_to_onnx(
    program: Any,
    state: Iterable[str] = (),
    *,
    optimize: bool = True,
    own_operators: Mapping[Any, Any] | None = None,
) -> ir.Model:
    """`state` names the buffers that a call changes: each becomes a last input and output.

    The weights are the program's own tensors, and no copies.
    """
    with warnings.catch_warnings(action="ignore"):
        # The optimiser would fold the state into constants, and drop what is written to it.
        exported = torch.onnx.export(
            program,
            dynamo=True,
            optimize=False,
            verbose=False,
            opset_version=OPSET,
            custom_translation_table={**translations(), **(own_operators or {})},
        )
        graph, listed = exported.model.graph, exported.exported_program.graph_signature
        values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        written = listed.buffers_to_mutate | listed.parameters_to_mutate
        written = {path: name for name, path in written.items()}
        for path in state:
            value = graph.initializers.pop(path)
            value.const_value = None
            graph.inputs.append(value)
            graph.outputs.append(values[written[path]])
        if optimize:
            exported.optimize()
    model: ir.Model = exported.model
    return model


def stateless_to_onnx(program: Any) -> ir.Model:
    """As `program_to_onnx` in a fraction of the time, for a program that changes no buffer.

    The program is used up. No weight is computed with, so each keeps its name and is stored once.
    """
    registry = registry_with_rules()
    with warnings.catch_warnings(action="ignore"):
        program = lowered(program, registry)
        if program.graph_signature.buffers_to_mutate:
            raise NotImplementedError("it changes its own buffers")
        model: ir.Model = _core._exported_program_to_onnx_program(program, registry=registry).model
    model.opset_imports[""] = OPSET
    common.InlinePass()(model)
    weights = set(model.graph.initializers.values())
    fold_constants(
        model,
        onnx_shape_inference=True,
        should_fold=lambda node: None if weights.isdisjoint(node.inputs) else False,
    )
    tidy(model)
    for finish in (
        common.CommonSubexpressionEliminationPass,
        common.RemoveUnusedOpsetsPass,
        common.OutputFixPass,
    ):
        finish()(model)
    _name_by_module(model.graph)
    common.ClearMetadataAndDocStringPass()(model)
    common.NameFixPass()(model)
    return model


def _name_by_module(graph: ir.Graph) -> None:
    """A node's name tells where in the model it is, as `/encoder/layer.0/MatMul` does."""
    for node in graph:
        scopes = getattr(node.meta.get("node"), "meta", {}).get("nn_module_stack") or {}
        path, _ = next(reversed(scopes.values()), ("", None))
        node.name = "/".join(["", *filter(None, re.split(r"\.(?!\d)", path)), node.op_type])
    for value in (*graph.inputs, *graph.initializers.values(), *graph.outputs):
        value.metadata_props.clear()
