import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    """The folder of real model files from other projects."""
    if "ZOO_TEST_CORPUS" not in os.environ:
        pytest.skip("ZOO_TEST_CORPUS is not set")
    return Path(os.environ["ZOO_TEST_CORPUS"]).resolve()


@pytest.fixture(autouse=True)
def own_store(tmp_path_factory, monkeypatch):
    """No test sees the user's store, or another test's."""
    home = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("ZOO_HOME", str(home))
    return home
