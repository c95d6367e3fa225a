"""The parts of the manual that are written from the code."""

import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "generate_docs.py"))


def test_the_commands_and_operators_are_those_of_the_code():
    pages = {path: path.read_text(encoding="utf-8") for path in SCRIPT["DOCS"].rglob("*.md")}
    stale = [path.name for path, page in pages.items() if SCRIPT["filled"](page) != page]
    assert not stale, "run `python scripts/generate_docs.py`"
    for name in ("commands", *SCRIPT["OPERATORS"]):
        assert any(f"<!-- generated:{name} -->" in page for page in pages.values())
