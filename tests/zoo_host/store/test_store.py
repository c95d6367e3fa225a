"""The store on disk."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec import structs

from support.importing import factor_of, stored_files, write_scaling
from zoo import Zoo, ZooError
from zoo._store.store import Store


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    home = tmp_path_factory.mktemp("store")
    Zoo(home=home).import_model(write_scaling(tmp_path_factory.mktemp("source") / "net.onnx"))
    return home


@pytest.fixture
def store(original, own_store):
    shutil.copytree(original, own_store, dirs_exist_ok=True)
    return Store(own_store)


def renamed(record, name):
    return structs.replace(record, model=structs.replace(record.model, name=name))


def test_records_do_not_say_where_the_store_is(store, original):
    (record,) = (store.home / "models").iterdir()
    assert str(original) not in record.read_text()
    assert Path(Zoo().model("net").graphs[0].path).is_relative_to(store.home)


def test_every_json_has_a_format_and_may_gain_fields(store):
    def extended(fields):
        is_struct = {"format", "name", "status", "importer", "sha256"} & fields.keys()
        return fields | {"later": [1]} if is_struct else fields

    before = Zoo().model("net")
    for path in [*store.home.glob("models/*.json"), *store.home.glob("objects/*/*.json")]:
        document = json.loads(path.read_text(), object_hook=extended)
        assert document["format"] == 1
        path.write_text(json.dumps(document))

    assert Zoo().model("net") == before
    assert Zoo().verify("net").verification.status == "verified"


def test_names_that_a_file_system_confuses_stay_apart(store):
    names = ["NET", "a/b", "a:b", "a_b", "../up", "é" * 300]
    for name in names:
        store.publish(renamed(store.get("net"), name))

    assert [record.model.name for record in store.records()] == sorted([*names, "net"])


def test_shared_files_go_with_their_last_name(store):
    store.publish(renamed(store.get("net"), "twin"))

    assert Zoo().remove("net").freed == 0
    assert factor_of(Zoo().model("twin")) == 2
    assert Zoo().remove("twin").freed > 0
    assert stored_files(store.home) == {}


def test_nothing_is_removed_unless_every_name_is_found(store):
    with pytest.raises(ZooError, match="nett is not imported"):
        Zoo().remove(["net", "nett"])
    assert store.has("net")


def test_a_damaged_record_hides_no_other_and_can_be_removed(store):
    (damaged,) = (store.home / "models").iterdir()
    store.publish(renamed(store.get("net"), "twin"))
    damaged.write_text("[")

    with pytest.warns(UserWarning, match="damaged"):
        assert [row.name for row in Zoo().list_models() if row.imported] == ["twin"]
    assert Zoo().remove("net").removed == ("net",)


def test_the_leavings_of_a_killed_import_are_swept_and_live_work_is_not(store):
    with store.staging() as live:
        left = write_scaling(store.home / "staging" / ".zoo-0123456789abcdef" / "model.onnx")
        store.remove_unused()
        assert live.exists() and not left.parent.exists()


def test_a_replaced_build_lasts_until_the_next_import():
    source = write_scaling("net.onnx")
    builds = [Zoo().import_model(source, verify=False, force=True) for _ in range(3)]

    assert [Path(model.path).exists() for model in builds] == [False, True, True]


def test_two_imports_at_once_leave_one_whole_model(own_store):
    source = write_scaling("net.onnx")
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda _: Zoo().import_model(source, verify=False), range(2)))

    assert [factor_of(model) for model in (*models, Zoo().model("net"))] == [2, 2, 2]
    assert list((own_store / "staging").iterdir()) == []
