"""Running the real `zoo` command, and installing plugins for it to find."""

import io
import json
import os
import subprocess
import sys
import textwrap
import warnings
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from zoo._cli.main import run


@dataclass(frozen=True)
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def zoo(*arguments, cwd=None, env=None, expect=0):
    """Run a command. `expect` is its exit code, or None for any.

    It runs in this process, whose workers start warm. It gets a process of its own where
    `env` has a variable that Python reads only as it starts.
    """
    arguments, env = [str(argument) for argument in arguments], env or {}
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    is_apart = any(path not in sys.path for path in paths if path)
    is_apart = is_apart or any(name.startswith(("PYTHON", "LC_", "LANG")) for name in env)
    done = (_run_apart if is_apart else _run_here)(arguments, cwd, env)
    assert "Traceback" not in done.err, done.err
    assert expect in (None, done.code), f"exit {done.code}\n{done.out}{done.err}"
    return done


def _run_apart(arguments, cwd, env):
    done = subprocess.run(
        [sys.executable, "-m", "zoo", *arguments],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | env,
        timeout=900,
    )
    return Finished(done.returncode, done.stdout, done.stderr)


def _run_here(arguments, cwd, env):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.chdir(cwd or ".")
        patch.setattr(warnings, "showwarning", lambda text, *_: print(text, file=sys.stderr))
        for name, value in env.items():
            patch.setenv(name, str(value))
        code = run(arguments)
    out.flush(), err.flush()
    return Finished(code, *(stream.buffer.getvalue().decode() for stream in (out, err)))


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
