"""Reading a .params file: the list of named arrays that `mx.nd.save` writes."""

import math
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
import numpy.typing as npt

from zoo.plugin import ZooError, check_expansion

Array = npt.NDArray[Any]
Sizes = tuple[int, ...]

MAGIC = struct.pack("<Q", 0x112)
DTYPES: dict[int, np.dtype[Any]] = dict(
    enumerate(
        map(
            np.dtype,
            [
                *["f4", "f8", "f2", "u1", "i4", "i1", "i8", "?", "i2", "u2", "u4", "u8"],
                ml_dtypes.bfloat16,
            ],
        )
    )
)
"""By MXNet's type flag."""

_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2
_MOST_AXES = 32


@dataclass(frozen=True)
class Stored:
    """An array that stays in its file until it is needed."""

    shape: Sizes
    dtype: np.dtype[Any]
    read: Callable[[], Array]


def read_params(path: Path, file: str) -> dict[str, Stored]:
    """The arrays by name, without `arg:` and `aux:`."""
    with path.open("rb") as stream:
        if (start := stream.read(len(MAGIC))) != MAGIC[: len(start)]:
            raise ZooError(
                f"{file} is not an MXNet .params file",
                "download it again, or save the model with `export` or `save_checkpoint`",
            )
        reader = _Reader(path, file, stream)
        reader.numbers("Q")
        arrays = [reader.array() for _ in range(reader.count())]
        names = [
            reader.take(reader.count()).decode(errors="replace") for _ in range(reader.count())
        ]
    if arrays and not names:
        raise ZooError(f"the arrays of {file} have no names", "save them as a dict, not a list")
    if len(names) != len(arrays):
        raise reader.damaged(f"it has {len(arrays)} arrays and {len(names)} names")
    full = sum(math.prod(each.shape) * each.dtype.itemsize for each in arrays if each is not None)
    hint = "save them with `tostype('default')`"
    check_expansion(f"the sparse arrays of {file} take", path.stat().st_size, full, hint)
    return {
        name[4:] if name.startswith(("arg:", "aux:")) else name: array
        for name, array in zip(names, arrays, strict=True)
        if array is not None
    }


class _Reader:
    def __init__(self, path: Path, file: str, stream: BinaryIO) -> None:
        self._path, self._file, self._stream = path, file, stream
        self._size = path.stat().st_size

    def damaged(self, reason: str) -> ZooError:
        return ZooError(
            f"{self._file} is truncated or damaged: {reason}", "download or copy it again"
        )

    def take(self, size: int) -> bytes:
        self._expect(size)
        return self._stream.read(size)

    def numbers(self, layout: str) -> Sizes:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def count(self) -> int:
        (count,) = self.numbers("Q")
        self._expect(count)
        return count

    def array(self) -> Stored | None:
        """None for an array that was never given a value."""
        (version,) = self.numbers("I")
        (storage,) = self.numbers("i") if version in (_V2, _V3) else (_DENSE,)
        if storage not in (-1, _DENSE, _ROW_SPARSE, _CSR):
            raise self.damaged(f"an array has the unknown storage type {storage}")
        kept = self._shape() if storage > _DENSE else None
        # The oldest arrays have no mark, and start with their rank.
        shape = self._shape() if version in (_V1, _V2, _V3) else self._sizes(version, "I")
        if shape is None or (not shape and version != _V3):
            return None
        self.numbers("ii")  # The device.
        dtype = self._dtype()
        if kept is None:
            return self._values(shape, dtype)
        layouts = [(self._dtype(), self._shape() or ()) for _ in range(storage)]
        values = self._values(kept, dtype)
        indices = [self._values(sizes, kind) for kind, sizes in layouts]
        return Stored(shape, dtype, lambda: self._densified(shape, values, indices))

    def _densified(self, shape: Sizes, values: Stored, indices: list[Stored]) -> Array:
        dense, places = np.zeros(shape, values.dtype), [each.read() for each in indices]
        if 0 in values.shape:
            return dense
        try:
            if len(places) == _CSR:
                places[0] = np.repeat(np.arange(shape[0]), np.diff(places[0]))
            dense[tuple(places)] = values.read()
        except (IndexError, ValueError):
            raise self.damaged("the indices of a sparse array do not fit it") from None
        return dense

    def _shape(self) -> Sizes | None:
        (rank,) = self.numbers("i")
        return None if rank == -1 else self._sizes(rank, "q")

    def _sizes(self, rank: int, kind: str) -> Sizes:
        if not 0 <= rank <= _MOST_AXES or min(sizes := self.numbers(kind * rank), default=0) < 0:
            raise self.damaged(f"there is no array at byte {self._stream.tell():,}")
        return sizes

    def _dtype(self) -> np.dtype[Any]:
        (flag,) = self.numbers("i")
        if flag not in DTYPES:
            raise self.damaged(f"an array has the unknown type {flag}")
        return DTYPES[flag]

    def _values(self, shape: Sizes, dtype: np.dtype[Any]) -> Stored:
        path, offset, size = self._path, self._stream.tell(), math.prod(shape) * dtype.itemsize
        self._expect(size)
        self._stream.seek(size, os.SEEK_CUR)

        def read() -> Array:
            return np.fromfile(path, np.uint8, size, offset=offset).view(dtype).reshape(shape)

        return Stored(shape, dtype, read)

    def _expect(self, size: int) -> None:
        if self._stream.tell() + size > self._size:
            raise self.damaged(f"it ends early, after {self._size:,} bytes")
