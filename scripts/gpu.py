"""`make gpu`: the GPU tests, then the GPU benchmark, from this checkout and with no network.

zoo itself need not be installed. Arguments go to the benchmark; with `--device cpu` both run on
small models on the CPU, which checks only their own code.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_known_args()[0].device
    with tempfile.TemporaryDirectory() as site:
        register_plugins(Path(site))
        roots = [site, *(str(ROOT / name) for name in ("registry", "importers", "plugins"))]
        os.environ["PYTHONPATH"] = os.pathsep.join(
            [*roots, *filter(None, [os.getenv("PYTHONPATH")])]
        )
        os.environ |= {"HF_HUB_OFFLINE": "1", "ZOO_TEST_DEVICE": device}
        commands = (
            ["-m", "pytest", "--confcutdir=tests/gpu", "tests/gpu"],
            ["benchmarks/gpu.py", *sys.argv[1:]],
        )
        codes = [subprocess.call([sys.executable, *command], cwd=ROOT) for command in commands]
    return int(any(codes))


def register_plugins(site: Path) -> None:
    """The built-in plugins are found by entry points, which only an installation writes."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    name, version = project["name"], project["version"]
    if any(distributions(name=name)):
        return
    (folder := site / f"{name.replace('-', '_')}-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    points = [f"{key} = {module}" for key, module in project["entry-points"]["zoo"].items()]
    (folder / "entry_points.txt").write_text("\n".join(["[zoo]", *points]))


if __name__ == "__main__":
    sys.exit(main())
