"""A missing GPU is remembered, and one that appears is noticed."""

import pytest

from support.webgpu import ALLOW, lavapipe
from zoo._plugins.choice import choose
from zoo._probes.cache import ResultCache, installed_backend
from zoo._store.store import Store
from zoo._types.specs import BackendSpec
from zoo._worker.worker import Worker, WorkerDied


@pytest.fixture
def ask(tmp_path):
    """Whether a backend is available, and whether a worker had to say so."""
    cache = ResultCache(Store(tmp_path / "store"))

    def asked(name):
        with Worker(120) as worker:
            info = installed_backend(worker, cache, choose(BackendSpec, name)).info
            return info.available, worker._process is not None

    return asked


def test_no_worker_starts_to_find_again_that_there_is_no_gpu(ask, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert [ask("onnxruntime-cuda") for _ in range(2)] == [(False, True), (False, False)]


def test_a_driver_that_is_installed_later_is_noticed(ask, monkeypatch, tmp_path):
    installed, later = lavapipe()["VK_DRIVER_FILES"], tmp_path / "driver.json"
    monkeypatch.setenv("VK_DRIVER_FILES", str(later))
    monkeypatch.setenv(ALLOW, "1")
    assert ask("onnxruntime-webgpu") == (False, True)
    later.symlink_to(installed)
    assert [ask("onnxruntime-webgpu") for _ in range(2)] == [(True, True), (True, False)]


def test_a_crash_is_not_taken_for_a_missing_gpu(ask, monkeypatch):
    calls = []

    def crash(*arguments):
        calls.append(arguments)
        raise WorkerDied("it crashed", "a hint", "out of memory")

    monkeypatch.setattr(Worker, "call", crash)
    assert [ask("onnxruntime-cuda")[0] for _ in range(2)] == [False, False]
    assert len(calls) == 2
