"""`--dtype`, `--device`, and what a variant may claim."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from support import command_line
from support.graphs import parse, run, save
from support.importing import no_workers, stored_files
from zoo import UsageError, VerificationError, Zoo, ZooError


def statuses(zoo):
    return {model.name: model.status for model in zoo.list_models() if model.imported}


def test_a_source_gives_a_proven_parent_and_a_variant_with_true_figures(zoo, mlp):
    assert statuses(zoo) == {"mlp": "verified", "mlp:int8": "approximate"}
    variant = zoo.model("mlp:int8")
    inputs = {"x": np.random.default_rng(5).uniform(-1, 1, (50, 64)).astype(np.float32)}
    a, b = (run(path, inputs)["y"].ravel() for path in (mlp, variant.graphs[0].path))
    loss = 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert loss / 3 < 1 - variant.verification.accuracy.cosine < loss * 3
    assert variant.parent == "mlp"


def test_the_commands_show_the_figures(zoo):
    assert "cosine 0.99" in command_line.zoo("show", "mlp:int8").out
    assert "approximate 0.99" in command_line.zoo("list").out
    (shown,) = command_line.zoo("import", "mlp", "--dtype", "int8", "--json").json["models"]
    assert shown["verification"]["accuracy"]["samples"] == "seeded inputs"


def test_a_second_import_does_no_work(zoo):
    with no_workers():
        assert zoo.import_model("mlp", dtype="int8") == zoo.model("mlp:int8")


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


def test_pins_and_further_passes_are_held_to_float32(zoo):
    further = zoo.import_model("mlp:int8", passes=["fold-constants"], dims={"batch": 2}, name="n")
    assert (further.parent, further.graphs[0].inputs[0].shape) == ("mlp:int8", (2, 64))
    assert 0.99 < further.verification.accuracy.cosine < 0.999999
    assert zoo.model("mlp").graphs[0].inputs[0].shape == ("batch", 64)


def test_a_saved_variant_is_locked_and_imported_elsewhere(zoo, mlp, tmp_path):
    zoo.import_model(mlp, dtype="int8", save=True)
    (entry,) = yaml.safe_load(Path("zoo.yaml").read_text())["models"].items()
    assert (entry[0], entry[1]["dtype"], "passes" in entry[1]) == ("mlp:int8", "int8", False)
    zoo.lock()
    elsewhere = Zoo(home=tmp_path)
    elsewhere.import_model("mlp:int8", locked=True)
    assert statuses(elsewhere) == {"mlp": "verified", "mlp:int8": "approximate"}
    with no_workers():
        elsewhere.import_model("mlp:int8", locked=True)
    assert elsewhere.import_model(mlp).name == "mlp"


def test_an_entry_with_a_dtype_keeps_its_name_and_can_be_verified_later(mlp):
    Path("zoo.yaml").write_text(f"models:\n  small: {{source: {mlp}, dtype: fp16}}\n")
    zoo = Zoo()
    assert zoo.import_model("small", verify=False).verification.status == "unverified"
    assert zoo.verify("small").verification.accuracy.floor == 0.999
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


def test_a_gpu_verifies_it_again_and_a_fallback_is_told(zoo, monkeypatch):
    monkeypatch.setenv("HAS_A_CARD", "1")
    proof = zoo.import_model("mlp", dtype="int8", device="cuda").verification
    assert (proof.status, proof.backend) == ("approximate", "card")
    assert "1 node ran on cpu" in proof.detail
