"""The user's data and the task's samples come before made-up inputs."""

from pathlib import Path

import numpy as np
import pytest

from support.faulty_backends import install_faulty_backend
from support.graphs import parse, save
from support.tokenizers import write_bert_tokenizer
from zoo import Zoo, ZooError
from zoo._store.cases import read_index
from zoo._store.store import Store, default_home
from zoo._verify.case_files import case_inputs

# Only a value that nobody would make up reaches the Sin.
RARE = """g (float[n, 2] x) => (float[n, 2] y) <float a = {4321}, float one = {1}> {
    far = Sub (x, a)  square = Mul (far, far)  left = Sub (one, square)  near = Relu (left)
    y = Sin (near) }"""
SECRET = np.array([[4321.25, 4320.5]], np.float32)
LOOKUP = """g (int64[n] x) => (float[n] y) <float[3] table = {5, 6, 7}> { y = Gather (table, x) }"""
TWO_OUTPUTS = "g (float[n, 4] x) => (float[n, 4] a, float[n, 4] b) { a = Relu (x)  b = Tanh (x) }"


@pytest.fixture(autouse=True)
def faulty(monkeypatch):
    install_faulty_backend(monkeypatch)


def written(tmp_path, text, **arrays):
    np.savez(tmp_path / "rows.npz", **arrays)
    return save(parse(text), tmp_path / "m.onnx"), tmp_path / "rows.npz"


def stored_inputs(name, source):
    folder = Path(Store(default_home()).readable(name).cases)
    return [case_inputs(folder, c) for c in read_index(folder) if c.inputs_from == source]


def result_on(backend, model, **options):
    return Zoo().coverage([model], backends=[backend], **options).models[0].results[backend]


def test_a_fault_that_only_the_data_shows_is_found_and_the_data_is_not_quoted(tmp_path):
    path, rows = written(tmp_path, RARE, x=SECRET)
    assert result_on("faulty:skew=Sin", path).status == "ok"
    result = result_on("faulty:skew=Sin", path, data=rows)
    assert result.status == "mismatch"
    assert f"{np.sin(1 - 0.25**2):.3f}" not in result.detail
    assert result_on("faulty:skew=Sin", path).status == "ok"


def test_data_from_the_import_stays_with_the_model_and_out_of_its_export(tmp_path):
    path, rows = written(tmp_path, RARE, x=SECRET.astype(np.float64))
    Zoo().import_model(path, data=rows)
    assert result_on("faulty:skew=Sin", "m").status == "mismatch"
    Zoo().export("m", tmp_path / "public")
    assert np.load(tmp_path / "public/io.npz")["x"].max() < 1000
    Zoo().export("m", tmp_path / "private", include_data=True)
    np.testing.assert_array_equal(np.load(tmp_path / "private/io.npz")["x"], SECRET)


def test_an_export_is_refused_sizes_that_its_data_does_not_have(tmp_path):
    text = "g (float[n, width] x) => (float[n, width] y) { y = Tanh (x) }"
    path, rows = written(tmp_path, text, x=np.ones((5, 40), np.float32))
    with pytest.raises(ZooError, match="40"):
        Zoo().export(path, tmp_path / "out", dims={"width": 8}, data=rows)
    assert Zoo().export(path, tmp_path / "out", dims={"n": 1, "width": 40}, data=rows).checked_by


def test_a_bad_row_is_named_and_the_others_are_kept(tmp_path):
    path, rows = written(tmp_path, LOOKUP, x=np.array([0, 1, 99, 2, 1]))
    with pytest.warns(UserWarning, match=r"rows\.npz, row 3"):
        assert Zoo().import_model(path, data=rows).verification.status == "verified"
    kept = np.concatenate([inputs["x"] for inputs in stored_inputs("m", "data")])
    assert kept.tolist() == [0, 1, 2, 1]


def test_data_of_another_model_stops_the_import(tmp_path):
    path, rows = written(tmp_path, RARE, pixels=SECRET)
    with pytest.raises(ZooError, match="no input called pixels"):
        Zoo().import_model(path, data=rows)


def test_texts_go_through_the_tokenizer_and_samples_stand_in_for_them(tmp_path):
    transformers = pytest.importorskip("transformers")
    ids = "int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask"
    text = f"""g ({ids}) => (float[batch, sequence, 1] last_hidden_state) <int64[1] last = {{2}}> {{
        reals = Cast <to = 1> (input_ids)  last_hidden_state = Unsqueeze (reals, last) }}"""
    write_bert_tokenizer(folder := tmp_path / "source")
    save(parse(text), folder / "model.onnx")
    Zoo().import_model(folder, name="plain", task="feature-extraction")
    assert len(stored_inputs("plain", "samples")) >= 3
    texts = ["A first line.", "Ärger im Büro?"]
    Zoo().import_model(folder, name="mine", task="feature-extraction", data=texts)
    fed = [inputs["input_ids"][0].tolist() for inputs in stored_inputs("mine", "data")]
    assert fed == transformers.BertTokenizer.from_pretrained(folder)(texts)["input_ids"]


def test_a_row_fills_a_batch_that_is_pinned(tmp_path):
    path, rows = written(tmp_path, RARE, x=np.repeat(SECRET, 3, axis=0))
    assert Zoo().import_model(path, dims={"n": 2}, data=rows).verification.status == "verified"
    assert [inputs["x"].shape for inputs in stored_inputs("m", "data")] == [(2, 2)] * 3


def test_an_output_that_the_bundle_lacks_is_named_and_coverage_compares_it(tmp_path):
    x = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
    path, bundle = written(tmp_path, TWO_OUTPUTS, x=x, a=np.maximum(x, 0))
    verification = Zoo().import_model(path, bundle=bundle).verification
    assert (verification.status, verification.unchecked) == ("partial", ("b",))
    assert result_on("faulty:skew=Tanh", "m").status == "mismatch"
    assert result_on("faulty", "m").status == "ok"
    Zoo().export("m", tmp_path / "out")
    assert Zoo().import_model(tmp_path / "out").verification.unchecked == ("b",)
