"""Writing a report to the file that -o names."""

import tempfile
from pathlib import Path

from zoo import UsageError, ZooError
from zoo._base.documents import replace_file
from zoo._cli.terminal import tell
from zoo._store.store import default_home


def require_writable(file: Path) -> None:
    if file.is_dir():
        raise UsageError(f"{file} is a folder", f"name a file, such as {file / 'report.html'}")
    if not _is_stream(file):
        nearest = next(folder for folder in file.resolve().parents if folder.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise _unwritable(file, error) from error


def write_output(file: Path, content: bytes) -> None:
    from zoo._base.outputs import remember_output

    try:
        if _is_stream(file):
            file.write_bytes(content)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(file, content)
            remember_output(default_home(), file)
    except OSError as error:
        raise _unwritable(file, error) from error
    tell("note", f"wrote {file}")


def _is_stream(file: Path) -> bool:
    """A pipe or a device, which must not be replaced by a file."""
    return file.exists() and not file.is_file()


def _unwritable(file: Path, error: OSError) -> ZooError:
    return ZooError(f"cannot write {file}: {error.strerror}", "give -o another path")
