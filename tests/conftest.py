import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # Each core has a test already, and idle threads spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
if corpus_folder := os.environ.get("ZOO_TEST_CORPUS"):
    os.environ["ZOO_TEST_CORPUS"] = str(Path(corpus_folder).resolve())

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# These build environments, and run only when named: `make packaging`.
collect_ignore = ["packaging"]


@pytest.fixture(scope="session")
def corpus():
    """The folder of real model files from other projects."""
    if "ZOO_TEST_CORPUS" not in os.environ:
        pytest.skip("ZOO_TEST_CORPUS is not set")
    return Path(os.environ["ZOO_TEST_CORPUS"])


@pytest.fixture(autouse=True)
def own_store(tmp_path_factory, monkeypatch):
    """No test sees the user's store, or another test's."""
    home = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("ZOO_HOME", str(home))
    return home


@pytest.fixture(autouse=True)
def no_project(tmp_path_factory, monkeypatch):
    """The repository's own zoo.yaml is not a test's project."""
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
