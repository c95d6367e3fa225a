"""Names, sources, variants and `--save`."""

import logging
from functools import partial
from pathlib import Path

import onnx
import pytest
import yaml

from support.command_line import zoo
from support.importing import factor_of, scaling, serving, write_scaling
from zoo import UsageError, Zoo, ZooError


@pytest.fixture
def quick_import(own_store):
    return partial(Zoo().import_model, verify=False)


def saved():
    return yaml.safe_load(Path("zoo.yaml").read_text())["models"]


def test_a_name_from_another_source_is_replaced_only_by_force(quick_import):
    first, second = write_scaling("a/net.onnx", 2), write_scaling("b/net.onnx", 3)
    quick_import(first)

    with pytest.raises(ZooError, match="the name net is taken"):
        quick_import(second)
    assert factor_of(Zoo().model(first)) == 2

    quick_import(second, force=True)
    assert factor_of(Zoo().model("net")) == 3


def test_an_entry_hides_a_path_of_its_name_and_says_so(quick_import, caplog):
    write_scaling("net/model.onnx", 2)
    write_scaling("listed.onnx", 3)
    Path("zoo.yaml").write_text("models:\n  net: ./listed.onnx\n")

    with caplog.at_level(logging.INFO, "zoo"):
        assert factor_of(quick_import("net")) == 3

    assert "write ./net" in caplog.text
    assert factor_of(quick_import("./net", name="local")) == 2


def test_a_source_means_the_entry_that_agrees_with_the_flags(quick_import):
    write_scaling("both/a.onnx", 2)
    write_scaling("both/b.onnx", 3)
    entries = "  a: {source: ./both, file: a.onnx}\n  b: {source: ./both, file: b.onnx}\n"
    Path("zoo.yaml").write_text(f"models:\n{entries}")

    model = quick_import("./both", file="b.onnx")

    assert (model.name, factor_of(model)) == ("b", 3)


def test_a_variant_stands_beside_its_parent_and_needs_no_source():
    source = write_scaling("net.onnx")
    parent = Zoo().import_model(source)
    source.unlink()

    variant = Zoo().import_model("net", passes=["opset:version=19"])

    assert (variant.name, variant.parent) == ("net:opset", "net")
    assert (variant.verification.status, factor_of(variant)) == ("verified", 2)
    assert onnx.load(variant.graphs[0].path).opset_import[0].version == 19
    assert Zoo().model("net") == parent
    with pytest.raises(UsageError, match="cannot replace its parent"):
        Zoo().import_model("net", passes=["fold-constants"], name="net")

    zoo("remove", "net")
    assert [row.name for row in Zoo().list_models() if row.imported] == ["net:opset"]
    assert Zoo().verify("net:opset").verification.status == "verified"


def test_saving_writes_paths_from_the_manifest_and_can_be_repeated(monkeypatch):
    Path("zoo.yaml").write_text("# Ours.\nmodels:\n")
    manifest = Path("zoo.yaml").absolute()
    monkeypatch.chdir(write_scaling("deep/net.onnx").parent)
    flags = ("--dim", "batch=1", "--pass", "fold-constants", "--save", "--no-verify")

    zoo("import", "net.onnx", *flags)
    text = manifest.read_text()
    zoo("import", "net.onnx", *flags)

    assert manifest.read_text() == text and text.startswith("# Ours.\n")
    entry = {"source": "./deep/net.onnx", "dims": {"batch": 1}, "passes": ["fold-constants"]}
    assert yaml.safe_load(text)["models"] == {"net": entry}
    assert [(row.name, row.imported) for row in Zoo().list_models()] == [("net", True)]


def test_a_saved_variant_imports_again_as_a_variant(quick_import):
    quick_import(write_scaling("net.onnx"), save=True)
    quick_import("net", passes=["fold-constants"], save=True)

    assert list(saved()) == ["net", "net:fold-constants"]
    assert quick_import("net:fold-constants").parent == "net"


def test_a_failed_import_saves_nothing(quick_import):
    Path("net.onnx").write_bytes(scaling()[:40])
    with pytest.raises(ZooError):
        quick_import("net.onnx", save=True)
    assert not Path("zoo.yaml").exists()


def test_the_revision_and_file_of_a_page_are_saved(quick_import, tmp_path):
    with serving(tmp_path / "cache") as hub:
        hub.publish("acme/net", {"a.onnx": scaling(2), "b.onnx": scaling(3)}, branch="v2")
        model = quick_import(f"{hub.url}/acme/net/blob/v2/b.onnx", name="net", save=True)

    assert factor_of(model) == 3
    assert saved() == {"net": {"source": "acme/net", "revision": "v2", "file": "b.onnx"}}


def test_all_goes_on_past_an_entry_that_fails():
    write_scaling("net.onnx")
    Path("zoo.yaml").write_text("models:\n  gone: ./gone.onnx\n  net: ./net.onnx\n")

    zoo("import", "--all", "--no-verify", expect=3)

    rows = zoo("list", "--json").json["models"]
    assert [(row["name"], row["imported"]) for row in rows] == [("gone", False), ("net", True)]
