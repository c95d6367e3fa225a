"""The file that `zoo run --data` writes, one item after the other."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import msgspec

from zoo._base.documents import replacing
from zoo._base.errors import UsageError, ZooError, error_fields

_LINES_HINT = "write lines of JSON with `-o OUT.jsonl`"


def check_suffix(output: Path) -> None:
    if output.suffix.lower() not in (".jsonl", ".npy") and not _is_device(output):
        raise UsageError(
            f"the answers to --data cannot be written as {output.name}",
            f"{_LINES_HINT}, or vectors as one array with `-o OUT.npy`",
        )


def result_line(result: Any) -> bytes:
    """Of an answer, or of the error that stands in its place."""
    fields = {"result": result}
    if isinstance(result, ZooError):
        fields = {"result": None, "error": error_fields(result)}
    return msgspec.json.encode(fields, enc_hook=_plain) + b"\n"


@contextmanager
def results_file(output: Path) -> Iterator[Callable[[Any], object]]:
    """Gives what writes the next result. The file appears once it is whole."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with nullcontext(output) if _is_device(output) else replacing(output) as path:  # noqa: SIM117
        with path.open("wb") as file:
            if output.suffix.lower() == ".npy":
                yield (rows := _Rows(file)).add
                rows.finish()
            else:
                yield lambda result: file.write(result_line(result))


class _Rows:
    """An .npy file of float32. numpy leaves room in its header for any number of rows."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._shape: tuple[int, ...] | None = None
        self._count = 0
        self._first_fault: ZooError | None = None

    def add(self, result: Any) -> None:
        """An error is a row of NaN."""
        import numpy as np

        if not isinstance(result, ZooError):
            row = _as_row(result)
            if self._shape is None:
                self._start(row.shape)
            if row.shape != self._shape:
                raise UsageError(
                    f"the answers have the shapes {list(self._shape or ())} and {list(row.shape)}, "
                    "so they make no array",
                    f"{_LINES_HINT}; import with `--task sentence-similarity` to pool the tokens",
                )
            self._file.write(row.tobytes())
        elif self._shape is not None:
            self._file.write(np.full(self._shape, np.nan, "<f4").tobytes())
        elif self._first_fault is None:
            self._first_fault = result
        self._count += 1

    def finish(self) -> None:
        if self._shape is None:
            if fault := self._first_fault:
                message = f"no item got an answer, so no array is written: {fault.message}"
                raise ZooError(message, fault.hint)
            self._start(())
        self._file.seek(0)
        self._write_header()

    def _start(self, shape: tuple[int, ...]) -> None:
        import numpy as np

        self._shape = shape
        self._write_header()
        for _ in range(self._count):
            self._file.write(np.full(shape, np.nan, "<f4").tobytes())

    def _write_header(self) -> None:
        import numpy as np

        shape = (self._count, *(self._shape or ()))
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)


def _as_row(result: Any) -> Any:
    import numpy as np

    if isinstance(result, dict) and len(result) == 1:  # The graph's only output.
        (result,) = result.values()
        result = result[0] if np.shape(result)[:1] == (1,) else result
    try:
        row = np.asarray(result)
    except ValueError:
        row = np.asarray(None)
    if row.dtype.kind not in "fiubV" or not row.size:
        raise UsageError("the answers are no vectors, so they make no array", _LINES_HINT)
    if row.dtype.kind in "iu" and np.abs(row).max() > 1 << 24:
        raise UsageError("the answers are integers that float32 cannot hold", _LINES_HINT)
    return row.astype("<f4")


def _plain(value: Any) -> object:
    return [value.real, value.imag] if isinstance(value, complex) else value.tolist()


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file() and not path.is_dir()
