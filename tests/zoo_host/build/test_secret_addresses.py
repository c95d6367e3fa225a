"""Importing from addresses with a query or a password."""

import json
import shutil
from pathlib import Path

import pytest

from support.command_line import install_plugin, zoo
from support.importing import factor_of, scaling, write_scaling
from support.web import WebServer
from zoo import VerificationError, Zoo, ZooError

PLUGIN = """
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from zoo.plugin import FileInfo, Location, Snapshot, SourceSpec, hookimpl, note

@hookimpl
def zoo_register_sources():
    yield SourceSpec(name="vault", target="vault:Vault")

class Vault:
    def locate(self, source, base):
        if source.startswith("vault://"):
            return Location(source=source, name=Path(source).name)

    def snapshot(self, location):
        [key] = parse_qs(urlsplit(location.source).query)["k"]
        note(f"trying the key {key}")
        if key != "hush-right":
            raise KeyError(key)
        files = {"m.onnx": FileInfo(size=Path("m.onnx").stat().st_size)}
        return Snapshot(root=Path.cwd(), files=files)
"""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = WebServer()
    yield server
    server.stop()


def written(*folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*")]
    contents = [path.read_bytes() for path in paths if path.is_file()]
    return repr(paths).encode() + b"".join(contents)


def test_two_queries_are_two_models(server):
    a, b = (server.put(f"/get.onnx?key={key}", scaling(key)) for key in (2, 3))
    Path("zoo.yaml").write_text(f"models:\n  m: {a}\n")
    Zoo().lock()
    assert factor_of(Zoo().import_model("m", locked=True)) == 2
    with pytest.raises(ZooError, match="not imported"):
        Zoo().verify(b)

    Path("zoo.yaml").write_text(f"models:\n  m: {b}\n")
    with pytest.raises(VerificationError, match="source changed"):
        Zoo().import_model("m", locked=True)


def test_a_model_is_used_by_name_and_its_address_is_written_nowhere(server, own_store):
    address = server.put("/m.onnx;id=hush?pw=hush", scaling(2)).replace("//", "//me:hush@")
    with pytest.raises(ZooError, match="m is imported, but cannot be saved"):
        Zoo().import_model(address, save=True, verify=False)
    assert not Path("zoo.yaml").exists()

    assert Zoo().verify("m").verification.status == "verified"
    Zoo().export("m", "out")
    with pytest.raises(ZooError, match=r"whole address of .* is needed"):
        Zoo().import_model("m")
    assert len(server.served) == 1
    assert b"hush" not in written(own_store, ".")


def test_saving_keeps_an_address_that_the_user_wrote_and_adds_none(server):
    address = server.put("/m.onnx", scaling(2)).replace("//", "//me:hush@")
    Path("zoo.yaml").write_text(f"models:\n  m:\n    source: {address}\n")
    Zoo().import_model("m", dims={"batch": 1}, save=True, verify=False)
    saved = Path("zoo.yaml").read_text()
    assert address in saved and "batch" in saved

    with pytest.raises(ZooError, match="cannot be saved"):
        Zoo().import_model("m", name="copy", save=True, verify=False)
    assert Path("zoo.yaml").read_text() == saved


def test_a_lock_that_spells_out_a_query_holds_until_locking_masks_it(server, own_store):
    address = server.put("/m.onnx?v=hush", scaling(2))
    Path("zoo.yaml").write_text(f"models:\n  m: {address}\n")
    Zoo().lock()
    lock = json.loads(Path("zoo.lock").read_text())
    lock["models"]["m"]["entry"]["source"] = address
    Path("zoo.lock").write_text(json.dumps(lock))
    shutil.rmtree(own_store / "downloads")

    assert factor_of(Zoo().import_model("m", locked=True)) == 2
    Zoo().lock()
    assert "hush" not in Path("zoo.lock").read_text()


def test_a_plugin_that_knows_of_no_secrets_leaks_none(tmp_path, own_store):
    write_scaling(Path("m.onnx"), 2)
    env = install_plugin(tmp_path, "vault", PLUGIN)
    addresses = ["vault://box/good?k=hush-right", "vault://box/bad?k=hush-wrong"]

    done = zoo("import", *addresses, "--no-verify", "--json", env=env, expect=3)

    assert [model["name"] for model in done.json["models"]] == ["good"]
    assert "KeyError" in done.json["error"]["message"]
    assert b"hush" not in (done.out + done.err).encode() + written(own_store)
