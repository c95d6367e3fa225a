"""A plugin of each kind, sound unless its `fault` option plants one."""

import os
import random
import socket
import time
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from zoo import plugin

HOOKS = """
from zoo.plugin import *
@hookimpl
def zoo_register_backends(): yield BackendSpec(name="p", target="support.planted:Backend")
@hookimpl
def zoo_register_passes(): yield PassSpec(name="p", target="support.planted:Pass", kind="lower")
@hookimpl
def zoo_register_importers(): yield ImporterSpec(name="p", target="support.planted:Importer")
@hookimpl
def zoo_register_exporters(): yield ExporterSpec(name="p", target="support.planted:Exporter")
@hookimpl
def zoo_register_sources(): yield SourceSpec(name="p", target="support.planted:Source")
"""


class Faulty:
    def __init__(self, fault: str = ""):
        self.fault = fault


class Backend(Faulty):
    thread_safe = True

    def version(self):
        return 2 if self.fault == "number" else "2"

    def load(self, model):
        if self.fault == "crash":
            os._exit(9)
        self.graph = onnx.load(model, load_external_data=self.fault != "embedded")
        return self if self.fault == "shared" else Session(self.graph, self.fault)

    def run(self, inputs):
        return Session(self.graph, "").run(inputs)


class Session:
    def __init__(self, model, fault):
        self.model, self.fault, self.kept = model, fault, {}

    def run(self, inputs):
        graph = self.model.graph
        if self.fault == "position":
            inputs = dict(zip([v.name for v in graph.input], inputs.values(), strict=True))
        if self.fault == "guess" and graph.node[0].op_type != "Relu":
            return {"y": inputs["x"]}
        values = ReferenceEvaluator(self.model).run(None, dict(inputs))
        outputs = dict(zip([v.name for v in graph.output], values, strict=True))
        if self.fault == "race":
            self.kept = outputs
            time.sleep(0.005)
            return self.kept
        if self.fault == "baked":
            outputs["y"] = outputs["y"][:2]
        if self.fault == "widen":
            outputs["y"] = outputs["y"].astype(float)
        if self.fault == "wrap" and outputs["y"].dtype == "int64":
            outputs["y"] = outputs["y"].astype("int32").astype("int64")
        if self.fault == "round" and outputs["y"].dtype == "float64":
            outputs["y"] = outputs["y"].astype("float32").astype("float64")
        if self.fault == "in-place":
            inputs["x"][:] = 0
        if self.fault == "buffer":
            self.kept.setdefault("y", outputs["y"])[:] = outputs["y"]
            return self.kept
        return outputs

    def placement(self):
        return {"the_relu": "CPU" if self.fault == "spelling" else "cpu"}


class Pass(Faulty, ir.passes.InPlacePass):
    def call(self, model):
        nodes = model.graph if self.fault == "shallow" else model.graph.all_nodes()
        found = [node for node in nodes if node.op_type == "Sum" and self.fault != "idle"]
        for node in found:
            node.op_type = {"wrong": "Mul", "invalid": "Plus"}.get(self.fault, "Add")
            node.name = str(random.random()) if self.fault == "random" else node.name
        if self.fault == "rename":
            model.graph.outputs[0].name = "other"
        if self.fault == "fussy" and not found:
            raise plugin.ZooError("no Sum")
        return ir.passes.PassResult(model, bool(found) and self.fault != "modest")


class Importer(Faulty):
    def inspect(self, request):
        if self.fault == "absent":
            return plugin.Plan(files=["other.text"])
        if "model.text" in request.snapshot.files or self.fault == "greedy":
            return plugin.Plan(files=["model.text"])
        return plugin.Decline(reason="no model.text")

    def original(self, request, plan, graph):
        return Session(
            onnx.parser.parse_model(request.snapshot.fetch("model.text").read_text()), ""
        )

    def convert(self, request, plan):
        snapshot = request.snapshot
        path = (
            snapshot.root / "model.text" if self.fault == "root" else snapshot.fetch("model.text")
        )
        try:
            model = ir.from_onnx_text(path.read_text())
            model.graph.outputs[0]
        except Exception as error:
            if self.fault == "raw":
                raise
            raise plugin.ZooError("model.text is damaged") from error
        model.graph[0].op_type = {"invalid": "Plus", "wrong": "Mul"}.get(self.fault, "Sum")
        model.doc_string = str(path) if self.fault == "path" else None
        if self.fault == "litter":
            path.with_name("cache").touch()
        return plugin.Conversion(graphs={"model": plugin.Graph(model=model)})


class Exporter(Faulty):
    def export(self, request):
        model = onnx.load(request.graph)
        if self.fault == "raw":
            onnx.defs.get_schema(model.graph.node[0].op_type)
        if self.fault == "wrong":
            model.graph.node[-1].op_type = "Abs"
        if self.fault == "litter":
            request.graph.with_name("log").touch()
        path = request.folder / f"{'model' if self.fault == 'name' else request.name}.onnx"
        onnx.save(model, path)
        return path


class Source(Faulty):
    def locate(self, source, base):
        if self.fault == "online":
            socket.getaddrinfo("127.0.0.1", None)
        if self.fault == "text":
            return source
        source += "/" * (self.fault == "growing")
        if source.startswith("p://") or self.fault == "greedy":
            return plugin.Location(source=source, name="model")
        return None

    def snapshot(self, location):
        if location.revision not in (None, "1") and self.fault != "newest":
            raise plugin.ZooError("no such revision")
        size = Path("a").write_bytes(b"abc")
        info = plugin.FileInfo(size=size, sha256="0" * 64 if self.fault == "hash" else None)
        revision = str(random.random()) if self.fault == "drift" else "1"
        files = {"../a" if self.fault == "escape" else "a": info}
        return plugin.Snapshot(root=Path.cwd(), files=files, revision=revision)
