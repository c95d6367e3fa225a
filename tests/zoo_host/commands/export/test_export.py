"""`zoo export` to ONNX. Bare onnxruntime and transformers judge what it writes."""

import numpy as np
import onnx
import pytest

from support.command_line import zoo
from support.graphs import parse, run, save
from support.tokenizers import write_bert_tokenizer
from zoo import UsageError, Zoo, ZooError

GELU = "g (float[batch, 4] x) => (float[batch, 4] y) { y = Gelu (x) }"


@pytest.fixture
def gelu(tmp_path):
    return Zoo().import_model(save(parse(GELU, opset=21), tmp_path / "gelu.onnx"))


@pytest.fixture
def classifier(tmp_path):
    pytest.importorskip("torch")
    from support.checkpoints import save_checkpoint

    folder = tmp_path / "classifier"
    folder.mkdir()
    labels = {0: "dull", 1: "fine | <b>"}
    vocabulary = write_bert_tokenizer(folder)
    return save_checkpoint(
        folder, task="text-classification", vocab_size=vocabulary, id2label=labels
    )


def test_the_folder_works_without_zoo_and_imports_again_with_its_proof(classifier, tmp_path):
    import torch
    import transformers

    original = Zoo().import_model(classifier)
    out = tmp_path / "new" / "out"
    result = zoo("export", "classifier", "-o", out, "--json").json
    assert {"model.onnx", "io.npz", "labels.txt", "vocab.txt", "README.md"} <= set(result["files"])
    assert not list(out.glob("*.data"))
    inputs = transformers.AutoTokenizer.from_pretrained(out)("a fine day", return_tensors="pt")
    with torch.no_grad():
        model = transformers.AutoModelForSequenceClassification.from_pretrained(classifier)
        expected = model(**inputs).logits.numpy()
    got = run(out / "model.onnx", {name: value.numpy() for name, value in inputs.items()})
    np.testing.assert_allclose(got["logits"], expected, atol=1e-4)
    readme = (out / "README.md").read_text()
    assert "| Input 1 | `attention_mask` |" in readme
    assert "input_ids: [[" in readme
    assert "test data" in readme
    assert str(tmp_path) not in readme

    again = Zoo().import_model(out)
    assert (again.verification.status, again.verification.covers) == ("verified", "answers")
    assert again.verification.reference.startswith("the bundle io.npz and zoo.answers.json")
    assert (again.task, again.labels) == (original.task, ("dull", "fine | <b>"))


def test_a_new_opset_comes_down_to_17_at_the_lowest_ir_version(gelu, tmp_path):
    Zoo().export(gelu, tmp_path / "out")
    exported = onnx.load(tmp_path / "out/model.onnx")
    assert (exported.opset_import[0].version, exported.ir_version) == (17, 8)
    io = np.load(tmp_path / "out/io.npz")
    expected = run(parse(GELU, opset=21), {"x": io["x"]})["y"]
    np.testing.assert_allclose(run(exported, {"x": io["x"]})["y"], expected, atol=1e-6)
    np.testing.assert_allclose(io["y"], expected, atol=1e-6)


def test_dim_pins_a_size_that_no_stored_case_has(gelu, tmp_path):
    zoo("export", "gelu", "-o", tmp_path / "out", "--dim", "batch=5")
    dims = onnx.load(tmp_path / "out/model.onnx").graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [5, 4]
    assert np.load(tmp_path / "out/io.npz")["y"].shape == (5, 4)


def test_an_unknown_dimension_is_refused_and_nothing_is_written(gelu, tmp_path):
    with pytest.raises(UsageError, match="rows"):
        Zoo().export(gelu, tmp_path / "out", dims={"rows": 1})
    assert not (tmp_path / "out").exists()


def test_an_unverified_models_own_outputs_do_not_come_back_as_a_proof(classifier, tmp_path):
    model = Zoo().import_model(classifier, verify=False)
    assert Zoo().export(model, tmp_path / "out").reference is None
    assert "test data" not in (tmp_path / "out/README.md").read_text()
    assert Zoo().import_model(tmp_path / "out").verification.status == "unverified"


def test_it_replaces_an_earlier_export_but_not_the_users_files(gelu, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "README.md").write_text("mine")
    with pytest.raises(ZooError, match=r"already has README\.md"):
        Zoo().export(gelu, out)
    assert [path.name for path in out.iterdir()] == ["README.md"]
    (out / "README.md").rename(out / "notes.md")
    Zoo().export(gelu, out)
    Zoo().export(gelu, out, dims={"batch": 1})
    assert np.load(out / "io.npz")["x"].shape == (1, 4)
    assert (out / "notes.md").read_text() == "mine"


def test_an_output_that_is_no_tensor_goes_out_too(corpus, tmp_path):
    model = Zoo().import_model(corpus / "onnx/skl2onnx_lr_mnist")
    Zoo().export(model, tmp_path / "out")
    assert "bundle" in Zoo().import_model(tmp_path / "out").verification.reference


def test_an_encoder_and_its_decoder_import_again_each_with_its_proof(tmp_path):
    folder, x = tmp_path / "pair", np.float32([[1, -2]])
    folder.mkdir()
    for name, operator, y in (("encoder", "Neg", -x), ("decoder", "Abs", abs(x))):
        graph = parse(f"g (float[batch, 2] x) => (float[batch, 2] y) {{ y = {operator} (x) }}")
        save(graph, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.io.npz", x=x, y=y)
    Zoo().export(Zoo().import_model(folder), tmp_path / "out")
    again = Zoo().import_model(tmp_path / "out")
    assert [graph.name for graph in again.graphs] == ["encoder", "decoder"]
    assert again.verification.status == "verified"
    np.savez(folder / "decoder.io.npz", x=x, y=x)
    with pytest.raises(ZooError, match="differs from"):
        Zoo().import_model(folder, force=True)
