"""Windows' rules for files that are in use, staged as its documentation gives them."""

import errno
import os
from types import SimpleNamespace

import pytest

from zoo._plugins.choice import choose
from zoo._runtime.availability import try_backend
from zoo._store import disk
from zoo._types.specs import BackendSpec


def held(path, *_, **__):
    raise PermissionError(errno.EACCES, "it is being used by another process", str(path))


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(disk, "sys", SimpleNamespace(platform="win32"))


def test_files_are_flushed_before_a_runtime_holds_them(windows, tmp_path, monkeypatch):
    (weights := tmp_path / "model.onnx.data").write_bytes(b"1")
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append(os.fstat(file).st_ino))
    monkeypatch.setattr(disk, "threading", None)
    disk.flush_ahead(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", held)
        disk.flush_tree(tmp_path)
    assert flushed == [weights.stat().st_ino]


def test_a_folder_that_cannot_be_removed_yet_fails_no_work(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", held)
        assert try_backend(choose(BackendSpec, "onnxruntime")).available
