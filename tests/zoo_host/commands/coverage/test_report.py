"""`zoo coverage report` as a whole: its subjects, its cache, its promises and its exit code."""

import numpy as np
import pytest

from support.command_line import zoo
from support.graphs import parse, save
from zoo import Zoo

TANH = "g (float[N, 4] x) => (float[N, 4] y) { y = Tanh (x) }"
WATCHED = {
    *("SkipLayerNormalization", "EmbedLayerNormalization", "Attention", "FastGelu", "BiasGelu"),
    *("LayerNormalization", "Gelu", "NonZero", "OneHot", "ConstantOfShape", "Einsum", "If", "Loop"),
}


@pytest.fixture
def tanh(tmp_path):
    return save(parse(TANH), tmp_path / "tanh.onnx")


def test_with_nothing_imported_the_watch_list_is_really_run():
    backends = ["onnxruntime", "reference", "faulty:refuse=Einsum,skew=BiasGelu"]
    report = zoo("coverage", "report", "--json", *(f"--backend={b}" for b in backends)).json
    assert (report["format"], report["models"]) == (1, [])
    assert {op["op_type"] for op in report["operators"]} == WATCHED
    faults = {
        (id, op["op_type"]): result["status"]
        for op in report["operators"]
        for id, result in op["results"].items()
        if result["status"] != "ok"
    }
    assert faults == {(backends[2], "Einsum"): "unsupported", (backends[2], "BiasGelu"): "mismatch"}


def test_the_table_has_every_imported_model_and_fits_80_columns(tanh):
    Zoo().import_model(tanh, name="a model with a name that goes on" + " and on" * 10)
    Zoo().import_model(tanh, name="short")
    table = zoo("coverage", "report", "--backend=onnxruntime", "--backend=faulty:skew=Tanh").out
    assert max(map(len, table.splitlines())) <= 80
    assert ["short", "ok", "mismatch"] in [line.split() for line in table.splitlines()]
    assert "Tanh (opset 17; float32), 1 node: mismatch" in table


def test_a_file_is_compared_with_the_bundle_beside_it(tanh):
    x = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
    np.savez(tanh.with_name("io.npz"), x=x, y=np.sin(x))
    (model,) = Zoo().coverage([tanh], backends=["onnxruntime"]).models
    assert (model.reference, model.results["onnxruntime"].status) == (
        "the bundle io.npz",
        "mismatch",
    )
    assert Zoo().list_models() == [row for row in Zoo().list_models() if not row.imported]


def test_a_file_is_judged_as_it_is_and_not_as_an_import_would_mend_it(tmp_path):
    path = save(parse(TANH, ir_version=99), tmp_path / "new.onnx")
    (model,) = Zoo().coverage([path], backends=["onnxruntime"]).models
    assert model.results["onnxruntime"].status == "unsupported"
    assert "ir-version" in model.results["onnxruntime"].detail


def test_results_are_cached_until_the_backend_changes(tanh, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTY_LOG", str(log := tmp_path / "loads"))
    model = Zoo().import_model(tanh)
    first = Zoo().coverage([model], backends=["faulty"])
    log.unlink()
    assert Zoo().coverage([model], backends=["faulty"]) == first
    assert log.read_text() == "1\n"  # Only the graph that shows that it starts, and its version.
    monkeypatch.setenv("FAULTY_VERSION", "2")
    monkeypatch.setenv("FAULTY_FAULT", "skew=Tanh")
    upgraded = Zoo().coverage([model], backends=["faulty"])
    assert [r.models[0].results["faulty"].status for r in (first, upgraded)] == ["ok", "mismatch"]


def test_a_backend_that_cannot_run_one_node_is_unavailable(tanh):
    report = Zoo().coverage([tanh], backends=["faulty:abort=Relu"])
    assert not report.backends[0].available
    assert {result.status for result in report.models[0].results.values()} == {"unavailable"}


def test_an_entrys_backends_are_enforced(tanh, tmp_path):
    manifest = tmp_path / "zoo.yaml"
    manifest.write_text("models:\n  m:\n    source: tanh.onnx\n    backends: [faulty]\n")
    command = ("coverage", "report", "--backend", "faulty")
    assert "not imported" in zoo(*command, cwd=tmp_path, expect=1).err
    Zoo(manifest=manifest).import_model("m")
    zoo(*command, cwd=tmp_path)
    broken = {"FAULTY_VERSION": "2", "FAULTY_FAULT": "refuse=Tanh"}
    assert "m to be ok on faulty" in zoo(*command, cwd=tmp_path, env=broken, expect=1).err


def test_the_corpus_runs_but_for_opset_1_and_the_report_says_why(corpus):
    files = sorted(corpus.glob("onnx/*/model.onnx"))
    report = Zoo().coverage(files, backends=["onnxruntime"])
    results = {
        path.parent.name: model.results["onnxruntime"]
        for path, model in zip(files, report.models, strict=True)
    }
    old = results.pop("mnist_cntk_old")
    assert {result.status for result in results.values()} == {"ok"}
    assert old.status == "unsupported"
    assert "opset 1" in old.detail
