"""Reading and writing the JSON files that carry a `format`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from zoo._base.errors import ZooError, from_os_error

FORMAT = 1

T = TypeVar("T")

_CHUNK = 1 << 20


class NewerFormat(ZooError):
    """The file is whole, so nothing may replace it as it would a damaged one."""


class _Versioned(msgspec.Struct):
    format: int


def read_document(path: Path, kind: type[T], hint: str) -> T:
    """Fields that this version does not know are ignored. `hint` says how to mend the file."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise
    except OSError as error:
        raise from_os_error(error) from error
    return decode_document(content, path, kind, hint)


def decode_document(content: bytes, path: Path, kind: type[T], hint: str) -> T:
    try:
        text = content.decode().removeprefix("\ufeff")
        if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise NewerFormat(f"{path} has format {version}, from a newer zoo", "upgrade zoo")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ZooError(f"{path} is damaged: {error}", hint) from error


def write_document(path: Path, document: object) -> None:
    replace_file(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def replace_file(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write a file's new content. Readers see the old or the new, never a part."""
    from zoo._base.scratch import scratch_folder

    path = path.resolve()
    try:
        with scratch_folder(path.parent) as folder:
            yield (partial := folder / path.name)
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                partial.chmod(path.stat().st_mode)
            partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def read_at_most(path: Path, megabytes: int, what: str, hint: str) -> bytes:
    """Raises `OSError` as `open` does. `what` names the kind of file, as in "a zoo.lock"."""
    limit = megabytes << 20
    chunks: list[bytes] = []
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        read = 0  # A pipe tells no size.
        while max(size, read) <= limit:
            if not (chunk := file.read(max(size - read, _CHUNK))):
                return b"".join(chunks)
            chunks.append(chunk)
            read += len(chunk)
    raise ZooError(f"{path} is larger than the {megabytes} MB that {what} may be", hint)
