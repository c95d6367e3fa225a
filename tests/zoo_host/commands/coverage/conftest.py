import pytest

from support.faulty_backends import install_faulty_backend


@pytest.fixture(autouse=True)
def faulty(tmp_path_factory, monkeypatch):
    install_faulty_backend(tmp_path_factory.mktemp("site"), monkeypatch)
