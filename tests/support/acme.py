"""A third-party distribution with one plugin of each kind, and a model for it to work on."""

from support.command_line import install_plugin
from support.graphs import parse, save

REGISTRATION = """
import atexit, os, sys
from zoo.plugin import BackendSpec, ExporterSpec, ImporterSpec, PassSpec, SourceSpec, hookimpl

print("acme prints")
os.write(1, b"acme's native code prints\\n")
if "pytest" not in sys.modules:
    atexit.register(print, "acme prints at exit")

@hookimpl
def zoo_register_sources():
    yield SourceSpec(name="acme", target="acme_targets:Source", priority=100)

@hookimpl
def zoo_register_importers():
    yield ImporterSpec(name="acme", target="acme_targets:Importer")

@hookimpl
def zoo_register_passes():
    yield PassSpec(name="sign", target="acme_targets:Sign")

@hookimpl
def zoo_register_backends():
    yield BackendSpec(name="acme", target="acme_targets:Backend")

@hookimpl
def zoo_register_exporters():
    yield ExporterSpec(name="acme", target="acme_targets:Exporter")
"""

TARGETS = """
import ctypes, os, time
from pathlib import Path
import onnx.parser, onnx.printer, onnx_ir
from zoo import plugin

print("acme's runtime prints")

def misbehave(fault):
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "abort":
        print("assertion failed in kernel 7")
        os.abort()
    if fault == "hang":
        time.sleep(600)

class Source:
    def locate(self, source, base):
        if source.startswith("acme://"):
            return plugin.Location(source=source, name=Path(source).name)

    def snapshot(self, location):
        root = Path(location.source.removeprefix("acme://"))
        files = {path.name: plugin.FileInfo(size=path.stat().st_size) for path in root.iterdir()}
        return plugin.Snapshot(root=root, files=files, revision="first")

class Importer:
    def __init__(self, opset: int = 17):
        self.opset = opset

    def inspect(self, request):
        if "graph.acme" in request.snapshot.files:
            return plugin.Plan(files=["graph.acme"])
        return plugin.Decline(reason="it has no graph.acme")

    def convert(self, request, plan):
        header = f'<ir_version: 8, opset_import: ["": {self.opset}]>'
        proto = onnx.parser.parse_model(header + request.snapshot.fetch("graph.acme").read_text())
        return plugin.Conversion(graphs={"model": plugin.Graph(model=plugin.load_graph(proto))})

class Sign(onnx_ir.passes.InPlacePass):
    def __init__(self, by: str = "nobody", then_hang: Path | None = None):
        self.by, self.then_hang = by, then_hang

    def call(self, model):
        if self.then_hang:
            self.then_hang.with_suffix(".new").write_text(str(os.getpid()))
            self.then_hang.with_suffix(".new").rename(self.then_hang)
            ctypes.PyDLL(None).sleep(600)  # Holds the GIL, as a stuck runtime may.
        model.doc_string = f"signed by {self.by}"
        return onnx_ir.passes.PassResult(model, modified=True)

class Backend:
    def __init__(self, offset: float = 0, fault: str = ""):
        self.offset, self.fault = offset, fault

    def load(self, model):
        import onnx.reference
        return Session(onnx.reference.ReferenceEvaluator(str(model)), self)

class Session:
    '''It keeps its inputs on itself, so two threads at once would mix them up.'''

    def __init__(self, evaluator, backend):
        self.evaluator, self.backend = evaluator, backend

    def run(self, inputs):
        self.inputs = dict(inputs)
        time.sleep(0.001)
        if any((value == 13).any() for value in inputs.values()):
            misbehave(self.backend.fault)
        values = [value + self.backend.offset for value in self.evaluator.run(None, self.inputs)]
        return dict(zip(self.evaluator.output_names, values))

class Exporter:
    def __init__(self, suffix: str = "txt"):
        self.suffix = suffix

    def export(self, request):
        path = request.folder / f"{request.name}.{self.suffix}"
        path.write_text(onnx.printer.to_text(onnx.load(request.graph)))
        return path
"""

DIFFERENCE = "g (float[batch, 2] a, float[batch, 2] b) => (float[batch, 2] y) { y = Sub (a, b) }"


def install_acme(site):
    """Gives the environment that finds it."""
    environment = install_plugin(site, "acme", REGISTRATION)
    (site / "acme_targets.py").write_text(TARGETS)
    return environment


def save_difference(folder):
    """A model of `y = a - b`, which shows when its inputs are swapped."""
    return save(parse(DIFFERENCE), folder / "difference.onnx")
