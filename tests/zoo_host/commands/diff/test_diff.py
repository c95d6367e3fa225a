"""`zoo diff`, on backends whose faults are planted."""

import math
import sys

import numpy as np
import onnx
import pytest

from support.command_line import install_plugin, zoo
from support.faulty_backends import install_faulty_backend
from support.graphs import parse, run, save
from zoo import Zoo, ZooError


@pytest.fixture(autouse=True)
def faulty(monkeypatch):
    install_faulty_backend(monkeypatch)


def chain(folder, length, step="LeakyRelu <alpha = 0.99>"):
    nodes = "\n".join(f"[n{i}] v{i + 1} = {step} (v{i})" for i in range(length))
    text = f"g (float[N, 8] v0) => (float[N, 8] v{length}) {{ {nodes} }}"
    return save(parse(text), folder / f"chain{length}.onnx")


def test_a_backend_that_matches_has_not_diverged(tmp_path):
    found = zoo("diff", chain(tmp_path, 5), "--backend", "faulty", "--json").json
    assert (found["diverged"], found["node"], found["runs"]) == (False, None, 1)


def test_it_shows_the_first_faulty_node_with_its_attributes_and_error(tmp_path):
    shown = zoo("diff", chain(tmp_path, 40), "--backend", "faulty:skew=n17+n30", expect=1).out
    assert "diverges at n17" in shown
    assert "alpha = 0.99" in shown
    assert "off by 0.0" in shown


@pytest.mark.parametrize(("fault", "status"), [("abort", "crashed"), ("refuse", "unsupported")])
def test_a_crash_or_refusal_is_traced_to_its_node(tmp_path, fault, status):
    found = Zoo().diff(chain(tmp_path, 12), backend=f"faulty:{fault}=n9")
    assert (found.diverged, found.status, found.node.name) == (True, status, "n9")


def test_small_errors_that_add_up_blame_no_node(tmp_path):
    found = Zoo().diff(chain(tmp_path, 100), backend="faulty:noise=0.00002")
    assert (found.status, found.diverged, found.node) == ("mismatch", True, None)
    assert "add up" in found.detail


@pytest.mark.parametrize(
    ("fault", "passes"), [("noise=0.000001", True), ("noise=0.00002", False), ("skew=n3", False)]
)
def test_coverage_verify_and_diff_agree(tmp_path, fault, passes):
    path, backend = chain(tmp_path, 40), f"faulty:{fault}"
    model = Zoo().import_model(path)
    assert (Zoo().verify(model, backend=backend).verification.status == "verified") == passes
    for subject in (model.name, str(path)):
        (row,) = Zoo().coverage([subject], backends=[backend]).models
        assert [result.status for result in row.results.values()] == [
            "ok" if passes else "mismatch"
        ]
        assert Zoo().diff(subject, backend=backend).diverged != passes


def test_the_user_s_data_shows_a_fault_that_stays_out_of_the_repro(tmp_path):
    text = """g (float[N, 2] x) => (float[N, 2] y) <float far = {1e6}, float zero = {0}> {
        past = Sub (x, far)  over = Max (past, zero)  [root] y = Sqrt (over) }"""
    path, repro = save(parse(text), tmp_path / "m.onnx"), tmp_path / "bug"
    np.savez(rows := tmp_path / "rows.npz", x=np.float32([[2e6, 3e6]]))
    assert not Zoo().diff(path, backend="faulty:skew=root").diverged
    flags = ("--backend=faulty:skew=root", "--data", rows, "--repro", repro)
    assert "diverges at root" in zoo("diff", path, *flags, expect=1).out
    assert not repro.exists()


def test_a_fault_behind_noise_that_has_added_up_is_still_found(tmp_path):
    found = Zoo().diff(chain(tmp_path, 100), backend="faulty:noise=0.00002,skew=n90")
    assert (found.diverged, found.node.name) == (True, "n90")


@pytest.mark.parametrize("length", [16, 512])
def test_the_runs_grow_with_the_logarithm_of_the_nodes(tmp_path, monkeypatch, length):
    monkeypatch.setenv("FAULTY_LOG", str(log := tmp_path / "loads"))
    found = Zoo().diff(chain(tmp_path, length, "Neg"), backend="faulty:skew=n11")
    assert found.node.name == "n11"
    assert len(log.read_text().split()) == found.runs <= math.log2(length) + 4


def test_the_repro_is_one_node_that_still_fails(tmp_path):
    text = """g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        a = Tanh (x)  b = MatMul (a, w)  y = Erf (b) }"""
    path, repro = save(parse(text), tmp_path / "m.onnx"), tmp_path / "bug"
    zoo("diff", path, "--backend", "faulty:skew=MatMul", "--repro", repro, expect=1)
    assert [node.op_type for node in onnx.load(repro / "model.onnx").graph.node] == ["MatMul"]
    io = np.load(repro / "io.npz")
    np.testing.assert_allclose(io["b"], io["a"] @ [[1, 2], [3, 4]], atol=1e-6)
    np.testing.assert_allclose(run(repro / "model.onnx", {"a": io["a"]})["b"], io["b"], atol=1e-6)
    assert Zoo().diff(repro / "model.onnx", backend="faulty:skew=MatMul").diverged


def test_the_node_inside_a_branch_is_named_and_not_the_if(tmp_path):
    text = """g (bool c, float[2] x) => (float[2] y) {
        y = If (c) <then_branch = t () => (float[2] a) { a = Tanh (x) },
                    else_branch = e () => (float[2] b) { b = Sin (x) }> }"""
    found = Zoo().diff(save(parse(text), tmp_path / "m.onnx"), backend="faulty:abort=Sin")
    assert found.node.op_type == "Sin"


def test_against_names_the_other_side(tmp_path):
    path, skewed = chain(tmp_path, 8), "faulty:skew=n3"
    assert Zoo().diff(path, backend="onnxruntime", against=skewed).node.name == "n3"
    assert not Zoo().diff(path, backend=f"{skewed},newest=30", against=skewed).diverged


def test_a_wrong_fusion_is_a_fault_though_each_node_is_right_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *sys.path])
    install_plugin(
        tmp_path / "site",
        "fusing_backend",
        """
        import onnx
        from faulty_backend import Faulty
        from zoo.plugin import BackendSpec, hookimpl

        @hookimpl
        def zoo_register_backends():
            yield BackendSpec(name="fusing", target="fusing_backend:Fusing")

        class Fusing:
            def __init__(self, noise=0.0):
                self.noise = noise

            def load(self, path):
                nodes = onnx.load(path).graph.node
                sines = {node.output[0] for node in nodes if node.op_type == "Sin"}
                fused = any(node.op_type == "Cos" and node.input[0] in sines for node in nodes)
                return Faulty(skew="Cos" * fused, noise=self.noise).load(path)
        """,
    )
    text = "g (float[4] x) => (float[4] y) { a = Neg (x) b = Sin (a) c = Cos (b) y = Tanh (c) }"
    path, repro = save(parse(text), tmp_path / "m.onnx"), tmp_path / "bug"
    found = zoo("diff", path, "--backend=fusing", "--repro", repro, "--json", expect=1).json
    assert found["node"]["op_type"] == "Cos"
    assert [node.op_type for node in onnx.load(repro / "model.onnx").graph.node] == ["Sin", "Cos"]

    noisy = " ".join(f"v{i + 1} = Identity (v{i})" for i in range(30))
    text = f"g (float[4] v0) => (float[4] y) {{ {noisy} b = Sin (v30) y = Cos (b) }}"
    found = Zoo().diff(save(parse(text), path), backend="fusing:noise=0.00002")
    assert (found.diverged, found.node.op_type) == (True, "Cos")


def test_a_node_that_needs_fixed_sizes_is_found_and_its_repro_fails(tmp_path):
    backend, repro = "faulty:static=n4", tmp_path / "bug"
    found = Zoo().diff(chain(tmp_path, 9), backend=backend, repro=repro)
    assert (found.status, found.node.name) == ("unsupported", "n4")
    assert Zoo().diff(repro / "model.onnx", backend=backend).diverged


def test_a_branch_that_is_not_taken_explains_no_wrong_number(tmp_path):
    text = """g (float[2] x) => (float[2] y) <bool c = {0}> {
        y = If (c) <then_branch = t () => (float[2] a) { a = Tanh (x) },
                    else_branch = e () => (float[2] b) { b = Sin (x) }> }"""
    found = Zoo().diff(save(parse(text), tmp_path / "m.onnx"), backend="faulty:skew=Tanh+Sin")
    assert found.node.op_type == "Sin"


def test_a_repro_never_replaces_an_export(tmp_path):
    Zoo().export(chain(tmp_path, 3), out := tmp_path / "out")
    before = (out / "model.onnx").read_bytes()
    with pytest.raises(ZooError, match="from no earlier repro"):
        Zoo().diff(out / "model.onnx", backend="faulty:skew=n1", repro=out)
    assert (out / "model.onnx").read_bytes() == before
