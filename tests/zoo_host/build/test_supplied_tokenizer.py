"""`--tokenizer`."""

import json
import re
from pathlib import Path

import pytest
import yaml

from support.importing import serving, write_scaling
from support.tokenizers import write_bert_tokenizer, write_json, write_roberta_tokenizer
from zoo import Zoo, ZooError
from zoo._catalog.sources import tokenizer_spelling
from zoo_plugins.tasks.tokenization.families import family_of
from zoo_plugins.tasks.tokenization.settings import read_settings

HASH = "ab" * 32


def test_one_of_another_family_is_stored_with_its_class():
    write_scaling("net/model.onnx")
    write_json("net/config.json", {"model_type": "bert", "tokenizer_class": "BertTokenizer"})
    write_bert_tokenizer("net")
    write_roberta_tokenizer("words")
    write_json("words/config.json", {"model_type": "roberta"})

    assets = Zoo().import_model("./net", tokenizer="./words", verify=False).assets

    config = json.loads((assets / "config.json").read_text())
    assert config["model_type"] == "bert"
    assert not (assets / "vocab.txt").exists()
    assert read_settings(assets).options == {"tokenizer_class": "RobertaTokenizer"}
    assert family_of(read_settings(assets), config).special["mask_token"] == "<mask>"


def test_its_revision_survives_in_the_entry_and_the_lock(tmp_path):
    write_scaling("net.onnx")
    with serving(tmp_path / "cache") as hub:
        hub.publish("acme/words", {"vocab.txt": b"new\n"})
        old = hub.publish("acme/words", {"vocab.txt": b"old\n", "model.bin": b""}, branch="v1")
        Zoo().import_model("net.onnx", tokenizer="acme/words@v1", verify=False, save=True)
        entry = yaml.safe_load(Path("zoo.yaml").read_text())["models"]["net"]
        assert entry["tokenizer"] == "acme/words@v1"

        Zoo().lock()
        model = Zoo().import_model("net", verify=False, force=True)

    assert (model.assets / "vocab.txt").read_text() == "old\n"
    assert json.loads(Path("zoo.lock").read_text())["models"]["net"]["tokenizer_revision"] == old
    assert hub.downloads == ["vocab.txt"]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("hf://acme/words", "acme/words"),
        ("hf://gpt2@v1", "hf://gpt2@v1"),
        ("https://hf.co/acme/words/tree/v1?token=t", "https://hf.co/acme/words/tree/v1"),
        ("hf://acme/words@v1/inner/", "hf://acme/words@v1/inner/"),
        (f"https://a.test/w.zip?v=1#sha256={HASH}", f"https://a.test/w.zip?*#sha256={HASH}"),
        (f"https://u:p@a.test/w.zip#sha256={HASH}", f"https://a.test/w.zip#sha256={HASH}"),
    ],
)
def test_its_spelling_keeps_the_revision_and_no_secret(text, kept):
    assert re.sub("hidden-[0-9a-f]+", "*", tokenizer_spelling(text, Path.cwd())) == kept


def test_a_source_without_a_vocabulary_is_refused():
    write_json("words/tokenizer_config.json", {})
    with pytest.raises(ZooError, match="holds no tokenizer"):
        Zoo().import_model(write_scaling("net.onnx"), tokenizer="./words")
