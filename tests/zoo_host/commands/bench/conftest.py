import os
import sys

import pytest

from support.command_line import install_plugin
from support.importing import write_scaling
from zoo import Zoo

PACED = """
import os, pathlib, time
from zoo.plugin import BackendSpec, PassSpec, Unavailable, hookimpl

@hookimpl
def zoo_register_backends():
    yield BackendSpec(name="paced", target="paced_backend:Paced")

@hookimpl
def zoo_register_passes():
    yield PassSpec(name="nudge-int8", target="paced_backend:nudge", kind="precision")

def nudge():
    import numpy as np, onnx_ir as ir

    class Nudge(ir.passes.InPlacePass):
        def call(self, model):
            model.graph.initializers["k"].const_value = ir.tensor(np.float32(2.01), name="k")
            return ir.passes.PassResult(model, True)

    return Nudge()

class Paced:
    '''Computes `factor * x`. Its worker's clock moves only by what a call is said to cost.'''

    def __init__(self, ms=10.0, factor=2.0, fault="", ballast=0, precision="", watch=""):
        if fault == "absent":
            raise Unavailable("there is no such device", "plug one in")
        self.ms, self.factor, self.fault, self.watch = ms, factor, fault, watch
        self.precision = precision or None
        self.ballast, self.now, self.calls = ballast, 0.0, 0
        time.perf_counter = lambda: self.now

    def load(self, path):
        self.now += 0.5
        self.held = b"x" * self.ballast
        if self.watch and "objects" in path.parts:
            first = pathlib.Path(self.watch)
            if first.exists():
                state = pathlib.Path("/proc", first.read_text(), "stat").read_text().split()[2]
                first.with_suffix(".state").write_text(state)
            else:
                first.write_text(str(os.getpid()))
        return self

    def run(self, inputs):
        x = inputs["x"]
        self.calls += 1
        if x.ndim == 2 and self.fault == "refuse":
            raise RuntimeError("no kernel for Mul")
        if self.calls == 50 and self.fault == "abort":
            os.abort()
        if self.calls == 50 and self.fault == "hang":
            time.sleep(600)
        result = Pending(self, self.factor * x)
        return {"y": result if self.fault == "lazy" else result.__array__()}

    def placement(self):
        return {"a": "cpu", "b": "abacus" if self.fault == "stray" else "cpu"}

    def device_memory(self):
        return self.ballast or None

class Pending:
    def __init__(self, backend, values):
        self.backend, self.values = backend, values

    def __array__(self, dtype=None, copy=None):
        self.backend.now += self.backend.ms / 1000
        return self.values
"""


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """A store with `double`, which is `y = 2 * x`, and the backend `paced`."""
    folder = tmp_path_factory.mktemp("bench")
    environment = install_plugin(folder / "site", "paced_backend", PACED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(folder / "site"), *sys.path])
        patch.setitem(os.environ, "PYTHONPATH", environment["PYTHONPATH"])
        patch.chdir(folder)
        made = Zoo(home=folder / "home")
        made.import_model(write_scaling(folder / "double.onnx"), name="double")
        yield made
