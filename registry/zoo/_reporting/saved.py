"""A report as a JSON file."""

import re
from os import PathLike
from pathlib import Path

import msgspec

from zoo._documents import read_document
from zoo._errors import ZooError
from zoo._report import CoverageReport

_HINT = "`zoo coverage report -o FILE.json` writes a report that can be read again"
_CONTROLS_THAT_JSON_ALLOWS = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def report_json(report: CoverageReport) -> str:
    """Indented, so that a change to a committed baseline can be reviewed."""
    text = msgspec.json.format(msgspec.json.encode(report)).decode()
    return _CONTROLS_THAT_JSON_ALLOWS.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def read_report(path: str | PathLike[str]) -> CoverageReport:
    try:
        return read_document(Path(path).expanduser(), CoverageReport, _HINT)
    except OSError as error:
        raise ZooError(f"cannot read the report {path}: {error.strerror}", _HINT) from error
