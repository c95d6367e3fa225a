"""Verifying, covering, diffing and exporting what is approximate."""

import numpy as np

from support.graphs import parse, run, save
from zoo import Zoo


def test_a_variant_outlives_its_parent_and_a_wrong_runtime_fails_it(zoo):
    zoo.remove("mlp")
    assert zoo.verify("mlp:int8", backend="reference").verification.status == "approximate"
    # The floor alone would let this through.
    proof = zoo.verify("mlp:int8", backend="rounder:gain=1.08").verification
    assert (proof.status, proof.accuracy.cosine > 0.99) == ("failed", True)


def test_a_backend_that_rounds_is_approximate_and_the_store_keeps_its_proof(zoo, rows):
    proof = zoo.verify("mlp", backend="rounder:precision=bfloat16", data=rows).verification
    assert (proof.status, proof.accuracy.floor) == ("approximate", 0.995)
    # Eight bits of mantissa leave a relative error near 2 ** -9.
    assert 1e-7 < 1 - proof.accuracy.cosine < 1e-5
    assert zoo.model("mlp").verification.status == "verified"
    wrong = zoo.verify("mlp", backend="rounder:precision=bfloat16,shift=1")
    assert wrong.verification.status == "failed"


def test_coverage_judges_by_the_precision(zoo):
    backends = ["reference", "rounder:precision=bfloat16"]
    for model in zoo.coverage(["mlp", "mlp:int8"], backends=backends).models:
        assert [result.status for result in model.results.values()] == ["ok", "ok"]


def test_a_variant_that_nothing_real_has_measured_is_unknown(mlp, rows):
    zoo = Zoo()
    name = zoo.import_model(mlp, dtype="float16").name
    for data, status in ((None, "unknown"), (rows, "ok")):
        (model,) = zoo.coverage([name], backends=["onnxruntime"], data=data).models
        assert model.results["onnxruntime"].status == status


def test_a_diff_of_the_evaluator_names_the_runtime_that_it_used(zoo, mlp, tmp_path):
    name = zoo.import_model(mlp, name="blind", dtype="float16").name
    np.savez(data := tmp_path / "large.npz", x=np.full((1, 64), 4e5, np.float32))
    diff = zoo.diff(name, backend="reference", data=data)
    assert (diff.diverged, diff.against) == (True, "onnxruntime")


def test_a_diff_finds_nothing_between_correct_runtimes(zoo):
    assert not zoo.diff("mlp:int8", backend="onnxruntime", against="reference").diverged


def test_an_export_holds_its_own_outputs_and_comes_back_approximate(zoo, tmp_path):
    zoo.export("mlp:int8", folder := tmp_path / "out")
    io = np.load(folder / "io.npz")
    np.testing.assert_allclose(run(folder / "model.onnx", {"x": io["x"]})["y"], io["y"], atol=1e-4)
    proof = zoo.import_model(folder).verification
    assert (proof.status, proof.accuracy) == (
        "approximate",
        zoo.model("mlp:int8").verification.accuracy,
    )


def test_arrays_that_are_no_rows_are_compared_as_one_call(tmp_path):
    graph = "g (float[n, 4] x, float[2, n, 4] state) => (float[2, n, 4] y) { y = Add (x, state) }"
    zoo = Zoo()
    zoo.import_model(save(parse(graph), tmp_path / "sum.onnx"), verify=False)
    zoo.import_model(save(parse(graph.replace("Add", "Sub")), tmp_path / "less.onnx"), verify=False)
    x, state = np.ones((3, 4), np.float32), np.full((2, 3, 4), 2, np.float32)
    np.savez(tmp_path / "call.npz", x=x, state=state)
    result = zoo.compare("sum", "less", data=tmp_path / "call.npz")
    assert (result.agreement, result.measures) == (0, {"cosine": -1})


def test_rows_fill_a_batch_of_a_fixed_size(zoo, rows):
    fixed = zoo.import_model("mlp", dims={"batch": 3}, name="three")
    result = zoo.compare("mlp", fixed, data=rows)
    assert (result.items, result.agreement) == (50, 1)


def test_a_constant_is_no_price_however_good_its_cosine(tmp_path):
    zoo = Zoo()
    for name, slope in (("price", 9000), ("near", 9100), ("flat", 0)):
        graph = f"""g (float[n, 1] x) => (float[n, 1] y) <float a = {{{slope}}}, float b = {{3e5}}>
            {{ ax = Mul (a, x)  y = Add (ax, b) }}"""
        zoo.import_model(save(parse(graph), tmp_path / f"{name}.onnx"), verify=False)
    np.savez(data := tmp_path / "x.npz", x=np.linspace(-1, 1, 20)[:, None])
    near, flat = (zoo.compare("price", other, data=data, floor=0.999) for other in ("near", "flat"))
    assert near.flaw is None and flat.measures["cosine"] > 0.999
    assert "100% of how it varies" in flat.flaw


def test_every_command_fails_a_backend_whose_rounding_changes_the_class(tmp_path):
    graph = "g (float[n, 2] x) => (float[n, 2] y) { y = Softmax (x) }"
    zoo, backend = Zoo(), "rounder:precision=bfloat16"
    zoo.import_model(save(parse(graph), tmp_path / "m.onnx"))
    # bfloat16 makes a tie of each row past those that become cases, and the first class wins it.
    rows = np.array([[0, 1]] * 200 + [[0, 1e-3]] * 200, np.float32)
    for x, is_wrong in ((rows[:200], False), (rows, True)):
        np.savez(data := tmp_path / "x.npz", x=x)
        proof = zoo.verify("m", backend=backend, data=data).verification
        (result,) = zoo.coverage(["m"], backends=[backend], data=data).models[0].results.values()
        diff = zoo.diff("m", backend=backend, data=data)
        verdicts = [proof.status == "failed", result.status == "mismatch", diff.diverged]
        assert verdicts == [is_wrong] * 3


def test_the_made_up_inputs_of_an_export_earn_a_variant_no_figure(zoo, rows, tmp_path):
    zoo.export("mlp", tmp_path / "made-up")
    zoo.export("mlp", tmp_path / "real", data=rows, include_data=True)
    for name, status in (("made-up", "unverified"), ("real", "approximate")):
        variant = zoo.import_model(tmp_path / name, dtype="float16")
        assert variant.verification.status == status
        assert zoo.model(name).verification.status == "verified"


def test_rows_prove_a_pinned_batch_and_measure_its_variant(mlp, rows):
    variant = Zoo().import_model(mlp, dims={"batch": 2}, dtype="int8", data=rows)
    assert (variant.verification.status, variant.verification.accuracy.items) == ("approximate", 50)
