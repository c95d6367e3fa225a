"""The limit on how much more a file may stand for than it holds."""

import zipfile

from zoo.plugin import ZooError

MAX_GROWTH = 200
"""Weights hardly compress at all, and few are shared by this many layers."""
ALWAYS_ALLOWED_BYTES = 1 << 30


def check_expansion(what: str, stored: int, expanded: int, hint: str) -> None:
    """`what` starts the message, as in "a.zip unpacks to". Both sizes are in bytes."""
    limit = max(ALWAYS_ALLOWED_BYTES, MAX_GROWTH * stored)
    if expanded > limit:
        basis = f" for {stored:,} bytes on disk" if stored else ""
        raise ZooError(f"{what} more than {limit >> 20:,} MB, the limit{basis}", hint)


def check_zip_expansion(archive: zipfile.ZipFile, file: str, size: int) -> None:
    hint = "save it again without compression"
    # zipfile would unpack these whole, whatever size they declare.
    if any(i.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA) for i in archive.infolist()):
        raise ZooError(f"{file} is compressed with bzip2 or LZMA, which torch cannot read", hint)
    unpacked = sum(info.file_size for info in archive.infolist())
    check_expansion(f"{file} unpacks to", size, unpacked, hint)
