"""The parts of the docs that are written from the code."""

import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operator_tables.py"))


def test_the_operator_tables_are_those_of_the_code():
    pages = {path.name: path.read_text(encoding="utf-8") for path in SCRIPT["DOCS"].glob("*.md")}
    stale = [name for name, page in pages.items() if SCRIPT["filled"](page) != page]
    assert not stale, "run `python scripts/operator_tables.py`"
    for name in SCRIPT["TABLES"]:
        assert any(f"<!-- operators:{name} -->" in page for page in pages.values())
