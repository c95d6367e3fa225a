"""Writes a stored graph as an ONNX file that stands by itself."""

from pathlib import Path

import onnx
import onnx_ir as ir

from zoo.graph import all_graphs, tensors_of
from zoo.plugin import ExportRequest, Stamp, load_graph, note, progress
from zoo_plugins.exporters.validity import make_valid
from zoo_plugins.passes.ir_version import lowest_ir_version

# Protobuf's limit, less room for the nodes and the metadata.
ONE_FILE_LIMIT = onnx.checker.MAXIMUM_PROTOBUF - 2**26
# Runtimes infer shapes from small tensors, and read them only from the graph's own file.
SMALLEST_EXTERNAL = 4096


class OnnxExporter:
    def export(self, request: ExportRequest) -> Path:
        path = request.folder / f"{request.name}.onnx"
        stamp = Stamp(
            request.task, tuple(request.labels), dict(request.dims), tuple(request.conditions)
        )
        model = load_graph(request.graph)
        if not save_in_one_file(model, path, stamp):
            sidecar = f"{path.name}.data"
            ir.save(model, path, external_data=sidecar, size_threshold_bytes=SMALLEST_EXTERNAL)
            note(f"the weights do not fit in one ONNX file: keep {sidecar} beside {path.name}")
        return path


def save_in_one_file(model: ir.Model, path: Path, stamp: Stamp) -> bool:
    """False if it is too large for one. It is then ready to be saved with sidecars."""
    progress(f"writing {path.name}")
    make_valid(model)
    model.ir_version = lowest_ir_version(model)
    stamp.write(model.metadata_props)
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = (tensor for graph in all_graphs(model) for tensor in tensors_of(graph))
    if fits := sum(tensor.nbytes for tensor in tensors) < ONE_FILE_LIMIT:
        _embed_weights(model)
        ir.save(model, path)
    return fits


def _embed_weights(model: ir.Model) -> None:
    # Reading each initializer only as it is written saves one copy of the weights.
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor):
                value.const_value = _read_when_written(value.const_value)
    ir.external_data.load_to_model(model)


def _read_when_written(tensor: ir.ExternalTensor) -> ir.LazyTensor:
    def read() -> ir.TensorProtocol:
        return ir.external_data.convert_tensors_from_external([tensor])[0]

    return ir.LazyTensor(read, tensor.dtype, tensor.shape, name=tensor.name)
