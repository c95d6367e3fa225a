"""Finding Node, and a package that npm has installed. zoo installs neither."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

from zoo.plugin import Unavailable


@dataclass(frozen=True)
class Package:
    node: Path
    folder: Path
    """A script loads it with `createRequire(folder + "/package.json")(name)`."""
    version: str


def find_package(name: str, minimum: str = "0") -> Package:
    """The nearest copy of at least that version, or `Unavailable` with the command to install."""
    command = install_command(name)
    if not (node := shutil.which("node")):
        raise Unavailable(f"{name} runs in Node.js (nodejs.org), which is not installed", command)
    older = None
    for modules in _module_folders(Path(node)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            version = json.loads((modules / name / "package.json").read_bytes())["version"]
            if _numbers(version) >= _numbers(minimum):
                return Package(Path(node), (modules / name).resolve(), version)
            older = older or version
    if older:
        raise Unavailable(f"{name} is {older}, and {minimum} or later is needed", hint=command)
    raise Unavailable(f"the npm package {name} is not installed", hint=command)


def install_command(name: str) -> str:
    # Install scripts would download native builds, which nothing here uses.
    words = ["npm", "install", "--ignore-scripts", "--prefix", str(_own_prefix()), f"{name}@latest"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _own_prefix() -> Path:
    """Not under ZOO_HOME, so that one install serves every store."""
    return user_data_path("zoo") / "npm"


def _module_folders(node: Path) -> Iterator[Path]:
    """The project's, those of NODE_PATH, zoo's own, and the global ones."""
    here = Path.cwd()
    yield from filter(_is_ours, (folder / "node_modules" for folder in (here, *here.parents)))
    yield from map(Path, filter(None, os.environ.get("NODE_PATH", "").split(os.pathsep)))
    yield _own_prefix() / "node_modules"
    for prefix in _global_prefixes(node):
        yield prefix / ("node_modules" if os.name == "nt" else "lib/node_modules")


def _is_ours(modules: Path) -> bool:
    """A report runs this code unasked, and anyone can put a folder in a parent such as /tmp."""
    with suppress(OSError):
        return not hasattr(os, "getuid") or modules.lstat().st_uid in (0, os.getuid())
    return False


def _global_prefixes(node: Path) -> Iterator[Path]:
    """Where `npm install --global` writes. Asking npm is slow, and it may look for updates."""
    yield from (Path(v) for k, v in os.environ.items() if k.lower() == "npm_config_prefix" and v)
    with suppress(OSError, ValueError, RuntimeError):
        settings = (Path.home() / ".npmrc").read_text(encoding="utf-8")
        for value in re.findall(r"^\s*prefix\s*=(.+)$", settings, re.MULTILINE):
            yield Path(os.path.expandvars(value.strip().strip("\"'"))).expanduser()
    if os.name == "nt":
        yield from (Path(os.environ.get("APPDATA", node.parent)) / "npm", node.parent)
        return
    # Homebrew's is beside the link to Node, and nvm's beside the program itself.
    yield from (node.parent.parent, node.resolve().parent.parent)
    if node.resolve().parent == Path("/usr/bin"):
        yield Path("/usr/local")  # Debian's and Fedora's.


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
