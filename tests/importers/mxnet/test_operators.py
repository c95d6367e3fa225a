"""Every operator against what MXNet 1.9.1 computed. make_answers.py has the cases."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.graphs import run
from support.mxnet_files import ANSWERS, convert
from zoo.plugin import TensorInfo, ZooError
from zoo_importers.mxnet.operators import OPERATORS

CASES = {
    key.removesuffix("/about"): json.loads(about.tobytes())
    for key, about in ANSWERS.items()
    if key.endswith("/about")
}
NEED_FIXED_SIZES = ("TO_A_TARGET", "squeeze(expand_dims(t, 1))", "gather_nd")


@pytest.mark.parametrize("sizes", ["fixed", "free"])
@pytest.mark.parametrize("number", CASES, ids=[about["case"] for about in CASES.values()])
def test_it_computes_what_mxnet_does(number, sizes, tmp_path):
    about = CASES[number]
    (tmp_path / "net-symbol.json").write_text(json.dumps(about["symbol"]))
    (tmp_path / "net-0000.params").write_bytes(ANSWERS[f"{number}/params"].tobytes())
    inputs = {name: ANSWERS[f"input/{name}"] for name in about["inputs"]}
    declared = [
        TensorInfo(name, "float32", value.shape if sizes == "fixed" else (None,) * value.ndim)
        for name, value in inputs.items()
    ]
    if sizes == "free" and any(part in about["case"] for part in NEED_FIXED_SIZES):
        with pytest.raises(ZooError, match="fixed"):
            convert(tmp_path, inputs=declared)
        return
    model = convert(tmp_path, inputs=declared).graphs["model"].model
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    outputs = run(model, inputs)
    assert list(outputs) == about["outputs"]
    for value in model.graph.outputs:
        expected = ANSWERS[f"{number}/{value.name}"]
        np.testing.assert_allclose(outputs[value.name], expected, 1e-4, 1e-5, strict=True)
        stated = zip(value.shape, expected.shape, strict=True)
        assert all(own == size for own, size in stated if isinstance(own, int))


def test_every_operator_has_a_case():
    used = {node["op"] for about in CASES.values() for node in about["symbol"]["nodes"]}
    tested = {OPERATORS[name].convert for name in used - {"null"}}
    assert [name for name, each in OPERATORS.items() if each.convert not in tested] == []
