"""What makes an import do work, and what spares it."""

import json
from pathlib import Path

import numpy as np
import pytest

from support.command_line import install_plugin, zoo
from support.importing import factor_of, scaling, serving, stored_files, write_scaling
from zoo import VerificationError, Zoo, ZooError

IMPORTER = """
    import os
    from zoo.plugin import Conversion, Graph, ImporterSpec, Plan, hookimpl

    @hookimpl
    def zoo_register_importers():
        revision = int(os.environ["ACME_REVISION"])
        yield ImporterSpec(name="acme", target="acme:Acme", revision=revision, priority=99)

    class Acme:
        def inspect(self, request):
            return Plan(files=["net.acme"])

        def convert(self, request, plan):
            import onnx_ir as ir

            with open(os.environ["ACME_LOG"], "a") as log:
                log.write("converted ")
            model = ir.load(request.snapshot.fetch("net.acme"), format="protobuf")
            return Conversion(graphs={"model": Graph(model=model)}, already_onnx=True)
"""


def test_only_a_changed_recipe_or_force_converts_again(tmp_path):
    log = tmp_path / "log"
    env = install_plugin(tmp_path / "site", "acme", IMPORTER) | {"ACME_LOG": str(log)}

    def conversions(*flags, revision=1):
        log.write_text("")
        zoo("import", "net.acme", "--no-verify", *flags, env=env | {"ACME_REVISION": str(revision)})
        return len(log.read_text().split())

    write_scaling("net.acme", 2)
    assert conversions() == 1
    write_scaling("net.acme", 2)
    assert conversions() == 0
    assert conversions("--name", "twin") == 0
    assert factor_of(Zoo().model("twin")) == 2
    write_scaling("net.acme", 3)
    assert conversions() == 1
    assert conversions(revision=2) == 1
    assert conversions("--force", revision=2) == 1
    assert factor_of(Zoo().model("net.acme")) == 3
    assert [row.name for row in Zoo().list_models() if row.outdated] == ["twin"]


def test_a_locked_model_in_the_store_outlives_its_importer(tmp_path):
    env = install_plugin(tmp_path / "site", "acme", IMPORTER)
    env |= {"ACME_LOG": str(tmp_path / "log"), "ACME_REVISION": "4"}
    write_scaling("net.acme")
    Path("zoo.yaml").write_text("models:\n  net: {source: ./net.acme, importer: acme}\n")
    zoo("lock", env=env)
    zoo("import", "net", env=env)

    model = Zoo().import_model("net", locked=True)

    assert (model.importer, model.verification.status) == ("acme", "verified")


def test_a_stored_hub_model_is_not_downloaded_again(tmp_path, own_store):
    with serving(tmp_path / "cache") as hub:
        hub.publish("acme/net", {"model.onnx": scaling(), "model_int8.onnx": b"", "README.md": b""})
        first = Zoo().import_model("acme/net")
        assert hub.downloads == ["model.onnx"]
        before = stored_files(own_store)

        assert Zoo().import_model("acme/net") == first
        assert hub.downloads == ["model.onnx"]
        assert stored_files(own_store) == before


def test_a_proof_comes_later_without_a_new_build_and_a_wrong_bundle_changes_nothing(own_store):
    source, x = write_scaling("source/net.onnx"), np.ones((2, 3), np.float32)
    np.savez("right.npz", x=x, y=2 * x)
    np.savez("wrong.npz", x=x, y=3 * x)
    unchecked = Zoo().import_model(source, verify=False)
    assert unchecked.verification.status == "unverified"

    checked = Zoo().import_model(source, bundle="right.npz")
    assert (checked.verification.status, checked.path) == ("verified", unchecked.path)

    before = stored_files(own_store)
    with pytest.raises(VerificationError):
        Zoo().import_model(source, bundle="wrong.npz")
    assert stored_files(own_store) == before


def test_damage_in_the_store_is_mended_by_an_import(own_store):
    source = write_scaling("net.onnx")
    Path(Zoo().import_model(source, verify=False).graphs[0].path).write_bytes(b"")
    assert factor_of(Zoo().import_model(source, verify=False)) == 2

    (record,) = (own_store / "models").iterdir()
    record.write_text("{")
    Path("zoo.yaml").write_text("models:\n  net: ./net.onnx\n")
    with pytest.raises(ZooError, match="damaged") as caught:
        Zoo().import_model("net", verify=False)
    assert "--force" in caught.value.hint
    Zoo().import_model("net", verify=False, force=True)
    (record,) = (own_store / "models").iterdir()
    assert json.loads(record.read_text())["model"]["name"] == "net"
