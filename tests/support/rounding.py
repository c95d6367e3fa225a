"""A plugin with precision passes that go wrong, and backends that round or claim a GPU."""

SOURCE = '''
import os
from zoo.plugin import BackendSpec, PassSpec, Unavailable, hookimpl

@hookimpl
def zoo_register_passes():
    yield PassSpec(name="shake", target="rounding:shake", kind="precision", alternatives=("by=0",))
    yield PassSpec(name="plain-fp16", target="rounding:in_halves", kind="precision")
    yield PassSpec(name="tremble", target="rounding:shake", kind="precision", floor=0.99999)

@hookimpl
def zoo_register_backends():
    yield BackendSpec(name="rounder", target="rounding:Rounder")
    yield BackendSpec(name="card", target="rounding:Card", device="cuda")

def as_pass(change):
    import onnx_ir as ir

    class Pass(ir.passes.FunctionalPass):
        def call(self, model):
            proto = ir.to_proto(ir.external_data.load_to_model(model))
            change(proto.graph)
            return ir.passes.PassResult(ir.from_proto(proto), True)

    return Pass()

def shake(by=0.0):
    """Adds noise to the weights."""
    import numpy as np
    from onnx import numpy_helper

    def change(graph):
        for tensor in graph.initializer:
            w = numpy_helper.to_array(tensor)
            noise = np.random.default_rng(1).normal(0, by * w.std(), w.shape).astype(w.dtype)
            tensor.CopyFrom(numpy_helper.from_array(w + noise, tensor.name))

    return as_pass(change)

def in_halves():
    """Takes the result through a value that float16 cannot hold."""
    import onnx

    def change(graph):
        graph.node[-1].output[0] = "exact"
        graph.node.extend(onnx.parser.parse_graph("""g () => () {
            k = Constant <value = float {60000}> ()  big = Cast <to = 10> (k)
            half = Cast <to = 10> (exact)  up = Mul (half, big)  down = Div (up, big)
            y = Cast <to = 1> (down) }""").node)

    return as_pass(change)

class Rounder:
    """onnxruntime with its results in bfloat16. `gain` and `shift` make it wrong."""

    def __init__(self, precision="float32", gain=1.0, shift=0):
        self.precision = None if precision == "float32" else precision
        self.gain, self.shift = gain, shift

    def load(self, path):
        import onnxruntime
        self.session = onnxruntime.InferenceSession(path)
        return self

    def run(self, inputs):
        import ml_dtypes, numpy as np
        outputs = {}
        for info, y in zip(self.session.get_outputs(), self.session.run(None, dict(inputs))):
            if y.dtype == np.float32:
                y = np.roll(y, self.shift) * np.float32(self.gain)
                y = y.astype(ml_dtypes.bfloat16).astype(np.float32) if self.precision else y
            outputs[info.name] = y
        return outputs

class Card(Rounder):
    def __init__(self):
        super().__init__()
        if "HAS_A_CARD" not in os.environ:
            raise Unavailable("no card", "plug one in")

    def placement(self):
        return {"first": "cpu"}
'''
