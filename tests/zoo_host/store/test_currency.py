"""A name means the model as it is now. Each model here multiplies by a factor of its own."""

import json
import os
import shlex
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support.command_line import zoo
from support.importing import factor_of, no_workers, scaling, serving, write_scaling
from zoo import Zoo, ZooError

USES = {
    "model": lambda name: Zoo().model(name),
    "session": lambda name: Zoo().session(name),
    "run": lambda name: Zoo().run(name, inputs="in.npz"),
    "verify": lambda name: Zoo().verify(name),
    "coverage": lambda name: Zoo().coverage([name], backends=["onnxruntime"]),
    "diff": lambda name: Zoo().diff(name, backend="onnxruntime"),
    "bench": lambda name: Zoo().bench(name),
    "tune": lambda name: Zoo().tune(name),
    "export": lambda name: Zoo().export(name, "out"),
}


def project(entry="./net.onnx", folder="."):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "zoo.yaml").write_text(f"models:\n  net: {entry}\n")


def imported(source="net", manifest=None, **flags):
    return Zoo(manifest=manifest).import_model(source, verify=False, **flags)


def refusal(name="net"):
    with pytest.raises(ZooError, match="out of date") as raised:
        Zoo().model(name)
    return raised.value


def follow(error):
    for command in error.hint.split("`")[1].split(" && "):
        zoo(*shlex.split(command)[1:])


def outdated():
    return [row.name for row in Zoo().list_models() if row.outdated]


def as_the_first_release_stored_it(home):
    from zoo._store.store import Store

    for path in list(Path(home, "models").glob("*.json")):
        record = json.loads(path.read_text())
        del record["project"], record["entry_stamp"]
        path.unlink()
        Store(home)._record_path(record["model"]["name"], None).write_text(json.dumps(record))


def test_every_use_of_an_edited_file_is_refused_until_the_hint_is_followed():
    imported(write_scaling("net.onnx", 2))
    write_scaling("net.onnx", 3)
    for use in USES.values():
        with pytest.raises(ZooError, match=r"net is out of date: .*net\.onnx has changed"):
            use("net")
    assert "out of date" in zoo("list").out
    follow(refusal("./net.onnx"))
    assert (factor_of(Zoo().model("net")), outdated()) == (3, [])


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed():
    imported(source := write_scaling("net.onnx", 2))
    before = source.stat()
    Zoo().model("net")
    source.write_bytes(scaling(3))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    refusal()


def test_a_file_that_was_only_touched_or_is_gone_changes_nothing():
    imported(source := write_scaling("net/model.onnx", 2).parent)
    with no_workers():
        assert outdated() == []
    write_scaling("net/model.onnx", 2)
    Path("net/notes.md").write_text("better soon")
    assert factor_of(Zoo().model("net")) == 2
    shutil.rmtree(source)
    write_scaling("model.onnx", 7)  # A stranger beside where the folder was.
    assert factor_of(Zoo().model("net")) == 2


@pytest.mark.parametrize("source", ["net", "net/model.onnx"])
def test_a_new_file_that_an_import_would_take_is_noticed(source):
    write_scaling("net/model.onnx")
    imported(f"./{source}")
    Path("net/config.json").write_text('{"id2label": {"0": "a", "1": "b", "2": "c"}}')
    assert "config.json" in refusal().message


def test_a_model_that_took_the_old_ones_place_in_its_folder_is_noticed():
    imported(write_scaling("net/old.onnx", 2).parent)
    Path("net/old.onnx").unlink()
    write_scaling("net/new.onnx", 3)
    follow(refusal())
    assert factor_of(Zoo().model("net")) == 3


def test_an_archive_is_held_to_what_is_in_it():
    def pack(factor):
        with zipfile.ZipFile("net.zip", "w") as archive:
            archive.writestr("model.onnx", scaling(factor))

    pack(2)
    write_scaling("model.onnx", 7)
    imported("net.zip")
    pack(2)
    assert factor_of(Zoo().model("net")) == 2
    pack(3)
    refusal()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("./net.onnx", "./other.onnx"),
        ("./net.onnx", "{source: ./net.onnx, dims: {batch: 1}}"),
        ("{source: ./net.onnx, dims: {batch: 1}}", "./net.onnx"),
        ("./net.onnx", "{source: ./net.onnx, passes: [fold-constants]}"),
    ],
)
def test_a_changed_entry_is_refused_until_it_is_imported_again(before, after):
    write_scaling("net.onnx", 2), write_scaling("other.onnx", 3)
    project(before)
    imported()
    project(after)
    assert refusal().hint == "run `zoo import net`"
    imported()
    model = Zoo().model("net")
    assert factor_of(model) == (3 if "other" in after else 2)
    assert model.graphs[0].inputs[0].shape[0] == (1 if "dims" in after else "batch")


def test_flags_and_edits_that_build_nothing_else_leave_a_model_current():
    write_scaling("net.onnx")
    project()
    imported(dims={"batch": 1})
    project("{source: ./net.onnx, description: ours, backends: [onnxruntime]}")
    assert outdated() == []
    project("{source: net.onnx, dims: {batch: 1}}")
    assert outdated() == []


@pytest.mark.parametrize("is_old", [False, True])
def test_a_pin_that_has_moved_is_noticed_offline_in_the_model_and_its_variant(
    tmp_path, own_store, is_old
):
    project("acme/net")
    with serving(tmp_path / "cache") as hub:
        hub.publish("acme/net", {"model.onnx": scaling(2)})
        Zoo().lock()
        imported(), imported(passes=["fold-constants"])
        if is_old:
            as_the_first_release_stored_it(own_store)
        hub.publish("acme/net", {"model.onnx": scaling(3)})
        assert outdated() == []
        Zoo().lock()
        with no_workers():
            assert outdated() == ["net", "net:fold-constants"]
        follow(refusal("net:fold-constants")), follow(refusal())
    assert [factor_of(Zoo().model(name)) for name in ("net", "net:fold-constants")] == [3, 3]


def test_no_export_rests_on_a_bundle_that_has_changed():
    x = np.ones((1, 3), np.float32)
    np.savez("rows.npz", x=x, y=2 * x)
    Zoo().import_model(write_scaling("net.onnx", 2), bundle="rows.npz")
    np.savez("rows.npz", x=3 * x, y=6 * x)
    with pytest.raises(ZooError, match=r"rows\.npz has changed") as raised:
        Zoo().export("net", "out")
    follow(raised.value)
    assert Zoo().export("net", "out").reference == "the bundle rows.npz"


def test_a_variant_is_never_made_from_an_outdated_parent():
    imported(write_scaling("net.onnx", 2))
    imported(passes=["fold-constants"])
    write_scaling("net.onnx", 3)
    assert outdated() == ["net", "net:fold-constants"]
    assert factor_of(imported(passes=["fold-constants"])) == 3


@pytest.mark.parametrize("saving", [False, True])
def test_two_projects_each_have_their_own_model_and_variant_of_one_name(saving, monkeypatch):
    top = Path.cwd()
    for folder, factor in (("a", 2), ("b", 3)):
        monkeypatch.chdir(write_scaling(top / folder / "net.onnx", factor).parent)
        if not saving:
            project()
            assert [row.imported for row in Zoo().list_models()] == [False]
            with pytest.raises(ZooError, match="not imported"):
                Zoo().model("net")
        imported("net.onnx", save=saving), imported(passes=["fold-constants"])
    monkeypatch.chdir(top)
    for name in ("net", "net:fold-constants"):
        assert [factor_of(Zoo(manifest=folder).model(name)) for folder in "ab"] == [2, 3]
    with pytest.raises(ZooError, match="several projects"):
        Zoo().model("net")
    Zoo(manifest="a").remove("net")
    assert factor_of(Zoo(manifest="b").model("net")) == factor_of(Zoo().model("net")) == 3


@pytest.mark.parametrize("moved", ["a/net.onnx", "a"])
def test_a_project_whose_file_is_not_there_yet_does_not_get_anothers(moved):
    project(folder="a"), project(folder="b")
    imported(write_scaling("a/net.onnx"), manifest="a")
    Path(moved).rename("elsewhere")
    with pytest.raises(ZooError, match="not imported"):
        Zoo(manifest="b").model("net")


def test_a_project_that_has_moved_keeps_its_model_and_watches_its_new_place(own_store):
    project(folder="a")
    write_scaling("a/net.onnx", 2)
    imported(manifest="a")
    Path("a").rename("b")
    assert Zoo(manifest="b").verify("net").verification.status == "verified"
    write_scaling("b/net.onnx", 3)
    with pytest.raises(ZooError, match="out of date"):
        Zoo(manifest="b").model("net")
    assert factor_of(imported(manifest="b")) == 3
    assert len(list(own_store.glob("models/*.json"))) == 1


def test_from_outside_its_project_a_model_is_held_to_that_project():
    project(folder="a")
    write_scaling("a/net.onnx", 2), write_scaling("a/other.onnx", 3)
    imported(manifest="a")
    assert imported(passes=["fold-constants"]).parent == "net"
    project("./other.onnx", folder="a")
    follow(refusal())
    assert factor_of(Zoo().model("net")) == 3


def test_an_entrys_name_is_not_given_to_another_source_by_chance():
    project("./ours.onnx")
    with pytest.raises(ZooError, match="taken by an entry"):
        imported(write_scaling("net.onnx"))


def test_a_report_without_names_covers_the_project_and_fails_for_what_is_outdated():
    imported(write_scaling("stranger.onnx"))
    project("{source: ./net.onnx, backends: [onnxruntime]}")
    write_scaling("net.onnx", 2)

    def report():
        return Zoo().coverage(backends=["onnxruntime"])

    assert "net to be ok on onnxruntime, but it is not imported" in report().problems[0]
    Zoo().import_model("net")
    assert [(m.name, m.results["onnxruntime"].status) for m in report().models] == [("net", "ok")]
    write_scaling("net.onnx", 3)
    assert "net is out of date" in report().problems[0]


def test_the_users_own_files_in_the_store_are_never_freed(own_store):
    names = (
        "staging/release/weights.bin",
        "objects/chair/mesh.obj",
        "objects/cafe/menu.txt",
        "downloads/sets/train.csv",
        "downloads/.partial-download.zip/part",
        "cache/features/f.npy",
        "cache/coverage/mine.json",
        "cache/intact/mine.json",
        "models/config.json",
    )
    for name in names:
        (own_store / name).parent.mkdir(parents=True, exist_ok=True)
        (own_store / name).write_text("precious")
    for path in own_store.rglob("*"):
        os.utime(path, (0, 0))
    model = imported(write_scaling("net.onnx"))
    assert not zoo("remove", "net").err
    assert not Path(model.path).exists()
    assert [(own_store / name).read_text() for name in names] == ["precious"] * len(names)
