import onnx_ir as ir

from support.graphs import parse
from zoo_plugins.passes.precision.trial import made_up_inputs


def test_a_trial_takes_one_tile_since_dozens_would_fill_the_memory():
    proto = parse("g (float[1, batch, 3, 8, 8] tiles) => (float y) { y = Identity (tiles) }")
    assert made_up_inputs(ir.from_proto(proto).graph)["tiles"].shape == (1, 1, 3, 8, 8)
