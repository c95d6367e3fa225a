"""Files of the store that were changed, cut short or garbled afterwards."""

import os
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.hostile import fill_store, stored_factor
from zoo import Zoo, ZooError
from zoo._probes.cache import ResultCache
from zoo._store import integrity
from zoo._store.store import Store

USES = {
    "session": lambda zoo: zoo.session("net"),
    "coverage": lambda zoo: zoo.coverage(["net"], backends=["onnxruntime"]),
    "diff": lambda zoo: zoo.diff("net", backend="reference"),
    "export": lambda zoo: zoo.export("net", "out"),
    "bench": lambda zoo: zoo.bench(["net"], backends=["onnxruntime"]),
    "tune": lambda zoo: zoo.tune("net"),
}

SPLICES = st.tuples(
    st.floats(0, 1),
    st.sampled_from([0, 1, 1, 8, 10**6]),
    st.binary(max_size=2)
    | st.sampled_from([b"a", b"9", b"/", b"\\u0000", b"\\ud800", b"[" * 9999]),
)
with_one_store = settings(max_examples=60, suppress_health_check=list(HealthCheck))


@pytest.fixture
def source(own_store, tmp_path_factory):
    source = fill_store(own_store, tmp_path_factory)
    assert integrity.changed_file(Store(own_store).get("net")) is None
    return source


def flip_a_bit(path):
    """Keeps the size, and even the time."""
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def spliced(content, splice):
    at, length, new = int(splice[0] * len(content)), *splice[1:]
    return content[:at] + new + content[at + length :]


@pytest.mark.parametrize("use", USES)
def test_each_use_of_changed_weights_is_refused(source, own_store, use):
    flip_a_bit(*own_store.glob("objects/*/model.onnx.data"))
    with pytest.raises(ZooError, match=r"model\.onnx\.data of net .* has changed"):
        USES[use](Zoo())


@pytest.mark.parametrize("file", ["model.onnx", "model/test_data_set_0/output_0.pb"])
def test_a_change_is_not_blamed_on_a_backend_and_an_import_repairs_it(source, own_store, file):
    flip_a_bit(*own_store.glob(f"objects/*/{file}"))
    with pytest.raises(ZooError, match=f"{file} of net .* has changed"):
        USES["coverage"](Zoo())

    Zoo().import_model("net")
    assert integrity.changed_file(Store(own_store).get("net"), by_content=True) is None
    assert stored_factor(own_store) == 2


def test_weights_are_read_once_after_a_move_and_then_left_alone(source, own_store, monkeypatch):
    read, file_hash = [], integrity.file_hash
    monkeypatch.setattr(integrity, "file_hash", lambda p: read.append(p.name) or file_hash(p))
    moved = Store(Path(shutil.copytree(own_store, "moved")))
    for _ in range(3):
        integrity.intact_model(moved.get("net"))
    assert read.count("model.onnx.data") == 1


@pytest.mark.parametrize(
    "pattern", ["models/*", "objects/*/cases.json", "objects/*/contents.json", "cache/intact/*"]
)
@with_one_store
@given(splice=SPLICES)
def test_a_garbled_document_is_at_worst_an_error(source, own_store, pattern, splice):
    path, objects = next(own_store.glob(pattern)), set(own_store.glob("objects/*"))
    whole = path.read_bytes()
    path.write_bytes(spliced(whole, splice))
    try:
        with warnings.catch_warnings(action="ignore"):
            Zoo().list_models()
            with suppress(ZooError):
                Zoo().model("net")
                integrity.intact_model(Store(own_store).get("net"))
            if Store(own_store).readable("net") is None:
                Store(own_store).remove_unused()
        assert set(own_store.glob("objects/*")) == objects
    finally:
        path.write_bytes(whole)


@with_one_store
@given(splice=SPLICES)
def test_a_garbled_result_is_measured_again(own_store, splice):
    cache, result = ResultCache(Store(own_store)), {"status": "ok", "detail": "à 0.25"}
    cache.put("key", result)
    (path,) = own_store.glob("cache/coverage/*.json")
    path.write_bytes(spliced(path.read_bytes(), splice))
    assert cache.get("key", dict[str, str]) in (None, result)
