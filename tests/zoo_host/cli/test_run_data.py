import json

import numpy as np
import pytest

from support.acme import install_acme, save_difference
from support.checkpoints import seeded_model
from support.command_line import zoo
from support.tokenizers import write_bert_tokenizer
from zoo import UsageError, Zoo, ZooError

TEXTS = ["the cat sat on a mat", "hello", "my dog runs in the city of paris", "a good day"] * 2


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Has a store with a sentence model, and the vectors that torch gives for `TEXTS`."""
    transformers = pytest.importorskip("transformers")
    place = tmp_path_factory.mktemp("data")
    (folder := place / "bert").mkdir()
    original = seeded_model("bert", "feature-extraction", vocab_size=write_bert_tokenizer(folder))
    original.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    states = (original(**tokenizer(text, return_tensors="pt"))[0] for text in TEXTS)
    np.save(place / "expected.npy", [each[0].mean(0).detach().numpy() for each in states])
    store = Zoo(home=place / "home")
    store.import_model(folder, task="sentence-similarity", verify=False)
    store.import_model(save_difference(place), verify=False)
    install_acme(place / "site")
    return place


@pytest.fixture
def expected(place, monkeypatch):
    monkeypatch.setenv("ZOO_HOME", str(place / "home"))
    return np.load(place / "expected.npy")


def test_each_line_gets_its_vector_and_a_bad_one_is_named(expected, tmp_path):
    (data := tmp_path / "a.txt").write_bytes(b"caf\xe9\n" + "\n".join(TEXTS).encode())
    done = zoo("run", "bert", "--data", data, "--batch-size", 4, expect=3)
    bad, *lines = map(json.loads, done.out.splitlines())
    assert bad["result"] is None
    assert bad["error"]["message"] in done.err
    assert "a.txt, line 1" in done.err
    np.testing.assert_allclose([line["result"] for line in lines], expected, atol=1e-4)

    done = zoo("run", "bert", "--data", data, "-o", tmp_path / "out.npy", "--json", expect=3)
    assert (done.json["items"], done.json["failed"], done.json["errors"][0]["item"]) == (9, 1, 0)
    rows = np.load(tmp_path / "out.npy")
    assert np.isnan(rows[0]).all()
    np.testing.assert_allclose(rows[1:], expected, atol=1e-4)


def test_the_output_replaces_neither_the_data_nor_a_strangers_file(expected, tmp_path):
    for name in ("a.jsonl", "mine.jsonl"):
        (tmp_path / name).write_text('"hello"\n')
    run = ("run", "bert", "--data", tmp_path / "a.jsonl", "-o")
    assert "is an input" in zoo(*run, tmp_path / "a.jsonl", "--force", expect=2).err
    assert "--force" in zoo(*run, tmp_path / "mine.jsonl", expect=3).err
    assert "OUT.jsonl" in zoo(*run, tmp_path / "out.csv", expect=2).err
    assert {path.read_text() for path in tmp_path.iterdir()} == {'"hello"\n'}


@pytest.mark.parametrize("isolated", [False, True])
def test_a_session_yields_the_same(expected, isolated):
    with Zoo().session("bert", isolated=isolated) as session:
        *vectors, bad = session.predict_many(iter([*TEXTS, 7]))
        assert list(session.predict_many([])) == []
        with pytest.raises(UsageError, match="no setting colour"):
            session.predict_many(TEXTS, colour="red")
    np.testing.assert_allclose(vectors, expected, atol=1e-4)
    assert isinstance(bad, ZooError)


def test_a_row_that_crashes_the_runtime_is_the_only_one_lost(
    expected, place, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(place / "site")
    a = np.array([[5, 5], [13, 13], [7, 7]], np.float32)
    np.savez(tmp_path / "rows.npz", a=a, b=np.ones_like(a))
    run = Zoo().run("difference", backend="acme:fault=segfault", data=tmp_path / "rows.npz")
    first, crashed, last = run.result
    assert (first["y"].tolist(), last["y"].tolist()) == ([[4, 4]], [[6, 6]])
    assert crashed.message.startswith("rows.npz, row 2: running difference")
