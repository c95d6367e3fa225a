"""Several processes on one model, and what `zoo remove --unused` may free beside them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec import structs

from support.hostile import command, fill_store, finish, leftovers, stored_factor
from zoo import Zoo
from zoo._store import store as store_module
from zoo._store.store import Store
from zoo_plugins.sources import downloads

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no leases")

WAIT_BEFORE_THE_WORKER = """
import sys
def wait(event, _):
    if event == "subprocess.Popen":
        print("waiting", file=sys.stderr, flush=True)
        sys.stdin.read()
sys.addaudithook(wait)
"""


@pytest.fixture
def source(own_store, tmp_path_factory):
    return fill_store(own_store, tmp_path_factory)


def publish_as(store, name):
    record = store.get("net")
    store.publish(structs.replace(record, model=structs.replace(record.model, name=name)))


def test_forcing_and_tidying_at_once_leave_one_whole_model(source, own_store):
    imports = [command("import", source, "--force") for _ in range(2)]
    for _ in range(3):
        finish(command("remove", "--unused"))
        assert stored_factor(own_store) == 2
    for process in imports:
        finish(process)

    Zoo().remove_unused()
    assert stored_factor(own_store) == 2
    assert len(list(own_store.glob("objects/*"))) == 2 and not leftovers(own_store)


def test_a_command_keeps_the_files_of_a_model_that_is_removed_under_it(source, own_store):
    verifying = command("verify", "net", before=WAIT_BEFORE_THE_WORKER, stdin=subprocess.PIPE)
    assert "waiting\n" in iter(verifying.stderr.readline, "")

    assert Zoo().remove("net").freed == 0
    assert "verified" in finish(verifying)
    assert Zoo().remove_unused().freed > 2**20
    assert not list(own_store.glob("objects/*"))


@pytest.mark.parametrize("text", ['{"format": 2, "kept": "elsewhere"}', '{"format": 1, "mod', ""])
def test_a_record_that_cannot_be_read_keeps_its_files(source, own_store, text):
    (record,) = own_store.glob("models/*.json")
    whole = record.read_bytes()
    record.write_text(text)
    with pytest.warns(UserWarning, match="cannot be read"):
        assert Zoo().remove_unused().freed == 0

    record.write_bytes(whole)
    assert stored_factor(own_store) == 2


def test_stale_caches_and_dead_downloads_are_freed_but_not_those_in_use(own_store):
    def write(name, age=None):
        (path := own_store / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps("x" * 8))
        for each in (path, path.parent) if age else ():
            os.utime(each, (age, age))
        return path

    def cached(digit, age=None):
        names = ("cache/coverage/{}.json", "downloads/archives/{}/model.onnx")
        return [write(name.format(digit * 64), age) for name in names]

    old = [*cached("0", age=1), write("downloads/.partial-dead_123/work/model.onnx")]
    new = cached("1")
    with downloads.staging() as live:
        new.append(write(live / "model.onnx"))
        assert Zoo().remove_unused().freed == 30
        assert all(map(Path.exists, new)) and not any(map(Path.exists, old))


def test_a_new_name_is_published_without_reading_the_other_records(source, own_store, monkeypatch):
    store = Store(own_store)
    publish_as(store, "twin")
    monkeypatch.setattr(
        "zoo._store.garbage.free_unnamed", lambda *_, **__: pytest.fail("it read them")
    )
    publish_as(store, "triplet")

    monkeypatch.setattr(store_module, "decode_record", lambda *_: pytest.fail("it decoded one"))
    assert store.records(mentioning="another/source") == []
