"""From a program of `torch.export` to ONNX."""

import warnings
from collections.abc import Iterable
from typing import Any

import onnx_ir as ir
import torch

from zoo_importers._torch.translations import OPSET, translations


def program_to_onnx(program: Any, state: Iterable[str] = (), *, optimize: bool = True) -> ir.Model:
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
            custom_translation_table=translations(),
        )
        graph, listed = exported.model.graph, exported.exported_program.graph_signature
        values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
        written = listed.buffers_to_mutate | listed.parameters_to_mutate
        written = {path: values[name] for name, path in written.items()}
        for path in state:
            value = graph.initializers.pop(path)
            value.const_value = None
            graph.inputs.append(value)
            graph.outputs.append(written[path])
        if optimize:
            exported.optimize()
    model: ir.Model = exported.model
    return model
