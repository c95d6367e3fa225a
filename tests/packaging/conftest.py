"""`make packaging`: zoo as users install it, in fresh environments outside the checkout."""

import shutil
import tempfile
from pathlib import Path

import pytest

from support.installing import ROOT, UV, Installation, call


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call(*UV, "build", "--out-dir", folder, ROOT)
    return folder


@pytest.fixture(scope="session")
def wheel(built):
    return next(built.glob("*.whl"))


@pytest.fixture(scope="session")
def sdist(built):
    return next(built.glob("*.tar.gz"))


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own, so that what is uncommitted counts too."""
    folder = tmp_path_factory.mktemp("zoo.git")
    call("git", "init", "--bare", folder)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT, "-C", ROOT]
    call(*git, "add", ".")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    call(*git, *author, "commit", "--no-gpg-sign", "--no-verify", "--message", "Working tree")
    return folder


@pytest.fixture
def fresh():
    """An empty environment. It is removed at once, since pytest would keep hundreds of MB."""
    folder = Path(tempfile.mkdtemp(prefix="zoo-venv-"))
    try:
        yield Installation(folder)
    finally:
        shutil.rmtree(folder)
