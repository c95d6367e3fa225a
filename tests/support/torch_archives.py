"""Saves small torch modules, and drives the `torchscript` importer as the host does."""

import warnings
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch

from support.onnx_import import request_for
from zoo._catalog.notation import parse_input
from zoo.plugin import Conversion, Session
from zoo_importers.torchscript.importer import TorchScriptImporter


def scripted(module, path="model.pt") -> Path:
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(module).save(path)
    return Path(path).resolve()


def traced(module, *example, path="model.pt") -> Path:
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(module, example, strict=False, check_trace=False).save(path)
    return Path(path).resolve()


def exported(module, *example, path="model.pt2", **options) -> Path:
    with warnings.catch_warnings(action="ignore"):
        torch.export.save(torch.export.export(module, example, **options), path)
    return Path(path).resolve()


def edit_members(path, edit):
    """Pass the content of each member through `edit(name, content)`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, edit(name, content))


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@dataclass
class Imported:
    conversion: Conversion
    runtime: onnxruntime.InferenceSession
    original: Session

    @property
    def graph(self):
        return self.conversion.graphs["model"]

    @property
    def inputs(self):
        return {value.name: value.shape for value in self.runtime.get_inputs()}

    @property
    def outputs(self):
        return [value.name for value in self.runtime.get_outputs()]

    @property
    def operators(self):
        return {node.op_type for node in self.graph.model.graph.all_nodes()}

    def run(self, inputs):
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        return dict(zip(self.outputs, self.runtime.run(None, arrays), strict=True))

    def check(self, inputs, expected):
        """The graph and the importer's reference both give what the Python module gave."""
        outputs = self.run(inputs)
        for computed in (outputs, self.original.run(inputs)):
            for name, value in expected.items():
                value = np.asarray(value.detach() if torch.is_tensor(value) else value)
                assert np.shape(computed[name]) == value.shape
                np.testing.assert_allclose(computed[name], value, rtol=1e-4, atol=1e-5)
        return outputs


def import_file(path: Path, *inputs: str) -> Imported:
    declared = [parse_input(text) for text in inputs]
    request = request_for(path.parent, file=path.name, inputs=declared, trusted=True)
    request = replace(request, scratch=Path("scratch").resolve())
    importer = TorchScriptImporter()
    plan = importer.inspect(request)
    conversion = importer.convert(request, plan)
    proto = ir.to_proto(conversion.graphs["model"].model)
    runtime = onnxruntime.InferenceSession(proto.SerializeToString())
    return Imported(conversion, runtime, importer.original(request, plan, "model"))
