"""Files that a command writes where the user says. It replaces only what it wrote itself."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from zoo._documents import replace_file
from zoo._errors import UsageError, ZooError
from zoo._hashing import file_hash, value_hash


def check_not_an_input(output: Path, inputs: Iterable[Path]) -> None:
    """Not even --force allows that."""
    for path in inputs:
        with suppress(OSError):
            if output.samefile(path):
                raise UsageError(
                    f"{output} is an input of this command, and would be overwritten",
                    "choose another path",
                )


def check_replaceable(home: Path, output: Path) -> None:
    """A pipe, a device and an empty file hold nothing to lose."""
    if not output.is_file() or not output.stat().st_size:
        return
    why = "zoo has no record of writing it"
    with suppress(OSError):
        written = _receipt(home, output).read_bytes()
        if written == file_hash(output).encode():
            return
        why = "it has changed since zoo wrote it"
    raise ZooError(
        f"{output} exists, and {why}", "give -o another path, or replace it with --force"
    )


def remember_output(home: Path, output: Path) -> None:
    """With a store that cannot be written, replacing the file will take --force."""
    with suppress(OSError):
        if output.is_file():
            receipt = _receipt(home, output)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            replace_file(receipt, file_hash(output).encode())


def _receipt(home: Path, output: Path) -> Path:
    return home / "written" / value_hash(bytes(output.resolve()))
