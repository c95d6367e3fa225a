"""Loading and running a graph in onnxruntime-web, with no help that a page would lack."""

import itertools
import os
import weakref
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from zoo.plugin import ZooError, thread_limit
from zoo_plugins._exactness.guard import Guard
from zoo_plugins._exactness.limits import FLOAT64, IN_DOUBLES, Limits
from zoo_plugins._exactness.watching import graphs_in
from zoo_plugins.backends.ort_web.installation import package
from zoo_plugins.backends.ort_web.node import Node
from zoo_plugins.backends.signature import read_signature
from zoo_plugins.backends.threads import check_threads

_MAX_THREADS = 64
_LIMITS = Limits(
    runtime="onnxruntime-web", operators=dict.fromkeys((*IN_DOUBLES, "Range"), FLOAT64)
)
_NUMBERS = itertools.count()
# Compiling the runtime takes far longer than loading a probe, so backends share a process.
_shared_node = cache(Node)


class WebSession:
    def __init__(self, node: Node, model: Path) -> None:
        self._node, self._signature = node, read_signature(model)
        proto = onnx.load(model, format="protobuf", load_external_data=False)
        _require_tensors(proto.graph)
        sidecars = [(name, str(_beside(model, name))) for name in sorted(set(_sidecars(proto)))]
        del proto
        number = next(_NUMBERS)
        self._graph = {"id": number, "model": str(model.absolute()), "sidecars": sidecars}
        self._abandon = weakref.finalize(self, node.abandoned.append, number)
        node.load(self._graph)
        self._guard = Guard(model, _LIMITS)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        arrays = self._signature.arrays(inputs)
        self._guard.check(arrays)
        return self._node.run(self._graph, arrays)

    def close(self) -> None:
        self._abandon()
        self._node.release()


class WebBackend:
    """A page has one thread unless it is cross-origin isolated. `threads=0` uses every core."""

    device = "cpu"
    thread_safe = True

    def __init__(self, threads: int = 1) -> None:
        check_threads("onnxruntime-web", threads, _MAX_THREADS)
        found = package()
        self.version = found.version
        cores = min(thread_limit() or os.cpu_count() or 1, _MAX_THREADS)
        self._node = _shared_node(found, threads or cores)

    def load(self, model: Path) -> WebSession:
        return WebSession(self._node, model)


def _require_tensors(graph: onnx.GraphProto) -> None:
    for role, values in (("input", graph.input), ("output", graph.output)):
        for value in values:
            if (kind := value.type.WhichOneof("value")) not in (None, "tensor_type"):
                raise ZooError(
                    f"onnxruntime-web takes and gives only tensors, and the {role} {value.name} "
                    f"is of the type {str(kind).removesuffix('_type')}"
                )


def _sidecars(model: onnx.ModelProto) -> Iterator[str]:
    """A browser has no files, so each has to be handed over by name."""
    bodies = [onnx.GraphProto(node=function.node) for function in model.functions]
    for graph in (each for root in (model.graph, *bodies) for each in graphs_in(root)):
        constants = (each.t for node in graph.node for each in node.attribute)
        for tensor in (*graph.initializer, *constants):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                yield from (each.value for each in tensor.external_data if each.key == "location")


def _beside(model: Path, name: str) -> Path:
    if Path(name).anchor or ".." in Path(name).parts:
        raise ZooError(f"the weights {name} lie outside the model's folder")
    return model.absolute().parent / name
