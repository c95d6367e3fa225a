"""torch's two ways to ONNX, and whether the installed torch still has what each rests on."""

import enum
import pkgutil
from dataclasses import replace
from importlib.metadata import version

from zoo.plugin import Conversion, Unavailable, ZooError

TESTED_TORCH = "torch>=2.13,<2.14"


class Route(enum.StrEnum):
    EXPORT = "torch.export"
    TRACER = "torch's TorchScript exporter"


_NEEDS = {
    Route.EXPORT: (
        "torch.export.export",
        "torch.onnx.ops.symbolic",
        "torch.onnx._internal.exporter._core._exported_program_to_onnx_program",
        "torch.onnx._internal.exporter._fx_passes.decompose_with_registry",
        "torch.onnx._internal.exporter._fx_passes.remove_assertion_nodes",
        "torch.onnx._internal.exporter._registration.ONNXRegistry",
        "torch.onnx._internal.fx.passes.type_promotion._TypePromotionInterpreter",
    ),
    Route.TRACER: (
        "torch.jit.script",
        "torch.onnx.register_custom_op_symbolic",
        "torch.onnx._internal.torchscript_exporter.utils._optimize_graph",
        "torch.onnx._internal.torchscript_exporter.symbolic_helper",
        "torch.onnx._internal.torchscript_exporter.registration",
        "torch._C._jit_pass_inline",
        "torch._C._jit_pass_onnx_graph_shape_type_inference",
        "torch._C._jit_set_onnx_log_enabled",
    ),
}


class ExportError(ZooError):
    """torch could not turn the module into ONNX."""

    def __init__(self, message: str, operator: str | None = None) -> None:
        super().__init__(
            message, "export the model to ONNX with its own tools, and import that file"
        )
        self.operator = operator
        """The operator that it failed on, such as `aten::fft_fftn`, where that is known."""


def require(route: Route) -> None:
    """Call it before importing a module of that route, whose imports would fail less clearly."""
    for name in _NEEDS[route]:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise Unavailable(
                f"converting with {route} needs {name}, which torch {version('torch')} lacks",
                f"pip install '{TESTED_TORCH}'",
            ) from None


def with_fallback(conversion: Conversion) -> Conversion:
    """What torch.export made can be traced instead, if the host finds it wrong."""
    is_exported = any(graph.route == Route.EXPORT for graph in conversion.graphs.values())
    return replace(conversion, has_fallback=is_exported)
