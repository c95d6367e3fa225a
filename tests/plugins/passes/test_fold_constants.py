import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.graphs import parse, run
from support.onnx_import import import_folder
from zoo_plugins.passes.fold_constants import FoldConstants
from zoo_plugins.passes.pin_dims import PinDims


def operators(model):
    return [node.op_type for node in model.graph if node.op_type != "Constant"]


@pytest.mark.parametrize("opset", [9, 13, 21])
def test_a_chain_of_shapes_becomes_a_constant(opset):
    text = """g (float[2, 3] x) => (float[2, 3] y, int64[2] s) {
        s = Shape (x)
        ones = ConstantOfShape <value = float[1] {1}> (s)
        twos = Add (ones, ones)
        y = Mul (x, twos) }"""
    model = FoldConstants()(ir.from_proto(parse(text, opset))).model
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    assert operators(model) == ["Mul"]
    assert run(model, {"x": np.ones((2, 3), np.float32)})["y"].tolist() == [[2] * 3] * 2


def test_weights_are_not_read():
    model = ir.from_proto(
        parse("""g (float[1, 999] x) => (float[1, 999] y) <float[1] w = {0}> {
            t = Transpose (w)
            y = MatMul (x, t) }""")
    )
    weight = model.graph.initializers["w"]
    weight.shape = ir.Shape([999, 999])
    weight.const_value = ir.LazyTensor(lambda: pytest.fail("read"), weight.dtype, weight.shape)
    assert not FoldConstants()(model).modified


def test_an_old_softmax_keeps_its_meaning():
    text = """g (float[1] x) => (float[1, 2, 2] y) <float[1, 2, 2] c = {0, 0, 0, 0}> {
        s = Softmax (c)
        y = Mul (x, s) }"""
    model = FoldConstants()(ir.from_proto(parse(text, 11))).model
    assert run(model, {"x": np.ones(1, np.float32)})["y"].ravel().tolist() == [0.25] * 4


def test_a_pinned_transformer_loses_its_shape_arithmetic(corpus):
    imported = import_folder(corpus / "onnx/flaubert_fused")
    inputs, model = imported.draw_inputs(3), imported.graph.model
    expected = run(model, inputs)
    FoldConstants()(PinDims(batch=3, sequence=3)(model))
    assert not {"Shape", "ConstantOfShape", "Concat"} & set(operators(model))
    np.testing.assert_allclose(run(model, inputs)["logits"], expected["logits"], atol=1e-5)
