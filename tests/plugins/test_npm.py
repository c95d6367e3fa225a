"""Where an npm package is looked for, and what is said without it."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from support.command_line import zoo
from zoo._plugins.choice import choose
from zoo._runtime.availability import found_for, start_backend
from zoo.plugin import BackendSpec, Unavailable
from zoo_plugins.npm import find_package, install_command

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the folders are Linux's")
NAME = "@acme/tool"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """It has a Node that is never started, and no package."""
    (tmp_path / "node/bin").mkdir(parents=True)
    (tmp_path / "node/bin/node").touch(0o755)
    (tmp_path / "app/src").mkdir(parents=True)
    (tmp_path / ".npmrc").write_text("fund=false\nprefix = ~/mine\n")
    monkeypatch.chdir(tmp_path / "app/src")
    for name in ("XDG_DATA_HOME", "NPM_CONFIG_PREFIX", "npm_config_prefix"):
        monkeypatch.delenv(name, raising=False)
    for name, folder in {"HOME": "", "PATH": "node/bin", "NODE_PATH": "listed"}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))


def install(modules, version="2.0.0", name=NAME):
    (modules / name).mkdir(parents=True, exist_ok=True)
    (modules / name / "package.json").write_text(json.dumps({"version": version}))
    return (modules / name).resolve()


def test_the_nearest_copy_is_taken(tmp_path):
    words = shlex.split(install_command(NAME))
    own = Path(words[words.index("--prefix") + 1], "node_modules")
    farther = ["node/lib/node_modules", "mine/lib/node_modules", own, "listed", "app/node_modules"]
    for modules in farther:
        folder = install(tmp_path / modules)
        assert find_package(NAME).folder == folder


def test_another_users_folder_above_the_working_directory_is_passed_over(tmp_path, monkeypatch):
    install(modules := tmp_path / "node_modules")
    assert find_package(NAME).version == "2.0.0"
    if os.getuid() == 0:
        os.chown(modules, 4321, -1)
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    with pytest.raises(Unavailable, match="not installed"):
        find_package(NAME)


def test_a_copy_that_is_too_old_is_passed_over(tmp_path):
    install(tmp_path / "app/node_modules", "1.9.0")
    with pytest.raises(Unavailable, match=r"is 1\.9\.0, and 1\.10 or later"):
        find_package(NAME, "1.10")
    install(tmp_path / "listed", "1.10.0-dev.3")
    assert find_package(NAME, "1.10").version == "1.10.0-dev.3"


def test_without_node_it_says_so(tmp_path):
    install(tmp_path / "listed")
    (tmp_path / "node/bin/node").unlink()
    with pytest.raises(Unavailable, match=r"Node\.js"):
        find_package(NAME)


def test_a_backend_that_is_not_installed_needs_no_worker():
    info, _ = start_backend(None, choose(BackendSpec, "onnxruntime-web"))
    assert (info.available, info.hint) == (False, install_command("onnxruntime-web"))


def test_another_version_is_another_key_of_the_cache(tmp_path):
    spec, stamps = choose(BackendSpec, "onnxruntime-web").spec, set()
    for version in ("1.40.0", "1.40.0", "1.41.0"):
        install(tmp_path / "listed", version, "onnxruntime-web")
        stamps.add(found_for(spec))
    assert len(stamps) == 2


def test_zoo_backends_prints_the_command_on_one_line(monkeypatch):
    spec = choose(BackendSpec, "onnxruntime-web")
    monkeypatch.setattr("zoo._runtime.availability.all_backends", lambda: [spec])
    lines = zoo("backends", env={"COLUMNS": "60"}).out.splitlines()
    assert f"  {install_command('onnxruntime-web')}" in lines
    assert "--ignore-scripts" in lines[-1]
