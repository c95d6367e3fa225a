"""A graph on Core ML, which needs an end to every range of sizes and has no empty arrays."""

import tempfile
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from zoo.plugin import DimRange, ExportRequest, load_graph
from zoo_plugins._exactness.guard import Guard
from zoo_plugins._exactness.limits import INT32, Limits
from zoo_plugins.backends.coreml_runtime.session import CoreMLSession
from zoo_plugins.exporters.coreml.features import OPEN_END, dim_name
from zoo_plugins.exporters.coreml.package import write_package
from zoo_plugins.exporters.coreml.program import Program

_LIMITS = Limits(runtime="Core ML", integers=INT32, rounds_doubles=True)
_TARGET = "iOS16"
_MOST_LOADED = 3

_Ranges = frozenset[tuple[str, DimRange]]


class Packages:
    """One package for the usual sizes, and another when an input is empty or larger."""

    def __init__(self, graph: Path, load: Callable[[Path], Any]) -> None:
        self._graph, self._load = graph, load
        self._guard = Guard(graph, _LIMITS)
        self._dims = {
            str(value.name): [
                None if isinstance(dim, int) else dim_name(value, axis)
                for axis, dim in enumerate(value.shape or ())
            ]
            for value in load_graph(graph).graph.inputs
        }
        self._folder = tempfile.TemporaryDirectory(prefix="zoo-", ignore_cleanup_errors=True)
        self._session_for = lru_cache(_MOST_LOADED)(self._convert)
        self._session_for(frozenset())

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        self._guard.check(inputs)
        unusual = {
            dim: DimRange(1, 1 << (size - 1).bit_length()) if size else DimRange(0, 0)
            for name, value in inputs.items()
            for dim, size in zip(self._dims.get(name, ()), np.shape(value), strict=False)
            if dim and not 0 < size <= OPEN_END
        }
        return self._session_for(frozenset(unusual.items())).run(inputs)

    def close(self) -> None:
        self._session_for.cache_clear()
        self._folder.cleanup()

    def _convert(self, ranges: _Ranges) -> CoreMLSession:
        folder = Path(tempfile.mkdtemp(dir=self._folder.name))
        request = ExportRequest(graph=self._graph, folder=folder, dims=dict(ranges))
        path = folder / "model.mlpackage"
        write_package(request, path, Program("float32", quantize=False), _TARGET, fills_cache=True)
        return CoreMLSession(self._load(path))
