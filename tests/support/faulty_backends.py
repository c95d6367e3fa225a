"""Backends with planted faults: onnxruntime, but for what their options name."""

import atexit
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from support.command_line import install_plugin

SOURCE = """
import os, time
from zoo.plugin import BackendSpec, hookimpl

@hookimpl
def zoo_register_backends():
    yield BackendSpec(name="faulty", target="faulty_backend:Faulty", self_contained=True)

def nodes(model):
    waiting = [*model.graph.node, *(n for f in model.functions for n in f.node)]
    while waiting:
        yield (node := waiting.pop())
        waiting += [n for a in node.attribute if a.HasField("g") for n in a.g.node]

class Faulty:
    '''Each option lists operators or node names, joined by +. `fused` is any other domain.'''

    def __init__(self, refuse="", abort="", hang="", skew="", static="", noise=0.0, newest=99):
        self.faults = dict(refuse=refuse, abort=abort, hang=hang, skew=skew, static=static)
        self.noise, self.newest = noise, newest
        self.version = os.environ.get("FAULTY_VERSION", "1")
        for fault in filter(None, os.environ.get("FAULTY_FAULT", "").split(",")):
            self.faults.update([fault.split("=")])

    def hits(self, fault, node):
        kind = "fused" if node.domain == "com.microsoft" else "call" if node.domain else None
        named = set(filter(None, self.faults[fault].split("+")))
        return bool({node.op_type, node.name, kind} & named)

    def load(self, path):
        import onnx, onnxruntime
        model = onnx.load(path)
        if log := os.environ.get("FAULTY_LOG"):
            with open(log, "a") as file:
                print(len(model.graph.node), file=file)
        if any(opset.version > self.newest for opset in model.opset_import if not opset.domain):
            raise RuntimeError("the opset is too new")
        symbolic = {d.dim_param for i in model.graph.input for d in i.type.tensor_type.shape.dim}
        for node in nodes(model):
            if self.hits("static", node) and "N" in symbolic:
                raise RuntimeError("N has to be known")
            if self.hits("refuse", node):
                raise RuntimeError(f"Unimplemented({node.op_type})")
            if self.hits("abort", node):
                os.abort()
            if self.hits("hang", node):
                time.sleep(600)
        self.distort(model.graph)
        return Session(onnxruntime.InferenceSession(model.SerializeToString()))

    def distort(self, graph):
        import numpy as np, onnx
        scaled = []
        for node in list(graph.node):
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.distort(attribute.g)
            scaled.append(node)
            factor = 1.05 if self.hits("skew", node) else 1 + self.noise
            if factor != 1:
                result, node.output[0] = node.output[0], node.output[0] + "/exact"
                tensor = onnx.numpy_helper.from_array(np.float32(factor))
                scaled.append(onnx.helper.make_node("Constant", [], [result + "/by"], value=tensor))
                factors = [node.output[0], result + "/by"]
                scaled.append(onnx.helper.make_node("Mul", factors, [result]))
        copy = onnx.GraphProto(node=scaled)
        del graph.node[:]
        graph.node.extend(copy.node)

class Session:
    def __init__(self, session):
        self.session = session

    def run(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, dict(inputs))))
"""


@cache
def _site():
    """One for all tests, whose workers can then come from one server."""
    site = Path(tempfile.mkdtemp(prefix="faulty-"))
    atexit.register(shutil.rmtree, site)
    install_plugin(site, "faulty_backend", SOURCE)
    return str(site)


def install_faulty_backend(monkeypatch):
    """Make `faulty` a backend of this process, and of the commands that it starts."""
    monkeypatch.setattr(sys, "path", [_site(), *sys.path])
    monkeypatch.setitem(os.environ, "PYTHONPATH", _site())
