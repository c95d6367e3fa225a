"""Finds the recordings in an MP3 file, of which libsndfile would silently read only a part.

It stops at the length that the first header states, though files are joined with `cat`. Without
such a header it stops at a guess from the first frame's bit rate. Nor can it be asked
where a recording starts: on bytes that only look like a frame, opening can take minutes.
"""

import io
import re
from collections.abc import Iterator
from typing import IO

_LAYER_3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_MPEG_1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG_2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG_1_RATES = (44_100, 48_000, 32_000, 0)
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}
"""By the header's version bits: MPEG 1, 2 and 2.5."""

_FRAMES_IN_A_ROW = 4
_SEARCHED_BYTES = 2**14
_WIDEST_BIT_RATE_RATIO = 21


class Tail:
    """A file from `start` on, without its name, claiming to be `stretch` times as long."""

    def __init__(self, file: IO[bytes], start: int = 0, stretch: int = 1) -> None:
        self._file, self._start, self._position = file, start, 0
        self._size = file.seek(0, io.SEEK_END) - start
        self._claimed = self._size * stretch

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._claimed)[whence], 0)
        return self._position

    def read(self, count: int) -> bytes:
        if self._position > self._size:  # The decoder looks for a tag at the claimed end.
            data = bytes(max(min(count, self._claimed - self._position), 0))
        else:
            self._file.seek(self._start + self._position)
            data = self._file.read(count)
        self._position += len(data)
        return data


def recordings(file: IO[bytes]) -> Iterator[Tail]:
    """Each has to be decoded before the next is asked for, which starts where that one ended."""
    position = 0
    while (start := _next_frame(file, position)) is not None:
        file.seek(start)
        states_length = re.search(rb"Xing|Info", file.read(44))
        recording = Tail(file, start, 1 if states_length else _WIDEST_BIT_RATE_RATIO)
        yield recording
        position = start + max(recording.tell(), 1)


def _next_frame(file: IO[bytes], position: int) -> int | None:
    while True:
        file.seek(position)
        data = file.read(_SEARCHED_BYTES)
        if data.startswith(b"TAG"):
            position += 128
        elif data.startswith(b"ID3") and len(data) > 10:
            size = sum((byte & 127) << 7 * place for place, byte in enumerate(data[9:5:-1]))
            position += 10 + size
        else:
            starts = (found.start() for found in _LAYER_3_SYNC.finditer(data))
            return next((position + at for at in starts if _starts_frames(data, at)), None)


def _starts_frames(data: bytes, at: int) -> bool:
    for _ in range(_FRAMES_IN_A_ROW):
        if not _LAYER_3_SYNC.match(data, at) or at + 3 > len(data):
            return False
        divisor, fields = _RATE_DIVISORS[data[at + 1] >> 3 & 3], data[at + 2]
        kilobits = (_MPEG_1_KILOBITS if divisor == 1 else _MPEG_2_KILOBITS)[fields >> 4]
        rate = _MPEG_1_RATES[fields >> 2 & 3] // divisor
        if not (kilobits and rate):
            return False
        at += (144_000 if divisor == 1 else 72_000) * kilobits // rate + (fields >> 1 & 1)
    return True
