"""`--dtype`, `--device`, and what a variant may claim."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from onnx import numpy_helper

from support import command_line
from support.graphs import parse, run, save
from support.importing import no_workers, stored_files
from zoo import DifferingItem, UsageError, VerificationError, Zoo, ZooError
from zoo._store.cases import read_index


def statuses(zoo):
    return {model.name: model.status for model in zoo.list_models() if model.imported}


def test_a_source_gives_a_proven_parent_and_a_variant_with_true_figures(zoo, mlp, rows):
    assert statuses(zoo) == {"mlp": "verified", "mlp:int8": "approximate"}
    variant = zoo.model("mlp:int8")
    a, b = (run(path, dict(np.load(rows)))["y"] for path in (mlp, variant.graphs[0].path))
    loss = 1 - np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)
    accuracy = variant.verification.accuracy
    assert 1 - accuracy.cosine == pytest.approx(loss, rel=0.02)
    assert (accuracy.items, accuracy.agreement) == (50, (a.argmax(1) == b.argmax(1)).mean())
    assert variant.parent == "mlp"


def test_the_commands_show_the_figures(zoo):
    shown = command_line.zoo("show", "mlp:int8").out
    assert "cosine 0.99" in shown and " of 50 (" in shown
    assert "approximate 0.99" in command_line.zoo("list").out
    (shown,) = command_line.zoo("import", "mlp", "--dtype", "int8", "--json").json["models"]
    assert shown["verification"]["accuracy"]["samples"] == "50 rows of your data"


def test_a_record_holds_nothing_of_the_users_data(zoo):
    worst = zoo.model("mlp:int8").verification.accuracy.worst
    assert worst and all(
        each == DifferingItem(item=each.item, distance=each.distance) for each in worst
    )


def test_without_real_inputs_it_is_unverified_until_it_gets_some(mlp, rows, tmp_path):
    zoo = Zoo()
    proof = zoo.import_model(mlp, dtype="int8").verification
    assert (proof.status, proof.accuracy.agreement, "--data" in proof.hint) == (
        "unverified",
        None,
        True,
    )
    assert "cosine" not in command_line.zoo("show", "mlp:int8").out
    assert zoo.verify("mlp:int8").verification.status == "unverified"
    zoo.export("mlp:int8", tmp_path / "out")
    assert zoo.import_model(tmp_path / "out").verification.status == "unverified"
    assert zoo.verify("mlp:int8", data=rows).verification.status == "approximate"


def test_rows_of_a_real_scale_show_what_made_up_ones_hide(tmp_path):
    """A scaler is folded into the first layer, so int8 rounds one feature's weights to zero."""
    random = np.random.default_rng(0)
    weights, x = (random.normal(size=s).astype(np.float32) for s in ((64, 64), (200, 64)))
    weights[0], x[:, 0] = weights[0] * 8e-5, x[:, 0] * 1e5
    model = parse("g (float[n, 64] x) => (float[n, 64] logits) { logits = MatMul (x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    np.savez(tmp_path / "rows.npz", x=x)
    with pytest.raises(VerificationError, match="on 200 rows of your data, below the floor"):
        Zoo().import_model(
            save(model, tmp_path / "m.onnx"), dtype="int8", data=tmp_path / "rows.npz"
        )


def test_one_real_row_that_overflows_fails(zoo, rows, tmp_path):
    x = np.load(rows)["x"]
    x[31] *= 3e5
    np.savez(tmp_path / "large.npz", x=x)
    with pytest.raises(VerificationError, match=r"NaN|infinite"):
        zoo.import_model("mlp", dtype="float16", data=tmp_path / "large.npz")


def test_data_that_does_not_fit_is_an_error(zoo):
    with pytest.raises(ZooError, match="item 1: mlp has no task"):
        zoo.import_model("mlp", dtype="int8", data=["Some words."])


def test_a_second_import_does_no_work(zoo, rows):
    with no_workers():
        assert zoo.import_model("mlp", dtype="int8") == zoo.model("mlp:int8")
        assert zoo.import_model("mlp", dtype="int8", data=rows) == zoo.model("mlp:int8")


def test_below_the_floor_nothing_is_stored_not_even_the_parent(mlp, own_store):
    with pytest.raises(VerificationError, match=r"below the floor of 0\.97") as failure:
        Zoo().import_model(mlp, passes=["shake:by=0.5"])
    assert "--pass shake:by=0" in failure.value.hint
    assert stored_files(own_store) == {}


def test_a_pass_is_held_to_the_floor_that_it_declares(zoo):
    with pytest.raises(VerificationError, match=r"below the floor of 0\.99999"):
        zoo.import_model("mlp", passes=["tremble:by=0.02"])
    with_int8 = zoo.import_model("mlp", passes=["tremble:by=0.02", "int8"], name="both")
    assert with_int8.verification.accuracy.floor == 0.97


def test_an_overflow_that_the_cpu_hides_fails(zoo):
    with pytest.raises(VerificationError, match="in true float16: y is infinite"):
        zoo.import_model("mlp", passes=["plain-fp16"])


def test_a_variant_never_replaces_its_parent(zoo, mlp):
    for reference in ("mlp", mlp):
        with pytest.raises(UsageError, match="cannot replace its parent"):
            zoo.import_model(reference, dtype="int8", name="mlp", force=True)


def test_pins_and_further_passes_are_held_to_float32(zoo, rows):
    further = zoo.import_model(
        "mlp:int8", passes=["fold-constants"], dims={"batch": 1}, name="n", data=rows
    )
    assert (further.parent, further.graphs[0].inputs[0].shape) == ("mlp:int8", (1, 64))
    assert further.verification.accuracy.items == 50
    assert 0.99 < further.verification.accuracy.cosine < 0.999999
    assert zoo.model("mlp").graphs[0].inputs[0].shape == ("batch", 64)


def test_a_saved_variant_is_locked_and_imported_elsewhere(zoo, mlp, rows, tmp_path):
    zoo.import_model(mlp, dtype="int8", save=True)
    (entry,) = yaml.safe_load(Path("zoo.yaml").read_text())["models"].items()
    assert (entry[0], entry[1]["dtype"], "passes" in entry[1]) == ("mlp:int8", "int8", False)
    zoo.lock()
    elsewhere = Zoo(home=tmp_path)
    elsewhere.import_model("mlp:int8", locked=True, data=rows)
    assert statuses(elsewhere) == {"mlp": "verified", "mlp:int8": "approximate"}
    with no_workers():
        elsewhere.import_model("mlp:int8", locked=True)
    assert elsewhere.import_model(mlp).name == "mlp"


def test_an_entry_with_a_dtype_keeps_its_name_and_can_be_verified_later(mlp, rows):
    Path("zoo.yaml").write_text(f"models:\n  small: {{source: {mlp}, dtype: fp16}}\n")
    zoo = Zoo()
    assert zoo.import_model("small", verify=False).verification.status == "unverified"
    assert zoo.verify("small", data=rows).verification.accuracy.floor == 0.999
    assert statuses(zoo) == {"small": "approximate", "small:float32": "verified"}


def test_being_near_an_unverified_parent_proves_nothing(tmp_path):
    # Only onnxruntime knows it in this domain.
    text = "g (float[n, 80] x) => (float[n, 80] y) { y = com.microsoft.Trilu (x) }"
    zoo = Zoo()
    source = save(parse(text, domains={"com.microsoft": 1}), tmp_path / "odd.onnx")
    proof = zoo.import_model(source, passes=["shake"]).verification
    assert statuses(zoo) == {"odd": "unverified", "odd:shake": "unverified"}
    assert proof.accuracy.cosine == pytest.approx(1)
    assert zoo.verify("odd:shake").verification.status == "unverified"


def test_without_a_gpu_nothing_is_done(mlp, own_store):
    with pytest.raises(ZooError, match=r"no cuda device.*card: no card") as refusal:
        Zoo().import_model(mlp, dtype="float16", device="cuda")
    assert "plug one in" in refusal.value.hint
    assert stored_files(own_store) == {}


def test_a_gpu_verifies_it_again_and_a_fallback_is_told(zoo, rows, monkeypatch):
    monkeypatch.setenv("HAS_A_CARD", "1")
    proof = zoo.import_model("mlp", dtype="int8", device="cuda", data=rows).verification
    assert (proof.status, proof.backend) == ("approximate", "card")
    assert "1 node ran on cpu" in proof.detail


def test_a_variants_data_leaves_a_proven_parent_as_it_is(tmp_path, mlp, rows):
    zoo = Zoo(home=tmp_path / "home")
    parent = zoo.import_model(mlp)
    variant = zoo.import_model(mlp, dtype="int8", data=rows)
    assert (variant.parent, variant.verification.status) == (parent.name, "approximate")
    proofs = [read_index(path.parent) for path in (tmp_path / "home").rglob("cases.json")]
    exact = {case.inputs_from for cases in proofs for case in cases if case.origin != "parent"}
    assert exact == {"made-up"}
