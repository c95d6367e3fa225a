"""What a trial found. Results are lines of JSON, and a later line replaces an earlier one."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from .subjects import Subject

Status = Literal["verified", "wrongly verified", "not rechecked", "not imported", "not built"]


class StoredGraph(Struct, frozen=True):
    path: str
    importer: str
    dims: dict[str, tuple[int, int | None]]
    shape: tuple[int | str | None, ...]
    """That of the first input."""
    has_cache: bool
    steps: dict[str, int] = {}
    uncovered: str | None = None
    """Why the proof does not reach from the picture to the answer."""


class Recheck(Struct, frozen=True):
    compared: int
    difference: str | None = None


class Result(Struct, frozen=True):
    model_type: str
    task: str
    status: Status
    cause: str = ""
    graph: StoredGraph | None = None
    positions: int | None = None
    """The longest input that the config allows, to tell a narrowed length from a whole one."""
    rechecks: int = 0
    cpu_seconds: float = 0.0


def read_results(file: Path) -> dict[Subject, Result]:
    lines = file.read_bytes() if file.exists() else b""
    results = msgspec.json.Decoder(Result).decode_lines(lines)
    return {Subject(result.model_type, result.task): result for result in results}


def add_result(file: Path, result: Result) -> None:
    with file.open("ab") as lines:
        lines.write(msgspec.json.encode(result) + b"\n")
