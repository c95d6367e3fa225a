"""Write the docs' lists of operators from the converters' tables. It needs the `coreml` extra."""

import pkgutil
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
TABLES = {
    "coreml-classical": "zoo_importers.coreml.classical.conversion:MODELS",
    "coreml-export": "zoo_plugins.exporters.coreml.operators:OPERATORS",
    "coreml-networks": "zoo_importers.coreml.networks.conversion:SUPPORTED",
    "coreml-program": "zoo_importers.coreml.program.conversion:OPERATIONS",
    "mxnet": "zoo_importers.mxnet.operators:OPERATORS",
}
_SECTION = re.compile(r"(<!-- operators:([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(name: str) -> str:
    operators = sorted(pkgutil.resolve_name(TABLES[name]), key=lambda n: (n.strip("_").lower(), n))
    rows: dict[str, list[str]] = {}
    for operator in operators:
        rows.setdefault(operator.strip("_")[0].upper(), []).append(f"`{operator}`")
    lines = "".join(f"| {letter} | {', '.join(row)} |\n" for letter, row in rows.items())
    head = f"{len(operators)} names, listed by `python scripts/operator_tables.py`"
    return f"\n| | {head} |\n|---|---|\n{lines}\n"


def filled(page: str) -> str:
    return _SECTION.sub(lambda found: found[1] + table(found[2]) + found[3], page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        if (page := filled(old := path.read_text(encoding="utf-8"))) != old:
            path.write_text(page, encoding="utf-8")
