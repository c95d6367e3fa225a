"""Reading graphs from disk, and writing them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._graph.ir_gaps import fill_ir_gaps
from zoo._graph.signature import graph_info
from zoo._types.importers import Graph
from zoo._types.model import GraphInfo

# Runtimes read shapes and axes while they load, and cannot look for those in another file.
_EXTERNAL_FROM_BYTES = 1024


def load_graph(source: Path | onnx.ModelProto) -> ir.Model:
    """Like `onnx_ir.load`, and it also holds map types. External weights stay on disk."""
    fill_ir_gaps()
    if isinstance(source, Path):
        return ir.load(source, format="protobuf")
    return ir.serde.deserialize_model(source)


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


def load_graphs(infos: Sequence[GraphInfo]) -> dict[str, Graph]:
    return {
        info.name: Graph(
            model=load_graph(Path(info.path)),
            dims=info.dims,
            conditions=info.conditions,
            values=info.values,
            thresholds=info.thresholds,
            route=info.route,
        )
        for info in infos
    }


def save_graphs(
    graphs: Mapping[str, Graph], folder: Path, step: str | None = None
) -> tuple[GraphInfo, ...]:
    infos = []
    for name, graph in graphs.items():
        if not name.replace("-", "_").isidentifier():
            raise ZooError(f"{name} cannot name a graph", "use letters, digits, - and _")
        save_graph(graph.model, path := folder / f"{name}.onnx", step)
        infos.append(graph_info(name, path, graph))
    return tuple(infos)
