"""References and files that arrive after a model was first stored, or that are no good."""

import ml_dtypes
import numpy as np
import pytest

from support.graphs import parse, save
from zoo import Zoo, ZooError

X = np.linspace(-1, 1, 4, dtype=np.float32)


@pytest.fixture
def model(tmp_path):
    return save(parse("g (float[4] x) => (float[4] y) { y = Tanh (x) }"), tmp_path / "m/model.onnx")


@pytest.fixture
def wrong_bundle(tmp_path):
    np.savez(path := tmp_path / "wrong.npz", x=X, y=np.sin(X))
    return path


def test_an_earlier_proof_does_not_cover_a_bundle_that_was_skipped(model, wrong_bundle):
    Zoo().import_model(model)
    other = Zoo().import_model(model, name="other", bundle=wrong_bundle, verify=False)
    assert other.verification.status == "unverified"
    assert Zoo().verify("other").verification.status == "failed"


def test_verify_uses_a_bundle_that_the_entry_has_gained(model, wrong_bundle, tmp_path):
    (manifest := tmp_path / "zoo.yaml").write_text("models:\n  m:\n    source: ./m\n")
    assert Zoo(manifest=manifest).import_model("m").verification.status == "verified"
    manifest.write_text(manifest.read_text() + "    bundle: wrong.npz\n")
    assert Zoo(manifest=manifest).verify("m").verification.status == "failed"


def test_a_truncated_tokenizer_stops_the_import(model):
    model.with_name("tokenizer.json").write_text('{"version": "1.0", "added_tok')
    with pytest.raises(ZooError, match=r"tokenizer\.json is cut short"):
        Zoo().import_model(model)
    assert not any(row.imported for row in Zoo().list_models())


def test_a_misspelt_task_is_refused_and_another_of_the_hubs_is_not(model):
    with pytest.raises(ZooError, match="fil-mask") as refusal:
        Zoo().import_model(model, task="fil-mask")
    assert refusal.value.hint == "did you mean fill-mask?"
    assert Zoo().import_model(model, task="image-classification").task == "image-classification"


def test_an_export_with_a_bfloat16_output_imports_again(tmp_path):
    graph = parse("g (float[4] x) => (bfloat16[4] y) { y = Cast <to = 16> (x) }")
    Zoo().export(Zoo().import_model(save(graph, tmp_path / "narrow.onnx")), tmp_path / "out")
    io = np.load(tmp_path / "out/io.npz")
    np.testing.assert_equal(io["y"], io["x"].astype(ml_dtypes.bfloat16).astype(np.float32))
    assert "bundle" in Zoo().import_model(tmp_path / "out").verification.reference
