"""Writing a graph to disk."""

from pathlib import Path

import onnx_ir as ir

from zoo._base.errors import ZooError
from zoo._base.events import progress

# Runtimes read shapes and axes while they load, and cannot look for those in another file.
_EXTERNAL_FROM_BYTES = 1024


def save_graph(model: ir.Model, path: Path, step: str | None = None) -> None:
    """Write the graph with its weights in `NAME.onnx.data`, showing `step` as progress."""
    total = sum(
        value.const_value.nbytes
        for graph in model.graphs()
        for value in graph.initializers.values()
        if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING
    )

    def report(_: ir.TensorProtocol, info: ir.external_data.CallbackInfo) -> None:
        if step is not None:
            progress(step, min(info.offset, total), total)

    path.parent.mkdir(parents=True, exist_ok=True)
    weights = path.with_name(f"{path.name}.data")
    try:
        ir.save(
            model,
            path,
            format="protobuf",
            external_data=weights.name,
            size_threshold_bytes=_EXTERNAL_FROM_BYTES,
            callback=report,
            convert_attributes=True,
        )
    except ir.serde.SerdeError as error:
        # Lazy weights are read only now, and onnx-ir wraps what their reader says of the file.
        cause: BaseException | None = error
        while isinstance(cause, ir.serde.SerdeError):
            cause = cause.__cause__
        if isinstance(cause, ZooError | OSError):
            raise cause from None
        raise
    if weights.exists() and weights.stat().st_size == 0:
        weights.unlink()
