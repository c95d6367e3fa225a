"""Reading a zip's member in bounded memory, whatever its compression.

zipfile unpacks all that a block of bzip2 or LZMA holds at once, which may be gigabytes for a few
bytes, and only then looks at the size that the member declares.
"""

import bz2
import copy
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from typing import IO

PIECE_BYTES = 1 << 20


def member_pieces(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    if info.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        with archive.open(info) as stream:
            yield from pieces_of(stream)
        return
    as_stored = copy.copy(info)
    as_stored.compress_type, as_stored.file_size = zipfile.ZIP_STORED, info.compress_size
    del as_stored.CRC  # It is that of the unpacked bytes.
    left, checksum = info.file_size, 0
    with archive.open(as_stored) as packed, _unpacking(packed, info) as unpacked:
        while left and (piece := unpacked.read(min(left, PIECE_BYTES))):
            left, checksum = left - len(piece), zlib.crc32(piece, checksum)
            yield piece
    if left or checksum != info.CRC:
        raise zipfile.BadZipFile(f"{info.filename} is not what the archive declares")


def pieces_of(stream: IO[bytes]) -> Iterator[bytes]:
    while piece := stream.read(PIECE_BYTES):
        yield piece


def _unpacking(packed: IO[bytes], info: zipfile.ZipInfo) -> BufferedIOBase:
    if info.compress_type == zipfile.ZIP_BZIP2:
        return bz2.BZ2File(packed)
    # APPNOTE 5.8.8: a version and a length, then the coder's settings and its dictionary's size.
    header = packed.read(9)
    settings, dictionary = int.from_bytes(header[4:5]), int.from_bytes(header[5:], "little")
    coder = {
        "id": lzma.FILTER_LZMA1,
        "lc": settings % 9,
        "lp": settings // 9 % 5,
        "pb": settings // 45,
        "dict_size": min(dictionary, info.file_size),
    }
    return lzma.LZMAFile(packed, format=lzma.FORMAT_RAW, filters=[coder])
