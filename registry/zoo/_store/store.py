"""The store on disk.

    models/NAME.json   one record a name; replacing it is what publishes a model
    objects/ID/        a model's files, or its cases; never changed once it is there
    staging/ID/        work under way, beside the lock that its process holds
    cache/             results that can be computed again

Modules that only writing needs are imported late, since `zoo list` reads the store too.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from zoo._documents import read_document, write_document
from zoo._errors import ZooError, from_os_error
from zoo._events import warn
from zoo._store.record import Record

if TYPE_CHECKING:
    from filelock import BaseFileLock


def default_home() -> Path:
    if home := os.environ.get("ZOO_HOME"):
        return Path(home).expanduser()
    import platformdirs

    return platformdirs.user_data_path("zoo")


class Store:
    def __init__(self, home: Path) -> None:
        self.home = home.absolute()
        self.cache = self.home / "cache"
        self._models = self.home / "models"
        self._objects = self.home / "objects"
        self._staging = self.home / "staging"

    def get(self, name: str) -> Record | None:
        try:
            return self._read(self._record_path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def readable(self, name: str) -> Record | None:
        """As `get`, but a damaged record counts as none, so that an import can replace it."""
        try:
            return self.get(name)
        except ZooError:
            return None

    def records(self) -> list[Record]:
        """Every model by name. A damaged record is reported, and hides no other."""
        records = []
        for path in self._models.glob("*.json"):
            try:
                records.append(self._read(path))
            except FileNotFoundError:
                continue
            except ZooError as error:
                warn(f"{error.message}; {error.hint}")
        return sorted(records, key=lambda record: record.model.name)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder on the store's own disk, removed afterwards however the work ends."""
        import shutil

        folder = self._staging / os.urandom(8).hex()
        try:
            self._staging.mkdir(parents=True, exist_ok=True)
            with self._writing():
                self._sweep_staging()
                claim = _lock(folder.with_suffix(".lock"))
                claim.acquire()
        except OSError as error:
            raise from_os_error(error) from error
        try:
            folder.mkdir()
            yield folder
        except OSError as error:
            raise from_os_error(error) from error
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            claim.release()
            folder.with_suffix(".lock").unlink(missing_ok=True)

    def publish(self, record: Record) -> Record:
        """Move the record's staged folders in, then make its name point at them.

        The build that it replaces stays until the next one comes, since it may be in use.
        """
        self._models.mkdir(parents=True, exist_ok=True)
        self._objects.mkdir(exist_ok=True)
        with self._writing():
            _delete(self._unused_objects())
            folder = self._adopt(Path(record.model.path))
            stored = _moved(
                record, lambda path: (folder / Path(path).relative_to(record.model.path)).as_posix()
            )
            if record.cases is not None:
                stored = replace(stored, cases=self._adopt(Path(record.cases)).as_posix())
            write_document(self._record_path(record.model.name), stored)
            return self._read(self._record_path(record.model.name))

    def remove(self, name: str) -> None:
        """Drop a name. Its files go with the next `remove_unused`."""
        self._record_path(name).unlink(missing_ok=True)

    def remove_unused(self) -> int:
        """Free superseded builds, and what killed processes left behind."""
        if not self._staging.exists() and not self._objects.exists():
            return 0
        with self._writing():
            return self._sweep_staging() + _delete(self._unused_objects())

    def has(self, name: str) -> bool:
        return self._record_path(name).exists()

    def _adopt(self, folder: Path) -> Path:
        if folder.parent != self._objects:
            folder = folder.rename(self._objects / os.urandom(8).hex())
        elif not folder.exists():
            raise ZooError("the model was removed by another process", "import it again")
        return folder.relative_to(self.home)

    def _unused_objects(self) -> set[Path]:
        # Searching the text also protects the folders of records that cannot be read.
        mentioned = {
            name.decode()
            for path in self._models.glob("*.json")
            for name in re.findall(rb"objects/([0-9a-f]+)", path.read_bytes())
        }
        return {folder for folder in self._objects.glob("*") if folder.name not in mentioned}

    def _sweep_staging(self) -> int:
        from filelock import Timeout

        freed = 0
        for folder in {path.with_suffix("") for path in self._staging.glob("*")}:
            with suppress(Timeout):
                with _lock(folder.with_suffix(".lock")).acquire(blocking=False):
                    freed += _delete({folder})
                folder.with_suffix(".lock").unlink(missing_ok=True)
        return freed

    def _writing(self) -> BaseFileLock:
        return _lock(self.home / "store.lock")

    def _record_path(self, name: str) -> Path:
        # The checksum keeps names apart that a file system would take for one.
        checksum = zlib.crc32(name.encode(errors="surrogateescape"))
        return self._models / f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:80]}-{checksum:08x}.json"

    def _read(self, path: Path) -> Record:
        record = read_document(path, Record, "import that model again with --force")
        home = f"{self.home}{os.sep}"
        record = _moved(record, lambda relative: home + relative)
        return replace(record, cases=record.cases and home + record.cases)


def _moved(record: Record, move: Callable[[str], str]) -> Record:
    graphs = tuple(replace(graph, path=move(graph.path)) for graph in record.model.graphs)
    return replace(record, model=replace(record.model, path=move(record.model.path), graphs=graphs))


def _lock(path: Path) -> BaseFileLock:
    from filelock import FileLock

    return FileLock(path)


def _delete(folders: set[Path]) -> int:
    import shutil

    freed = 0
    for folder in folders:
        freed += sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        shutil.rmtree(folder, ignore_errors=True)
    return freed
