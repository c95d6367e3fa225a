from pathlib import Path

import pytest

from zoo.plugin import ZooError
from zoo_plugins.sources.hub import HubSource

PAGE = "https://huggingface.co/org/name"


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "https://mirror.example/hub/")


@pytest.mark.parametrize(
    ("text", "source", "revision", "file"),
    [
        ("org/name", "org/name", None, None),
        ("gpt2", "gpt2", None, None),
        ("org/name@refs/pr/3", "org/name", "refs/pr/3", None),
        (f"{PAGE}/", "org/name", None, None),
        (f"{PAGE}.git", "org/name", None, None),
        (f"{PAGE}?text=a/b#usage", "org/name", None, None),
        ("hf.co/org/name", "org/name", None, None),
        ("https://me:secret@www.huggingface.co/org/name", "org/name", None, None),
        ("https://mirror.example/hub/org/name/tree/v1", "org/name", "v1", None),
        ("https://huggingface.co/gpt2/tree/main", "gpt2", "main", None),
        ("https://huggingface.co/org/tree/tree/main", "org/tree", "main", None),
        (f"{PAGE}/commit/0123456", "org/name", "0123456", None),
        (f"{PAGE}/blob/refs%2Fpr%2F3/a%20b.onnx", "org/name", "refs/pr/3", "a b.onnx"),
        (f"{PAGE}/resolve/refs/pr/3/o/m.onnx?download=true", "org/name", "refs/pr/3", "o/m.onnx"),
        (f"{PAGE}/tree/main/onnx", "hf://org/name/onnx/", "main", None),
        ("hf://org/name/v1.5/", "hf://org/name/v1.5/", None, None),
        ("hf://org/name", "org/name", None, None),
        ("hf://org/name/onnx/m.onnx", "org/name", None, "onnx/m.onnx"),
        ("hf://models/org/name@refs/pr/3/m.onnx", "org/name", "refs/pr/3", "m.onnx"),
        ("hf://gpt2@v1/m.onnx", "gpt2", "v1", "m.onnx"),
    ],
)
def test_every_spelling_leads_to_one_source(text, source, revision, file):
    location = HubSource().locate(text, Path())
    assert (location.source, location.revision, location.file) == (source, revision, file)


@pytest.mark.parametrize(
    "text",
    [
        "a/b/c",
        "two words",
        "s3://bucket/m",
        "https://huggingface.co.example/org/name",
        "https://mirror.example/files/m.onnx",
    ],
)
def test_other_text_is_left_to_other_sources(text):
    assert HubSource().locate(text, Path()) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("https://huggingface.co/datasets/org/name", "datasets, not a model"),
        ("hf://spaces/org/name", "spaces, not a model"),
        ("https://huggingface.co/models?search=bert", "names no model"),
        (f"{PAGE}/discussions/4", "shows no files"),
        ("hf://org/../name", "cannot be the id"),
    ],
)
def test_a_page_that_is_no_model_is_explained(text, message):
    with pytest.raises(ZooError, match=message):
        HubSource().locate(text, Path())
