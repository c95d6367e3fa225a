"""`zoo lock`, and imports under a lock."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.command_line import zoo
from support.importing import factor_of, no_workers, scaling, serving, stored_files, write_scaling
from zoo import VerificationError, Zoo, ZooError
from zoo._build.pins import differing_files
from zoo._catalog.lock import read_lock, write_lock
from zoo._commands import lock

MANIFEST = "models:\n  net: acme/net\n  own: ./own\n"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """A project that has locked and imported a private model and a local one."""
    project, home = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("store")
    (project / "zoo.yaml").write_text(MANIFEST)
    write_scaling(project / "own" / "model.onnx", 5)
    with serving(tmp_path_factory.mktemp("cache")) as hub:
        hub.publish("acme/net", {"model.onnx": scaling(2)}, private=True)
        env = {"HF_TOKEN": hub.token, "ZOO_HOME": str(home)}
        runs = [
            zoo(*command, cwd=project, env=env)
            for command in (["lock"], ["import", "--all", "--locked"])
        ]
    return project, home, hub.token, "".join(run.out + run.err for run in runs)


@pytest.fixture(autouse=True)
def hub(prepared, own_store, no_project, tmp_path):
    """Each test has a copy of both elsewhere, an empty Hub cache and no token."""
    shutil.copytree(prepared[0], ".", dirs_exist_ok=True)
    shutil.copytree(prepared[1], own_store, dirs_exist_ok=True)
    with serving(tmp_path / "cache") as hub:
        hub.publish("acme/net", {"model.onnx": scaling(2)})
        yield hub


def pins():
    return json.loads(Path("zoo.lock").read_text())["models"]


def edit_pin(edit):
    models = pins()
    edit(models["net"])
    Path("zoo.lock").write_text(json.dumps({"format": 1, "models": models}))


def test_the_token_is_in_no_record_lock_or_log(prepared):
    project, home, token, log = prepared
    files = [path for folder in (project, home) for path in folder.rglob("*") if path.is_file()]
    assert token not in log
    assert not [path for path in files if token.encode() in path.read_bytes()]


@pytest.mark.parametrize(("name", "factor"), [("net", 2), ("acme/net", 2), ("own", 5)])
def test_a_moved_store_needs_no_network_token_or_worker(hub, own_store, name, factor):
    with no_workers():
        model = Zoo().import_model(name, locked=True)

    assert hub.requests == []
    assert Path(model.path).is_relative_to(own_store)
    assert (model.verification.status, factor_of(model)) == ("verified", factor)


def test_the_pinned_commit_is_imported_until_the_next_lock(hub):
    newer = hub.publish("acme/net", {"model.onnx": scaling(3)})
    assert factor_of(Zoo().import_model("net", force=True)) == 2

    assert Zoo().lock("net")["net"].changed

    model = Zoo().import_model("net", locked=True)
    assert (model.revision, factor_of(model)) == (newer, 3)


def test_a_changed_entry_is_stale(hub):
    hub.publish("acme/net", {"model.onnx": scaling(3)}, branch="v2")
    Path("zoo.yaml").write_text(MANIFEST.replace("acme/net", "acme/net@v2"))

    failed = zoo("import", "--all", "--locked", "--json", expect=1).json
    assert "stale for net: its revision changed" in failed["error"]["message"]
    assert [model["name"] for model in failed["models"]] == ["own"]

    with pytest.warns(UserWarning, match="stale"):
        assert factor_of(Zoo().import_model("net", verify=False)) == 3


@pytest.mark.parametrize("file", ["model.onnx", "vocab.txt"])
def test_a_changed_or_new_local_file_is_stale(file, own_store):
    write_scaling(Path("own", file), 7)
    before = stored_files(own_store)

    with pytest.raises(VerificationError, match=f"stale for own: {file} changed"):
        Zoo().import_model("own", locked=True)
    assert stored_files(own_store) == before


def test_what_is_not_pinned_is_refused():
    Path("zoo.yaml").write_text(MANIFEST + "  new: acme/new\n")
    with no_workers():
        with pytest.raises(VerificationError, match=r"new is not in .*zoo\.lock"):
            Zoo().import_model("new", locked=True)
        with pytest.raises(VerificationError, match=r"not in zoo\.yaml"):
            Zoo().import_model("acme/other", locked=True)


def test_flags_may_repeat_the_pin_but_not_depart_from_it():
    commit = pins()["net"]["revision"]
    with no_workers():
        model = Zoo().import_model("net", revision=commit, importer="onnx", locked=True)
        assert model.revision == commit
        with pytest.raises(VerificationError, match="asks for another revision"):
            Zoo().import_model("net", revision="v2", locked=True)


def test_other_bytes_at_the_pinned_commit_fail_even_unlocked():
    edit_pin(lambda pin: pin["files"].update({"model.onnx": "0" * 64}))
    with pytest.raises(VerificationError, match=r"not the file that zoo\.lock pins"):
        Zoo().import_model("net")


def test_a_stored_model_is_held_to_values_that_it_has_not_met(own_store):
    def spoil(pin):
        pin["values"]["cases"][0]["outputs"]["y"]["values"][0] += 1

    edit_pin(spoil)
    before = stored_files(own_store)

    with pytest.raises(VerificationError, match="differs"):
        Zoo().import_model("net", locked=True)
    assert stored_files(own_store) == before


def test_a_variant_is_made_from_the_pinned_files_and_not_from_a_stray_parent(hub):
    hub.publish("acme/net", {"model.onnx": scaling(3)})
    lock = Path("zoo.lock").rename("aside")
    Zoo().import_model("net", verify=False)
    lock.rename("zoo.lock")

    assert factor_of(Zoo().import_model("net", passes=["fold-constants"], locked=True)) == 2


def test_a_failing_entry_keeps_its_pin_and_a_deleted_one_loses_it(hub):
    before = pins()
    Path("zoo.yaml").write_text("models:\n  net: acme/net\n")
    hub.fail("acme/net", 403)
    assert isinstance(Zoo().lock()["net"], ZooError)
    assert pins() == before

    hub.heal()
    assert not Zoo().lock()["net"].changed
    assert pins() == {"net": before["net"]}


def test_credentials_in_an_address_reach_no_record_lock_or_log(hub, own_store):
    hub.publish("acme/files", {"web.onnx": scaling(4)})
    public = f"{hub.url}/acme/files/resolve/main/web.onnx"
    secret = public.replace("://", "://ada:hunter2@") + "?token=sesame"
    Path("zoo.yaml").write_text(f"models:\n  web: {secret}\n")
    # With no HF_ENDPOINT to claim it, the server is just a web site.
    env = {"HF_ENDPOINT": "", "HF_HUB_OFFLINE": "1"}

    runs = [zoo(*command, env=env) for command in (["lock"], ["import", "web"], ["list", "--json"])]

    files = [Path("zoo.lock"), *(path for path in own_store.rglob("*") if path.is_file())]
    written = b"".join(map(Path.read_bytes, files)) + repr(runs).encode()
    assert b"hunter2" not in written and b"sesame" not in written
    listed = runs[-1].json["models"][0]
    assert (listed["name"], listed["imported"]) == ("web", True)
    assert listed["source"].partition("?")[0] == public


def test_a_pin_that_another_command_wrote_meanwhile_is_kept(monkeypatch):
    both = read_lock(path := Path("zoo.lock"))
    path.unlink()

    def pin_while_another_does(*_):
        write_lock(path, {"net": both["net"]})
        return both["own"], None

    monkeypatch.setattr(lock, "_pin", pin_while_another_does)
    Zoo().lock("own")
    assert read_lock(path) == both


def test_a_pin_of_the_first_release_may_lack_only_a_sentence_models_settings():
    pin = read_lock(Path("zoo.lock"))["own"]
    found = pin.files | dict.fromkeys(["modules.json", "1_Pooling/config.json", "vocab.txt"], "0")
    assert differing_files(pin, found) == ["modules.json", "1_Pooling/config.json", "vocab.txt"]
    assert differing_files(replace(pin, importer_revision=None), found) == ["vocab.txt"]
