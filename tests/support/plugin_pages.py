"""Following a page on plugins as its reader would: saving its files, typing its commands."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
# A block is a file when the sentence before it ends with the file's name and a colon.
_FILE = re.compile(
    r"`([\w./-]+)`:\n\n```(?:python|toml|text)\n(.*?)^```$", re.DOTALL | re.MULTILINE
)
_CONSOLE = re.compile(r"^```console\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_INSTALL = "pip install pytest -e ."


def files_of(page):
    return dict(_FILE.findall((DOCS / page).read_text(encoding="utf-8")))


def commands_of(page):
    """Each command, with the output that the page shows for it."""
    typed = "".join(_CONSOLE.findall((DOCS / page).read_text(encoding="utf-8")))
    return [step.partition("\n")[::2] for step in re.split(r"^\$ ", typed, flags=re.MULTILINE)[1:]]


class Reader:
    """A folder with a page's files, and a shell in it."""

    def __init__(self, page, place):
        self.page, self.folder, self._site = page, place / "plugin", place / "site"
        self._exports = []
        for name, text in (files_of("reference/plugins/README.md") | files_of(page)).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8")
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {"PATH": path, "PYTHONPATH": f"{self._site}{os.pathsep}{self.folder}"}

    def install(self):
        """What pip leaves of the project, without the download of a build backend."""
        project = tomllib.loads((self.folder / "pyproject.toml").read_text())["project"]
        name, version = project["name"], project["version"]
        points = "".join(f"{key} = {to}\n" for key, to in project["entry-points"]["zoo"].items())
        metadata = self._site / f"{name.replace('-', '_')}-{version}.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (metadata / "entry_points.txt").write_text(f"[zoo]\n{points}")

    def follow(self, skip=None):
        for command, shown in commands_of(self.page):
            if command == _INSTALL:
                self.install()
            elif command.startswith("export "):
                self._exports.append(command)
            elif command != skip:
                printed = self._type(command)
                # Spacing may differ, and `...` stands for anything.
                parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
                assert re.search(".*".join(parts), " ".join(printed.split())), printed

    def _type(self, command):
        done = subprocess.run(
            ["bash", "-ec", "\n".join([*self._exports, command])],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=self.folder,
            env=os.environ | self.env,
            timeout=600,
        )
        assert done.returncode == 0, f"$ {command}\n{done.stdout}"
        return done.stdout
