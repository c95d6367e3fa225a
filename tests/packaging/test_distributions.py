"""The wheel, the sdist and the repository: what they hold, and that each is enough."""

import email
import tarfile
import zipfile

import pytest
from packaging.requirements import Requirement

from support.installing import EXTRAS, PROJECT, call, check_main_job

PACKAGES = (
    "registry/zoo/",
    "importers/zoo_importers/",
    "plugins/zoo_plugins/",
    "plugins/zoo_coreml/",
)
CATALOGUE = ("zoo.yaml", "zoo.lock")


@pytest.fixture(scope="module")
def source_files(repository):
    files = call("git", "--git-dir", repository, "ls-tree", "-r", "--name-only", "HEAD")
    return {name for name in files.splitlines() if name.startswith(PACKAGES)}


def test_the_wheel_holds_the_packages_with_their_data_and_the_catalogue(wheel, source_files):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    catalogue = {f"zoo/_catalog/builtin/{name}" for name in CATALOGUE}
    assert held == {name.partition("/")[2] for name in source_files} | catalogue
    assert {"zoo/py.typed", "zoo_plugins/tasks/samples/photographs/cat.jpg"} <= held


def test_the_sdist_holds_what_builds_the_wheel_and_no_more(sdist, source_files):
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    beside = {"pyproject.toml", "README.md", "LICENSE", "PKG-INFO", ".gitignore", *CATALOGUE}
    assert held == source_files | beside


def test_all_names_what_the_other_extras_need_and_never_zoo_itself(wheel):
    """A requirement on its own name could be met by a stranger's package."""
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        lines = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    requirements = list(map(Requirement, lines))
    in_all = {one.name for one in requirements if 'extra == "all"' in str(one.marker)}
    others = (text for name, extra in EXTRAS.items() if name != "timm" for text in extra)
    assert in_all == {Requirement(text).name for text in others}
    assert PROJECT["name"] not in {one.name for one in requirements}


@pytest.mark.hub
@pytest.mark.parametrize("origin", ["wheel", "sdist", "repository"])
def test_the_main_job_runs_from_a_fresh_install(origin, fresh, request):
    path = request.getfixturevalue(origin)
    # pip copies files and uv links them, which onnx tells apart. Both must work.
    link_mode = "copy" if origin == "wheel" else "hardlink"
    fresh.install(f"git+{path.as_uri()}" if origin == "repository" else path, link_mode=link_mode)
    check_main_job(fresh)
