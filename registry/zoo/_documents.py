"""Reading and writing the JSON files that carry a `format`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from zoo._errors import ZooError, from_os_error

FORMAT = 1

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def read_document(path: Path, kind: type[T], hint: str) -> T:
    """Fields that this version does not know are ignored. `hint` says how to mend the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise ZooError(f"{path} has format {version}, from a newer zoo", "upgrade zoo")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ZooError(f"{path} is damaged: {error}", hint) from error
    except (PermissionError, IsADirectoryError) as error:
        raise from_os_error(error) from error


def write_document(path: Path, document: object) -> None:
    replace_file(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    path = path.resolve()
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            partial.chmod(path.stat().st_mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
