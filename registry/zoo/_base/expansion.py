"""The limit on how much more a file may stand for than it holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo._base.errors import ZooError

if TYPE_CHECKING:
    import zipfile

MAX_GROWTH = 200
"""Weights hardly compress at all, and few are shared by this many layers."""
ALWAYS_ALLOWED_BYTES = 1 << 30

_SAVE_AGAIN = "save it again without compression"


def check_expansion(what: str, stored: int, expanded: int, hint: str) -> None:
    """`what` starts the message, as in "a.zip unpacks to". Both sizes are in bytes."""
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * stored)
    if expanded > limit:
        basis = f" for {stored:,} bytes on disk" if stored else ""
        raise ZooError(f"{what} more than {limit >> 20:,} MB, the limit{basis}", hint)


def check_zip_expansion(archive: zipfile.ZipFile, file: str, size: int) -> None:
    """Both checks, for a whole archive of `size` bytes."""
    check_zip_methods(archive.infolist(), file)
    unpacked = sum(info.file_size for info in archive.infolist())
    check_expansion(f"{file} unpacks to", size, unpacked, _SAVE_AGAIN)


def check_zip_methods(members: list[zipfile.ZipInfo], file: str) -> None:
    """zipfile unpacks these whole, whatever size they declare. torch and numpy write neither."""
    import zipfile

    if any(info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA) for info in members):
        raise ZooError(f"{file} is compressed with bzip2 or LZMA, which is not read", _SAVE_AGAIN)
