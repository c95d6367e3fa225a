"""zoo.lock: each entry's revision and file hashes, with a sample of what the original computed."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from zoo._base.addresses import masked
from zoo._base.documents import FORMAT, decode_document, read_at_most, replace_file
from zoo._base.errors import ZooError, from_os_error
from zoo._catalog.manifest import MAX_ENTRIES
from zoo._types.model import TensorInfo
from zoo._types.sources import Base

MAX_MEGABYTES = 100
MAX_INPUT_ELEMENTS = 100_000_000
"""What the formula may fill for one case."""

_MEND = "restore it, or delete it and run `zoo lock`"

Shape = Annotated[tuple[Annotated[int, Meta(ge=0, le=2**63 - 1)], ...], Meta(max_length=64)]


class Sample(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A few elements of an expected tensor."""

    shape: Shape
    indices: tuple[int, ...]
    """Positions in the flattened tensor."""
    values: tuple[float | int | bool | str, ...]
    scale: float = 0.0
    """Not read. Older locks have it, and stores know those by a hash of their values."""
    corner: bool = False
    """`shape` is that of the tensor's leading corner, since the whole one was not published."""
    tolerance: float | None = None
    """An absolute tolerance that was published with the values."""


class LockedInput(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Literal `values`, flattened, or else the range that the documented formula fills."""

    dtype: str
    shape: Shape
    values: tuple[float | int | bool | str, ...] | None = None
    low: float = 0.0
    high: float = 0.0


class LockedCase(Struct, frozen=True, kw_only=True):
    graph: str
    inputs: dict[str, LockedInput]
    outputs: dict[str, Sample]


class LockedValues(Struct, frozen=True, kw_only=True):
    reference: str
    """The framework that computed them, with its version."""
    cases: tuple[LockedCase, ...]


class LockedAnswer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    item: str
    """The hash of one of the task's samples, with its settings."""
    tokens: dict[str, tuple[int, ...]] = {}
    answer: Any = None
    """With each large array cut down to its `shape` and some `values`."""


class LockedAnswers(Struct, frozen=True, kw_only=True):
    reference: str
    items: tuple[LockedAnswer, ...]


class Requested(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The keys of an entry that decide which files are used. When they change, a pin is stale."""

    source: str
    revision: str | None = None
    file: str | None = None
    task: str | None = None
    importer: str | None = None
    tokenizer: str | None = None
    inputs: tuple[TensorInfo, ...] = ()


class Pin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    entry: Requested
    revision: str
    importer: str
    task: str | None = None
    files: dict[str, str]
    model_files: tuple[str, ...] = ()
    """Those that the importer reads. The values hold wherever these have the same hashes."""
    tokenizer_revision: str | None = None
    tokenizer_files: dict[str, str] = {}
    base: Base | None = None
    values: LockedValues | None = None
    answers: LockedAnswers | None = None
    """They hold only where all the files have the same hashes, the tokenizer's too."""
    importer_revision: int | None = None
    """The first release wrote none, and did not read all the settings of a sentence model."""


class _Lock(Struct, kw_only=True):
    format: int = FORMAT
    models: dict[str, Pin] = {}


class PinnedFiles(Struct, frozen=True):
    """The part of a pin that `zoo list` needs. Its values take far longer to read."""

    revision: str
    files: dict[str, str]
    tokenizer_files: dict[str, str] = {}
    base: Base | None = None


class _LockedFiles(Struct):
    models: dict[str, PinnedFiles] = {}


def read_pinned_files(path: Path) -> Mapping[str, PinnedFiles | Pin]:
    """If the file is at fault, `read_lock` says how."""
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        content = read_at_most(path, MAX_MEGABYTES, "a zoo.lock", _MEND) if path.is_file() else b""
        return msgspec.json.decode(content, type=_LockedFiles).models
    return read_lock(path)


def changed_keys(pin: Pin, requested: Requested) -> list[str]:
    pinned, keys = _masked(pin).entry, Requested.__struct_fields__
    return [key for key in keys if getattr(pinned, key) != getattr(requested, key)]


def _masked(pin: Pin) -> Pin:
    """A lock that an earlier zoo wrote may spell out a query."""
    source, tokenizer = pin.entry.source, pin.entry.tokenizer
    entry = structs.replace(
        pin.entry, source=masked(source), tokenizer=tokenizer and masked(tokenizer)
    )
    return structs.replace(pin, entry=entry)


def values_for(pins: list[Pin], files: dict[str, str], task: str | None) -> LockedValues | None:
    """Values computed from files with these hashes, under whichever name or source."""
    for pin in pins:
        hashes = {name: pin.files.get(name) for name in pin.model_files}
        if pin.values is not None and pin.task == task and hashes == files:
            return pin.values
    return None


def answers_for(pins: list[Pin], files: dict[str, str], task: str | None) -> LockedAnswers | None:
    alike = (pin for pin in pins if (pin.files, pin.task) == (files, task))
    return next((pin.answers for pin in alike if pin.answers), None)


def read_lock(path: Path) -> dict[str, Pin]:
    if not path.exists():
        return {}
    if not path.is_file():
        raise ZooError(f"{path} is not a file", _MEND)
    try:
        return dict(_pins(read_at_most(path, MAX_MEGABYTES, "a zoo.lock", _MEND), path))
    except OSError as error:
        raise from_os_error(error) from error


@lru_cache(maxsize=2)  # Each import of `--all` reads the project's file and the built-in one.
def _pins(content: bytes, path: Path) -> dict[str, Pin]:
    return decode_document(content, path, _Lock, _MEND).models


def write_lock(path: Path, pins: dict[str, Pin]) -> None:
    models = {
        name: _formatted_pin(msgspec.json.encode(_masked(pins[name]))) for name in sorted(pins)
    }
    lock = {"format": FORMAT, "models": models}
    content = f"{_formatted(lock)}\n".encode()
    if len(content) > MAX_MEGABYTES << 20:
        raise ZooError(
            f"{path} would be larger than the {MAX_MEGABYTES} MB that a zoo.lock may be",
            "divide the models among several folders, each with its zoo.yaml",
        )
    try:
        replace_file(path, content)
    except OSError as error:
        raise ZooError(
            f"cannot write {path}: {error.strerror}", "check the folder's permissions and space"
        ) from error


@lru_cache(maxsize=MAX_ENTRIES)  # `zoo lock` writes the whole file after each entry.
def _formatted_pin(encoded: bytes) -> bytes:
    return _formatted(msgspec.json.decode(encoded), "    ").encode()


def _formatted(value: Any, indent: str = "") -> str:
    """JSON with each list of numbers on one line, for a short lock and small diffs."""
    if isinstance(value, bytes):  # Formatted already.
        return value.decode()
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{_formatted(key)}: {_formatted(v, inner)}" for key, v in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and any(isinstance(item, dict) for item in value):
        return "[\n" + ",\n".join(inner + _formatted(v, inner) for v in value) + f"\n{indent}]"
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
