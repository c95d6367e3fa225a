import pytest

from support.faulty_backends import install_faulty_backend


@pytest.fixture(autouse=True)
def faulty(monkeypatch):
    install_faulty_backend(monkeypatch)
