"""The search for a fix, as `zoo coverage report` and `zoo export --for` show it."""

import shlex
import sys

import numpy as np
import onnx
import pytest

from support.command_line import install_plugin, zoo
from support.faulty_backends import install_faulty_backend
from support.graphs import parse, run, save
from zoo import Zoo, ZooError

FUSED = """g (float[N, 3, 4] x) => (float[N, 3, 4] y) <float[4] gamma = {1, 2, 3, 4}> {
    a = com.microsoft.FastGelu (x)
    b = com.microsoft.SkipLayerNormalization (a, x, gamma)
    y = Sin (b) }"""


@pytest.fixture(autouse=True)
def faulty(monkeypatch):
    install_faulty_backend(monkeypatch)


@pytest.fixture
def fused(tmp_path):
    return save(parse(FUSED, domains={"com.microsoft": 1}), tmp_path / "fused model.onnx")


def result_on(backend, model):
    (result,) = Zoo().coverage([model], backends=[backend]).models[0].results.values()
    return result


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def test_the_fix_is_a_command_that_works_as_it_is_printed(fused, tmp_path):
    result = result_on("faulty:abort=fused", fused)
    assert result.status == "crashed"
    program, *arguments = shlex.split(result.fix)
    assert program == "zoo"
    zoo(*arguments, cwd=tmp_path)
    exported = tmp_path / arguments[-1] / "model.onnx"
    assert {node.domain for node in onnx.load(exported).graph.node} == {""}
    x = {"x": np.random.default_rng(0).normal(size=(5, 3, 4)).astype(np.float32)}
    np.testing.assert_allclose(run(exported, x)["y"], run(fused, x)["y"], atol=1e-4)


def test_only_the_passes_that_are_needed_run(fused, tmp_path):
    model = Zoo().import_model(fused)
    result = Zoo().export(model, tmp_path / "out", backend="faulty:refuse=FastGelu")
    assert (result.passes, result.checked_by) == (("lower-gelu",), "faulty:refuse=FastGelu 1")
    assert "SkipLayerNormalization" in operators(tmp_path / "out/model.onnx")
    assert Zoo().export(model, tmp_path / "out", backend="faulty").passes == ()


def test_without_a_fix_it_names_what_is_in_the_way_and_writes_nothing(fused, tmp_path):
    backend = "faulty:refuse=FastGelu+Sin"
    result = result_on(backend, fused)
    assert result.fix is None
    assert result.detail.endswith("no installed pass replaces Sin")
    with pytest.raises(ZooError, match="replaces Sin"):
        Zoo().export(fused, tmp_path / "out", backend=backend)
    assert not (tmp_path / "out").exists()
    assert not list(tmp_path.glob(".zoo-*"))


def test_a_pass_that_removes_the_blocker_but_changes_the_numbers_is_no_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *sys.path])
    install_plugin(
        tmp_path / "site",
        "careless",
        """
        import onnx_ir as ir
        from zoo.plugin import PassSpec, hookimpl

        @hookimpl
        def zoo_register_passes():
            yield PassSpec(name="sin-as-tanh", target="careless:SinAsTanh", kind="lower")

        class SinAsTanh(ir.passes.InPlacePass):
            def call(self, model):
                sines = [node for node in model.graph if node.op_type == "Sin"]
                for node in sines:
                    node.op_type = "Tanh"
                return ir.passes.PassResult(model, bool(sines))
        """,
    )
    path = save(parse("g (float[4] x) => (float[4] y) { y = Sin (x) }"), tmp_path / "m.onnx")
    done = zoo("coverage", "report", path, "--backend=faulty:refuse=Sin", "--json")
    assert "trying sin-as-tanh" in done.err
    assert done.json["models"][0]["results"]["faulty:refuse=Sin"]["fix"] is None


def test_an_opset_that_is_too_new_comes_down(tmp_path):
    path = save(parse("g (float[4] x) => (float[4] y) { y = Sin (x) }", 22), tmp_path / "m.onnx")
    Zoo().export(path, tmp_path / "out", backend="faulty:newest=13")
    assert onnx.load(tmp_path / "out/model.onnx").opset_import[0].version == 13
    with pytest.raises(ZooError, match="cannot be made to run"):
        Zoo().export(path, tmp_path / "other", backend="faulty:newest=13", opset=17)


def test_sizes_are_pinned_where_only_that_helps(tmp_path):
    text = """g (float[N, 4] x) => (float[N, 4] y) {
        s = Shape (x)  ones = ConstantOfShape <value = float[1] {1}> (s)  y = Add (x, ones) }"""
    model = Zoo().import_model(save(parse(text), tmp_path / "m.onnx"))
    assert "--dim N=1" in result_on("faulty:refuse=ConstantOfShape", model).fix
    Zoo().export(model, tmp_path / "out", backend="faulty:refuse=ConstantOfShape", dims={"N": 6})
    assert operators(tmp_path / "out/model.onnx") <= {"Add", "Constant"}
    x = np.arange(24, dtype=np.float32).reshape(6, 4)
    np.testing.assert_equal(run(tmp_path / "out/model.onnx", {"x": x})["y"], x + 1)


def test_opset_converts_the_export(fused, tmp_path):
    zoo("export", fused, "--opset", "21", "-o", tmp_path / "out")
    opsets = {
        each.domain: each.version for each in onnx.load(tmp_path / "out/model.onnx").opset_import
    }
    assert opsets[""] == 21


def test_the_corpus_model_of_opset_1_gets_a_fix_or_the_reason_for_none(corpus):
    result = result_on("onnxruntime", corpus / "onnx/mnist_cntk_old/model.onnx")
    assert (result.status, result.fix) == ("unsupported", None)
    assert "no fix can be checked" in result.detail
