"""A module as ONNX, by the first of torch's exporters that can convert it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from zoo.plugin import Unavailable, ZooError
from zoo_importers._torch.routes import ExportError, Route, require


@dataclass(frozen=True)
class Recording:
    model: ir.Model
    route: Route
    thresholds: Mapping[str, set[int]] = field(default_factory=dict)
    """By dimension, the sizes past which what torch.export assumed is false."""


def record(
    module: Any,
    example: Mapping[str, Any],
    shapes: Mapping[str, Sequence[int | str]],
    outputs: Sequence[str],
    scratch: Path,
    routes: Sequence[Route],
) -> Recording:
    """The module takes the example's tensors in order. A name in `shapes` is a size that varies."""
    failures: list[ZooError] = []
    for route in routes:
        try:
            require(route)
            if route is Route.TRACER:
                return Recording(_traced(module, example, shapes, outputs, scratch), route)
            from zoo_importers._torch.exporting import exported

            model, thresholds = exported(module, example, shapes, outputs)
            return Recording(model, route, thresholds)
        except (ExportError, Unavailable) as error:
            failures.append(error)
    if isinstance(failures[-1], Unavailable):
        raise Unavailable("; ".join(error.message for error in failures), failures[-1].hint)
    raise failures[-1]


def _traced(
    module: Any,
    example: Mapping[str, Any],
    shapes: Mapping[str, Sequence[int | str]],
    outputs: Sequence[str],
    scratch: Path,
) -> ir.Model:
    from zoo_importers._torch.tracer import export

    return export(
        module,
        list(example.values()),
        scratch,
        input_names=list(shapes),
        output_names=list(outputs),
        dynamic_axes={
            name: {axis: dim for axis, dim in enumerate(shape) if isinstance(dim, str)}
            for name, shape in shapes.items()
        },
    )
