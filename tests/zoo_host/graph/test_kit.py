"""`zoo.graph`, as a plugin's author uses it."""

import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest

from zoo import graph
from zoo._graph.builder import parse_model
from zoo._graph.shapes import has_contradiction
from zoo.plugin import load_graph

FLOAT = ir.DataType.FLOAT


def run(model, **inputs):
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString()).run(None, inputs)


def loaded(text):
    return load_graph(parse_model(text, 17))


def test_a_builder_writes_other_domains_and_several_outputs():
    op, x = graph.Builder(), ir.val("x", FLOAT, [2])
    low, high = op.node("Split", x, outputs=2, axis=None)
    (y,) = op.node("ai.onnx.ml.Scaler", op.Sub(high, low), offset=[1.0], scale=[10.0])
    model = graph.build_model(op.nodes, [x], [y], opsets={"": 17, "ai.onnx.ml": 3})
    np.testing.assert_equal(run(model, x=np.float32([2, 7])), [[40]])


def test_an_isolated_node_runs_alone_and_leaves_its_graph_as_it_was():
    model = loaded("""g (float[3] a, float b) => (float[3] y) {
        r = Relu (a)  y = Clip (r, , b) }""")
    before = ir.to_proto(model)
    highest = ir.Value(name="highest", const_value=ir.tensor(np.array(1, np.float32)))
    alone = graph.isolate(model.graph[1], [ir.val("x", FLOAT, [3]), None, highest], ["out"], 17)
    np.testing.assert_equal(run(alone, x=np.float32([-5, 0.5, 5])), [[-5, 0.5, 1]])
    assert ir.to_proto(model) == before


def test_one_node_is_inferred_from_its_inputs_or_from_what_is_given():
    model = loaded("g (float[2, 6] x) => (y) <int64[2] s = {3, -1}> { y = Reshape (x, s) }")
    (node,) = model.graph
    assert graph.infer_node(node, 17) == [ir.TypeAndShape(ir.TensorType(FLOAT), ir.Shape([3, 4]))]
    given = [ir.TypeAndShape(ir.TensorType(FLOAT), ir.Shape([9])), node.inputs[1]]
    assert graph.infer_node(node, 17, given)[0].shape == [3, 3]
    assert node.outputs[0].shape is None


@pytest.mark.parametrize(("size", "fits"), [(3, True), (4, False)])
def test_shapes_that_do_not_fit_are_told(size, fits):
    model = loaded(f"g (float[3] a, float[{size}] b) => (y) {{ y = Add (a, b) }}")
    assert has_contradiction(model) != fits
    if not fits:
        with pytest.raises(onnx.shape_inference.InferenceError):
            graph.infer_node(model.graph[0], 17)


def test_inference_invents_no_names():
    model = loaded("g (float[n, 3] x) => (y, z) { y = NonZero (x)  z = Relu (x) }")
    graph.infer_shapes(model)
    assert [len(value.shape) for value in model.graph.outputs] == [2, 2]
    assert graph.dimension_names(*graph.shaped_values(model)) == {"n"}


def test_a_plugins_module_does_not_wait_for_the_kit():
    code = "import sys, zoo.plugin; print(*{'numpy', 'onnx', 'onnx_ir'} & sys.modules.keys())"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
