"""What tells one installation of a plugin from the next, for results that are kept."""

import re
import sys
from contextlib import suppress
from pathlib import Path

from zoo._base.hashes import value_hash
from zoo._plugins.declarations import installed_as
from zoo._types.specs import Spec


def installation_of(spec: Spec) -> list[object]:
    """Changes with the target's code, and with each distribution that it requires."""
    required = [_versions(re.split(r"[^\w.-]", text)[0]) for text in spec.requires]
    return [code_stamp(spec.target), required]


def code_stamp(target: str) -> str:
    """Changes when a module, or another of its package, is edited, as while someone works on it."""
    relative = Path(*target.partition(":")[0].split("."))
    for root in sys.path:
        for path in (Path(root, f"{relative}.py"), Path(root, relative, "__init__.py")):
            with suppress(OSError):
                if path.is_file():
                    # A module that is in no package lies among strangers.
                    files = [path] if path.parent == Path(root) else path.parent.rglob("*.py")
                    found = [file.stat() for file in sorted(files) if file.is_file()]
                    return value_hash([[each.st_size, each.st_mtime_ns] for each in found])
    return ""


def _versions(distribution: str) -> list[str]:
    """From the metadata folders, which are slow to parse, and new after each installation."""
    return [
        f"{path} {path.stat().st_mtime_ns}" if isinstance(path, Path) else found.version
        for found in installed_as(distribution)
        for path in [getattr(found, "_path", None)]
    ]
