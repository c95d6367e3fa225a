"""A tensor that lies in a file, and is read when its values are needed."""

import math
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from zoo.plugin import ZooError

Floats = npt.NDArray[np.float32]

MOST_AXES = 32
_BAND_ROWS = 32
_COMPARED_AT_ONCE = 1 << 22


@dataclass(frozen=True, kw_only=True)
class StoredTensor:
    """Two that are equal share their bytes, as tied weights do."""

    path: Path
    offset: int
    """In bytes: from the start of the file, or of `member`."""
    dtype: ir.DataType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    member: str | None = None
    """The compressed member of a zip file that holds the tensor."""

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        if 0 in self.shape:
            return 0
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return (last + 1) * int(self.dtype.itemsize)

    def read(self) -> Floats:
        # Read, not mapped: the pages of a mapped file stay in the process's memory.
        raw = np.empty(self.span, np.uint8)
        if self.member is None:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                count = file.readinto(raw.data)
        else:
            raw = np.frombuffer(self._unpacked(self.member), np.uint8)
            count = raw.size
        if count != self.span:
            raise damaged(self.path.name, "it ends in the middle of a tensor")
        dtype = self.dtype.numpy()
        strides = tuple(step * dtype.itemsize for step in self.strides)
        array = np.ndarray(self.shape, dtype, raw, strides=strides)
        return array.astype(np.float32, order="C", copy=False)

    def read_transposed(self) -> Floats:
        matrix = self.read()
        result = np.empty(matrix.shape[::-1], np.float32)
        # A band of rows stays in the cache, where numpy's own transpose misses on every element.
        for row in range(0, len(matrix), _BAND_ROWS):
            result[:, row : row + _BAND_ROWS] = matrix[row : row + _BAND_ROWS].T
        return result

    def holds_same_values(self, other: "StoredTensor") -> bool:
        """For two matrices of one shape."""
        if type(self) is not StoredTensor or type(other) is not StoredTensor:
            return self == other  # Its values are not those in the file.
        step = max(1, _COMPARED_AT_ONCE // self.shape[1])
        return self == other or all(
            np.array_equal(self._rows(row, step).read(), other._rows(row, step).read())
            for row in range(0, self.shape[0], step)
        )

    def _unpacked(self, name: str) -> bytes:
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(name) as member:
                member.seek(self.offset)
                return member.read(self.span)
        except Exception as error:  # zipfile and its decompressors raise a dozen kinds.
            raise damaged(self.path.name, f"{name} cannot be unpacked ({error})") from None

    def _rows(self, first: int, count: int) -> "StoredTensor":
        offset = self.offset + first * self.strides[0] * int(self.dtype.itemsize)
        shape = (min(count, self.shape[0] - first), *self.shape[1:])
        return replace(self, offset=offset, shape=shape)


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def damaged(file: str, reason: str) -> ZooError:
    return ZooError(
        f"{file} is truncated or damaged: {reason}", "delete it, then download or copy it again"
    )
