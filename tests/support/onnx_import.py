"""Drives the `onnx` importer and the repairs through their protocols, as the host does."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from zoo.plugin import Conversion, FileInfo, Graph, ImportRequest, Plan, Snapshot
from zoo_importers.onnx.importer import OnnxImporter
from zoo_plugins.passes import zoo_register_passes


@dataclass(frozen=True)
class Imported:
    plan: Plan
    conversion: Conversion
    graph: Graph
    repairs: list[str]

    def store(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        ir.save(self.graph.model, folder / "model.onnx", external_data="model.onnx.data")
        return folder / "model.onnx"

    def draw_inputs(self, free_size: int = 3) -> dict:
        """Seeded inputs within the ranges that the importer found."""
        random, inputs = np.random.default_rng(0), {}
        for value in self.graph.model.graph.inputs:
            shape = [size if isinstance(size, int) else free_size for size in value.shape]
            if valid := self.graph.values.get(value.name):
                drawn = random.integers(valid.low, valid.high, shape, endpoint=True)
            else:
                drawn = random.normal(size=shape)
            inputs[value.name] = drawn.astype(value.dtype.numpy())
        return inputs


def request_for(folder: Path, download=None, **choices) -> ImportRequest:
    files = {
        path.relative_to(folder).as_posix(): FileInfo(size=path.stat().st_size)
        for path in folder.rglob("*")
        if path.is_file()
    }
    snapshot = Snapshot(root=folder, files=files, download=download)
    return ImportRequest(snapshot=snapshot, scratch=folder / "scratch", **choices)


def repair(model: ir.Model) -> list[str]:
    """Run every repair, and name those that changed something."""
    specs = [spec for spec in zoo_register_passes() if spec.kind == "repair"]
    return [spec.name for spec in specs if pkgutil.resolve_name(spec.target)()(model).modified]


def import_folder(folder: Path, **choices) -> Imported:
    importer, request = OnnxImporter(), request_for(folder, **choices)
    plan = importer.inspect(request)
    conversion = importer.convert(request, plan)
    graph = conversion.graphs["model"]
    return Imported(plan, conversion, graph, repair(graph.model))
