"""Files that the first release wrote still open, and those of a later format are left alone."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

from support.command_line import zoo
from zoo import CoverageReport, Zoo, ZooError
from zoo._catalog.lock import read_lock, write_lock
from zoo._store.cases import read_index, write_index
from zoo._store.record import Record

FILES = Path(__file__).parent / "1"
STATUSES = {"affine": "verified", "affine:int8": "approximate", "affine:tuned": "verified"}
X = np.cos(np.arange(64, dtype=np.float32)).reshape(2, 32)
Y = X @ (np.sin(np.arange(512)).reshape(32, 16) / 4) + np.arange(16) / 16


@pytest.fixture(autouse=True)
def project(no_project, own_store, monkeypatch):
    shutil.copytree(FILES, Path.cwd(), dirs_exist_ok=True)
    monkeypatch.setenv("ZOO_HOME", str(Path("store").absolute()))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def documents():
    return [Path("zoo.lock"), *Path().rglob("*.json")]


def record_of_affine():
    return next(Path("store/models").glob("affine-*.json"))


def holds(new, old):
    """Whether all of `old` is in `new`, which may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def statuses():
    return {model.name: model.status for model in Zoo().list_models()}


def test_the_project_and_the_store_are_listed_and_shown():
    assert statuses() == {**STATUSES, "pinned": None, "short": None}
    shown = zoo("show", "affine:int8", "--json").json
    assert (shown["source"], shown["parent"]) == ("example/affine", "affine")
    assert shown["graphs"][0]["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": ["batch", 32]}
    ]
    assert Zoo().model("affine:tuned").backend == "onnxruntime:threads=1"


@pytest.mark.parametrize("name", STATUSES)
def test_a_stored_model_computes_its_formula_and_verifies_again(name):
    with Zoo().session(name) as session:
        tolerance = 0.03 if name == "affine:int8" else 1e-5
        np.testing.assert_allclose(session.run({"x": X})["y"], Y, atol=tolerance)
    assert Zoo().verify(name).verification.status == STATUSES[name]


def test_a_stored_model_that_matches_the_lock_needs_no_source():
    before = Zoo().model("affine")
    assert Zoo().import_model("affine", locked=True).path == before.path


def test_the_lock_proves_a_new_import(own_store):
    model = Zoo(home=own_store).import_model("pinned", locked=True)
    assert model.verification.status == "verified"
    assert "zoo.lock" in model.verification.reference
    assert model.graphs[0].inputs[0].shape == (2, 32)


def test_a_saved_report_is_a_baseline_and_can_be_drawn():
    baseline = CoverageReport.load("report.json")
    today = Zoo().coverage(["affine", "affine:tuned"], backends=["onnxruntime"])
    (problem,) = today.against(baseline).problems
    assert "affine:int8" in problem
    assert "affine:tuned" in baseline.to_html()
    assert "Relu" in CoverageReport.load("operators.json").to_markdown(passing=True)


def test_every_field_survives_reading_and_writing():
    before = {path: json.loads(path.read_bytes()) for path in documents()}
    for path in before:
        if path.name == "zoo.lock":
            write_lock(path, read_lock(path))
        elif path.name == "cases.json":
            write_index(path.parent, read_index(path.parent))
        elif path.parent.name == "models":
            record = msgspec.json.decode(path.read_bytes(), type=Record)
            path.write_bytes(msgspec.json.encode(record))
        elif path.parent == Path():
            path.write_text(CoverageReport.load(path).to_json())
    lost = [path for path, old in before.items() if not holds(json.loads(path.read_bytes()), old)]
    assert not lost


def test_fields_from_a_later_release_are_ignored():
    report, pins = CoverageReport.load("report.json"), read_lock(Path("zoo.lock"))
    cases = {path.parent: read_index(path.parent) for path in Path().rglob("cases.json")}
    for path in documents():
        known = r'"(format|status|importer|dtype|op_type|origin|sha256)":'
        path.write_text(re.sub(known, r'"later_\1": [{}], \g<0>', path.read_text()))
    assert CoverageReport.load("report.json") == report
    assert read_lock(Path("zoo.lock")) == pins
    assert {folder: read_index(folder) for folder in cases} == cases
    assert statuses().items() >= STATUSES.items()


def replace_affine(**flags):
    Zoo().import_model("./affine.onnx", name="affine", **flags)


def report_over_the_baseline():
    done = zoo("coverage", "report", "--baseline", "report.json", "-o", "report.json", expect=3)
    raise ZooError(done.err, done.err)


@pytest.mark.parametrize(
    ("name", "attempt"),
    [
        ("zoo.yaml", lambda: Zoo().import_model("./affine.onnx", name="new", save=True)),
        ("zoo.lock", lambda: Zoo().lock("short")),
        ("report.json", report_over_the_baseline),
        ("record", lambda: Zoo().model("affine")),
        ("record", replace_affine),
        ("record", lambda: replace_affine(force=True)),
    ],
)
def test_a_newer_format_is_named_and_never_overwritten(name, attempt):
    path = record_of_affine() if name == "record" else Path(name)
    newer = re.sub(r'(format"?: )1', r"\g<1>2", path.read_text(), count=1)
    path.write_text(newer)
    with pytest.raises(ZooError, match="format 2") as refusal:
        attempt()
    assert "upgrade" in refusal.value.hint
    assert path.read_text() == newer
