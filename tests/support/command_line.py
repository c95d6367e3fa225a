"""Running the real `zoo` command, and installing plugins for it to find."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def zoo(*arguments, cwd=None, env=None, expect=0):
    """Run a command in a process of its own. `expect` is its exit code, or None for any."""
    done = subprocess.run(
        [sys.executable, "-m", "zoo", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        timeout=900,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return Finished(done.returncode, done.stdout, done.stderr)


def install_plugin(site: Path, name: str, source: str, version: str = "1.0") -> dict[str, str]:
    """Write a distribution whose module `name` is a plugin. Gives the environment that finds it."""
    metadata = site / f"{name}-{version}.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text(f"[zoo]\n{name} = {name}\n")
    (site / f"{name}.py").write_text(textwrap.dedent(source))
    return {"PYTHONPATH": str(site)}


def hide_modules(site: Path, *names: str) -> dict[str, str]:
    """An environment in which these modules cannot be imported, as in the base install."""
    site.mkdir(parents=True, exist_ok=True)
    lines = "".join(f"sys.modules[{name!r}] = None\n" for name in names)
    (site / "sitecustomize.py").write_text(f"import sys\n{lines}")
    return {"PYTHONPATH": str(site)}
