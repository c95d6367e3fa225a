"""torch's TorchScript exporter, which is several times as fast as the one built on dynamo."""

import re
import tempfile
import traceback
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch.onnx._internal.torchscript_exporter import utils

from zoo.plugin import ZooError, load_graph
from zoo_importers._torch.aliases import resolve_writes
from zoo_importers._torch.routes import ExportError
from zoo_importers._torch.symbolics import register_symbolics
from zoo_importers._torch.tensors import OpsetTooOld
from zoo_importers._torch.tidying import attach_weights, tidy

OPSET = 17
_NEXT_OPSET = 18
_CONVERT = utils._optimize_graph
_INFER_SHAPES = torch._C._jit_pass_onnx_graph_shape_type_inference


def export(
    module: Any,
    arguments: Sequence[Any],
    scratch: Path,
    *,
    input_names: Sequence[str],
    output_names: Sequence[str],
    dynamic_axes: Mapping[str, Mapping[int, str]],
    opset: int = OPSET,
) -> ir.Model:
    """Trace a module, or convert a TorchScript one. Names are for the flattened tensors.

    An input that the module never reads is left out. The weights stay where they are, in the
    module or in `scratch`, until the model is saved. An operator that needs opset 18 raises
    `opset` to that.
    """
    register_symbolics()
    path = Path(tempfile.mkdtemp(dir=scratch), "model.onnx")
    # A plain module's weights are found again by name, which spares two copies of them.
    copies_weights = isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            torch.no_grad(),
            # The exporter turns its log on, and then prints the whole graph when it fails.
            mock.patch.object(torch._C, "_jit_set_onnx_log_enabled"),
            mock.patch.object(torch._C, "_jit_pass_onnx_graph_shape_type_inference", _infer_shapes),
            mock.patch.object(utils, "_optimize_graph", partial(_convert, module, arguments)),
        ):
            torch.onnx.export(
                module,
                tuple(arguments),
                str(path),
                dynamo=False,
                opset_version=opset,
                input_names=list(input_names),
                output_names=list(output_names),
                dynamic_axes={name: dict(axes) for name, axes in dynamic_axes.items()},
                export_params=copies_weights,
                keep_initializers_as_inputs=not copies_weights,
                # Folding stores a tied weight once more for each way in which it is used.
                do_constant_folding=False,
            )
    except (ZooError, OSError):
        raise
    except Exception as error:
        if opset >= _NEXT_OPSET or not _is_in_next_opset(error):
            raise _explained(error) from error
        return export(
            module,
            arguments,
            scratch,
            input_names=input_names,
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            opset=_NEXT_OPSET,
        )
    model = load_graph(path)
    if not copies_weights:
        attach_weights(model.graph, module.state_dict(), input_names)
    tidy(model)
    return model


def _convert(
    module: Any, arguments: Sequence[Any], graph: Any, /, *options: Any, **named: Any
) -> Any:
    """Mend torch's own graph, just before the exporter turns it into ONNX."""
    if not isinstance(module, torch.jit.ScriptFunction):  # The importer has done it to those.
        torch._C._jit_pass_inline(graph)
        resolve_writes(graph, [*arguments, *named["params_dict"].values()])
    return _CONVERT(graph, *options, **named)


def _infer_shapes(graph: Any, weights: Mapping[str, Any], opset: int) -> None:
    """torch copies every weight that it is given here, and only integers can be part of a shape."""
    kept = {n: x for n, x in weights.items() if not (torch.is_tensor(x) and x.is_floating_point())}
    _INFER_SHAPES(graph, kept, opset)


def _is_in_next_opset(error: Exception) -> bool:
    return isinstance(error, OpsetTooOld) or f"was added in version {_NEXT_OPSET}" in str(error)


def _explained(error: Exception) -> ExportError:
    operator = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "_run_symbolic_function":
            operator = frame.f_locals.get("node_kind")
    if isinstance(error, torch.onnx.errors.UnsupportedOperatorError):
        return ExportError(f"torch cannot export the operator {operator} to ONNX", operator)
    # What follows these is a dump of the graph, or a request to report the fault.
    cause = re.split(r"\[Caused by|Please feel free|\n\n", str(error).strip())[0]
    what = f"the operator {operator}" if operator else "the model"
    summary = " ".join(cause.split())[:300] or type(error).__name__
    return ExportError(f"torch cannot export {what} to ONNX: {summary}", operator)
