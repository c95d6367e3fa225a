"""A report as a JSON file."""

import codecs
import json
from collections import Counter
from os import PathLike
from pathlib import Path

import msgspec

from zoo._base.documents import decode_document, read_at_most
from zoo._base.errors import ZooError
from zoo._base.wording import harmless_json
from zoo._report.report import CoverageReport

MAX_MEGABYTES = 512

_HINT = "`zoo coverage report -o FILE.json` writes a report that can be read again"


def report_json(report: CoverageReport) -> str:
    """Indented, so that a change to a committed baseline can be reviewed."""
    text = msgspec.json.format(msgspec.json.encode(report)).decode()
    return harmless_json(text) + "\n"


def read_report(path: str | PathLike[str]) -> CoverageReport:
    file = Path(path).expanduser()
    try:
        content = read_at_most(file, MAX_MEGABYTES, "a report", _HINT)
    except OSError as error:
        raise ZooError(f"cannot read the report {path}: {error.strerror}", _HINT) from error
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # From PowerShell's `>`.
        content = content.decode("utf-16", "replace").encode()
    try:
        report = decode_document(content, file, CoverageReport, _HINT)
    except ZooError as error:
        if error.hint == _HINT and b'"backends"' not in content:
            message = f"{file} is damaged, or no coverage report in JSON: {error.__cause__}"
            raise ZooError(message, _HINT) from error
        raise
    if fault := _contradiction(report):
        raise ZooError(f"{file} is damaged: {fault}", _HINT)
    return report


def holds_only_a_report(file: Path) -> bool:
    """Whether a new report can take its place, with nothing lost that someone added."""

    def is_within(written: object, read: object) -> bool:
        if isinstance(written, dict) and isinstance(read, dict):
            return all(
                key in read and is_within(value, read[key]) for key, value in written.items()
            )
        if isinstance(written, list) and isinstance(read, list):
            return all(map(is_within, written, read))
        return True

    try:
        read = json.loads(report_json(read_report(file)))
        return is_within(json.loads(file.read_bytes()), read)
    except (ZooError, OSError, ValueError, RecursionError):
        return False


def _contradiction(report: CoverageReport) -> str | None:
    ids = Counter(backend.id for backend in report.backends)
    if repeated := [id for id, count in ids.items() if count > 1]:
        return f"it lists the backend {repeated[0]!r} twice"
    for model in report.models:
        if strays := model.results.keys() - ids.keys():
            return f"{model.name!r} has a result on {min(strays)!r}, which it does not list"
    return None
