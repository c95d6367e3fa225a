"""The store on disk.

    models/NAME.json   one record a name and project; replacing it is what publishes a model
    objects/ID/        a model's files, or its cases; never changed once it is there
    staging/ID/        work under way
    downloads/         what sources have fetched
    cache/             results that can be computed again
    written/           the hash of each file that `-o` wrote, by its path
    store.lock         held while a name or an object changes
    leases.lock        which objects the running commands use
    untidy             there while some object may have no name, so that most imports need not look

Modules that only writing needs are imported late, since `zoo list` reads the store too.
"""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from zoo._base.documents import FORMAT, NewerFormat, write_document
from zoo._base.errors import ZooError, from_os_error
from zoo._base.events import warn
from zoo._store.ownership import entry_behind, entry_stamp, meant_by
from zoo._store.record import (
    MEND,
    RECORD_NAME,
    Record,
    StoredFile,
    Summary,
    decode_record,
    without_secrets,
)

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from zoo._catalog.catalog import Catalog


def default_home() -> Path:
    if home := os.environ.get("ZOO_HOME"):
        return Path(home).expanduser()
    import platformdirs

    return platformdirs.user_data_path("zoo")


class Store:
    """Names mean what they mean in `project`."""

    def __init__(self, home: Path, project: Catalog | None = None) -> None:
        self.home, self._project = home.absolute(), project
        self.cache = self.home / "cache"
        self._models = self.home / "models"
        self._objects = self.home / "objects"
        self._staging = self.home / "staging"
        self._untidy = self.home / "untidy"

    def get(self, name: str) -> Record | None:
        path = self._path_of(name)
        if (content := _content(path)) is None:
            return None
        record = self._decode(content, path)
        if record.model.name != name:
            raise ZooError(f"{path} is damaged: it does not describe {name}", MEND)
        return record

    def readable(self, name: str) -> Record | None:
        """As `get`, but a damaged record counts as none, so that an import can replace it."""
        try:
            return self.get(name)
        except NewerFormat:
            raise
        except ZooError:
            return None

    def records(self, mentioning: str = "") -> list[Record]:
        """Every model of every project, by name. A damaged record is reported, and hides no other.

        A search that gives a text which its records hold spares itself decoding most others.
        """
        mentioning = mentioning.partition("?")[0]  # Older records spell a query otherwise.
        plain = re.fullmatch(r"[ !#-\[\]-~]*", mentioning)  # JSON can spell the rest two ways.
        wanted, records = mentioning.encode() if plain else b"", []
        for path in self._models.glob("*.json"):
            try:
                is_ours = RECORD_NAME.fullmatch(path.name)
                if is_ours and (content := _content(path)) is not None and wanted in content:
                    records.append(self._decode(content, path))
            except ZooError as error:
                warn(f"{error.message}; {error.hint}")
        return sorted(records, key=lambda record: record.model.name)

    def namesakes(self, name: str) -> list[Record]:
        """The readable records of this name, whichever project they belong to."""
        return list(self._namesakes(name).values())

    def summaries(self) -> Sequence[Summary | Record]:
        """Every model by name, quickly. If any record is at fault, `records` says how."""
        decode, found = msgspec.json.Decoder(Summary).decode, []
        with suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
            for entry in list(os.scandir(self._models)):
                if RECORD_NAME.fullmatch(entry.name):
                    with open(entry, "rb", buffering=0) as file:  # noqa: PTH123
                        found.append(without_secrets(decode(file.readall())))
            if all(summary.format <= FORMAT for summary in found):
                return sorted(found, key=lambda summary: summary.model.name)
        return self.records()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder on the store's own disk, removed afterwards however the work ends."""
        from zoo._base.scratch import scratch_folder
        from zoo._store.garbage import free_leftovers

        self.require_writable()
        try:
            free_leftovers(self.home)
            with scratch_folder(self._staging) as folder:
                yield folder
        except OSError as error:
            raise from_os_error(error) from error

    def is_writable(self) -> bool:
        return os.access(self._models, os.W_OK)

    def require_writable(self) -> None:
        try:
            self._staging.mkdir(parents=True, exist_ok=True)
            reason = None if os.access(self._staging, os.W_OK) else "it is read-only"
        except OSError as error:
            reason = error.strerror
        if reason is not None:
            raise ZooError(
                f"cannot write to the store {self.home}: {reason}",
                "check its permissions and free space, or point ZOO_HOME at another folder",
            )

    def publish(self, record: Record) -> Record:
        """Move the record's staged folders in, then make its name point at them.

        The build that it replaces stays until the next one comes, since it may be in use.
        """
        from zoo._store.disk import flush, flush_tree
        from zoo._store.garbage import free_unnamed
        from zoo._store.integrity import seal_cases

        self.require_writable()
        record = self.claimed(record)
        path, cases = self._record_path(record.model.name, record.project), record.cases
        folders = {record.model.path: record.contents}
        if cases is not None:
            folders[cases] = {} if Path(cases).parent == self._objects else seal_cases(Path(cases))
        for staged in map(Path, folders):
            if staged.parent != self._objects:
                flush_tree(staged)
        self._models.mkdir(exist_ok=True)
        self._objects.mkdir(exist_ok=True)
        with self._writing():
            self.readable(record.model.name)  # Raises for a record of a newer zoo, which must stay.
            is_tidy = not self._untidy.exists() or free_unnamed(self.home, quietly=True)[1]
            self._untidy.touch()
            is_new = not (earlier := self._path_of(record.model.name)).exists()
            places = {old: self._adopt(Path(old), files) for old, files in folders.items()}
            flush(self._objects)
            folder = places[record.model.path]
            stored = _moved(
                record, lambda old: (folder / Path(old).relative_to(record.model.path)).as_posix()
            )
            write_document(path, replace(stored, cases=cases and places[cases].as_posix()))
            if earlier != path:
                earlier.unlink(missing_ok=True)
            flush(self._models)
            if is_tidy and is_new:
                self._untidy.unlink()
            return self._decode(path.read_bytes(), path)

    def claimed(self, record: Record) -> Record:
        """The record as this project would publish it."""
        project = self._project
        if project is None or (entry := entry_behind(project, record.model.name)) is None:
            return replace(record, project=None, entry_stamp=None)
        return replace(record, project=project.id, entry_stamp=entry_stamp(entry))

    def remove(self, name: str) -> None:
        """Drop a name. Its files go with the next `remove_unused`."""
        with self._writing():
            with suppress(OSError):  # Removing is the cure for a full disk.
                self._untidy.touch()
            self._path_of(name).unlink(missing_ok=True)

    def remove_unused(self) -> int:
        """Free superseded builds, stale caches, and what killed processes left behind."""
        from zoo._store.garbage import free_leftovers, free_stale_caches, free_unnamed

        freed = free_leftovers(self.home)
        if self._objects.exists():
            with self._writing():
                unnamed, is_tidy = free_unnamed(self.home)
                if is_tidy:
                    self._untidy.unlink(missing_ok=True)
            freed += unnamed
        return freed + free_stale_caches(self.home)

    def has(self, name: str) -> bool:
        return self._path_of(name).exists()

    def _adopt(self, folder: Path, contents: Mapping[str, StoredFile]) -> Path:
        from zoo._store.integrity import stamp_as_intact

        if folder.parent != self._objects:
            folder = folder.rename(self._objects / os.urandom(8).hex())
            stamp_as_intact(folder, contents)
        elif not folder.exists():
            raise ZooError("the model was removed by another process", "import it again")
        return folder.relative_to(self.home)

    def _writing(self) -> BaseFileLock:
        from filelock import FileLock

        return FileLock(self.home / "store.lock")

    def _path_of(self, name: str) -> Path:
        """Where the record that the name means lies, or else would lie."""
        project = self._project
        own = self._record_path(
            name, project.id if project and entry_behind(project, name) else None
        )
        if own.exists():
            return own
        namesakes, common = self._namesakes(name), self._record_path(name, None)
        if (meant := meant_by(project, namesakes.values())) is not None:
            return next(path for path, record in namesakes.items() if record is meant)
        # One that cannot be read may well be the one that is meant.
        return common if common not in namesakes and common.exists() else own

    def _namesakes(self, name: str) -> dict[Path, Record]:
        found = {}
        for path in self._models.glob(f"{_file_stem(name)}-????????.json"):
            with suppress(ZooError):
                content = _content(path)
                if content and (record := self._decode(content, path)).model.name == name:
                    found[path] = record
        return found

    def _record_path(self, name: str, project: str | None) -> Path:
        # The checksum keeps names apart that a file system would take for one.
        key = name if project is None else f"{project}\0{name}"
        checksum = zlib.crc32(key.encode(errors="surrogateescape"))
        return self._models / f"{_file_stem(name)}-{checksum:08x}.json"

    def _decode(self, content: bytes, path: Path) -> Record:
        record = decode_record(content, path)
        home = f"{self.home}{os.sep}"
        record = _moved(record, lambda relative: home + relative)
        return replace(record, cases=record.cases and home + record.cases)


def _file_stem(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:80]


def _moved(record: Record, move: Callable[[str], str]) -> Record:
    graphs = tuple(replace(graph, path=move(graph.path)) for graph in record.model.graphs)
    return replace(record, model=replace(record.model, path=move(record.model.path), graphs=graphs))


def _content(path: Path) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - there may be thousands
            return file.readall()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise from_os_error(error) from error
