import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.graphs import parse, run, save
from support.onnx_import import import_folder, repair

RELU = "g (float[2] x) => (float[2] y) { y = Relu (x) }"
X = {"x": np.array([-1, 2], np.float32)}


def repaired(proto):
    """The names of the repairs, and a result that ONNX's checker takes and that needs no more."""
    model = ir.from_proto(proto)
    names = repair(model)
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    assert repair(model) == []
    return names, ir.to_proto(model)


def test_a_clean_graph_needs_none():
    assert repaired(parse(RELU))[0] == []


@pytest.mark.parametrize(
    ("imported", "node"), [("ai.onnx", "ai.onnx"), ("ai.onnx", ""), ("", "ai.onnx")]
)
def test_the_other_spelling_is_recorded_wherever_it_stands(tmp_path, imported, node):
    model = parse(RELU)
    model.opset_import[0].domain, model.graph.node[0].domain = imported, node
    save(model, tmp_path / "model.onnx")
    result = import_folder(tmp_path)
    assert result.repairs == ["default-domain"]
    assert b"ai.onnx" not in result.store(tmp_path / "store").read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] y) { y = Neg (h) h = Relu (x) }",
        """g (float[2] x) => (float[2] y) <bool c = {1}> {
            y = If (c) <then_branch = t () => (float[2] a) { a = Neg (h) h = Relu (x) },
                        else_branch = e () => (float[2] b) { b = Abs (x) }> }""",
        """g (float[2] x) => (float[2] y) <bool c = {1}> {
            y = If (c) <then_branch = t () => (float[2] a) { a = Neg (h) },
                        else_branch = e () => (float[2] b) { b = Abs (x) }>
            h = Relu (x) }""",
        """g (float[2] x) => (float[2] y) { y = local.f (x) }
           <domain: "local", opset_import: ["": 17]> f (p) => (q) { q = Neg (h) h = Relu (p) }""",
    ],
)
def test_nodes_are_sorted_at_every_depth(text):
    names, model = repaired(parse(text, domains={"local": 1}))
    assert names == ["sort-nodes"]
    assert run(model, X)["y"].tolist() == [0, -2]


def test_nodes_that_share_a_name_are_told_apart():
    model = parse(
        "g (float[2] x) => (float[2] y) { [n] a = Relu (x) [n] b = Neg (a) [n_2] y = Neg (b) }"
    )
    names, model = repaired(model)
    assert names == ["node-names"]
    assert run(model, X)["y"].tolist() == [0, 2]


@pytest.mark.parametrize(("declared", "expected"), [(3, 4), (8, 8)])
def test_weights_leave_the_inputs(declared, expected):
    text = "g (float[2] w = {1, 2}, float[2] x) => (float[2] y) { y = Add (x, w) }"
    names, model = repaired(parse(text, 8, ir_version=declared))
    assert names == ["initializer-inputs"]
    assert ([value.name for value in model.graph.input], model.ir_version) == (["x"], expected)
    assert run(model, X)["y"].tolist() == [0, 4]


@pytest.mark.parametrize(
    ("element", "opset", "declared", "expected"),
    [
        ("float", 17, 99, 8),
        ("float", 13, 14, 7),
        ("float", 13, 10, 10),
        ("float", 23, 14, 11),
        ("float", 23, 11, 11),
        ("int4", 13, 14, 10),
    ],
)
def test_only_a_needlessly_new_ir_version_is_lowered(element, opset, declared, expected):
    text = f"g (float[2] x, {element}[2] spare) => (float[2] y) {{ y = Relu (x) }}"
    names, model = repaired(parse(text, opset, ir_version=declared))
    assert model.ir_version == expected
    assert names == (["ir-version"] if declared != expected else [])
