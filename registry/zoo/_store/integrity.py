"""Whether a stored model's files are still the ones that were published."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from zoo._base.documents import FORMAT, read_document, write_document
from zoo._base.errors import ZooError, from_os_error
from zoo._base.events import note, warn
from zoo._base.hashes import file_hash, value_hash
from zoo._store.leases import lease
from zoo._store.record import Record, StoredFile
from zoo._types.model import Model

_CASE_INDEX, _CASE_CONTENTS = "cases.json", "contents.json"

ALWAYS_READ_BELOW = 2**20


class _CaseContents(Struct, kw_only=True):
    """These lie beside the cases, since `zoo list` would be slow to read them in each record."""

    format: int = FORMAT
    files: dict[str, StoredFile]


def contents_of(folder: Path) -> dict[str, StoredFile]:
    return {
        path.relative_to(folder).as_posix(): StoredFile(path.stat().st_size, file_hash(path))
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def digest_of(contents: Mapping[str, StoredFile]) -> str:
    """The hash of the graphs and weights, which lie at the top of a model's folder."""
    return value_hash({name: file.sha256 for name, file in contents.items() if "/" not in name})


def seal_cases(folder: Path) -> dict[str, StoredFile]:
    """Write down the hashes of a folder of cases, which may not change from now on."""
    files = {name: file for name, file in contents_of(folder).items() if "/" in name}
    write_document(folder / _CASE_CONTENTS, _CaseContents(files=files))
    return files


def changed_file(record: Record, *, by_content: bool = False, cases: bool = True) -> str | None:
    """A file that is missing or differs. `by_content` also reads large files that look untouched.

    Every use of a model's files starts here, so this is also where they are leased, and where its
    weights lose hard links.
    """
    folder = Path(record.model.path)
    for graph in record.model.graphs:
        if Path(graph.path).parent != folder or Path(graph.path).name not in record.contents:
            return Path(graph.path).name
    try:
        if (changed := _changed_in(folder, record.contents, by_content)) is not None:
            return changed
        return _changed_case(Path(record.cases), by_content) if cases and record.cases else None
    except OSError as error:
        raise from_os_error(error) from error


def intact_model(record: Record, *, cases: bool = True) -> Model:
    if (file := changed_file(record, cases=cases)) is not None:
        import shlex

        name = record.model.name
        raise ZooError(
            f"{file} of {name} is missing from the store or has changed there",
            f"run `zoo import {shlex.quote(name)} --force`",
        )
    return record.model


def _changed_case(folder: Path, by_content: bool) -> str | None:
    from zoo._store.cases import read_index

    lease(folder)
    try:
        index = read_index(folder)
    except ZooError:
        return _CASE_INDEX
    if not (folder / _CASE_INDEX).exists() or not all((folder / c.folder).is_dir() for c in index):
        return _CASE_INDEX
    try:
        files = read_document(folder / _CASE_CONTENTS, _CaseContents, "").files
    except FileNotFoundError:
        return None
    except ZooError:
        return _CASE_CONTENTS
    return _changed_in(folder, files, by_content)


def _changed_in(folder: Path, contents: Mapping[str, StoredFile], by_content: bool) -> str | None:
    is_published = folder.parent.name == "objects"
    if is_published:
        lease(folder)
    known, stamps = known_stamps(folder), set()
    for name, stored in contents.items():
        path = folder / name
        if not path.is_file() or (status := path.stat()).st_size != stored.size:
            return name
        stamp = stamp_of(stored, status)
        if (by_content or stamp not in known) and file_hash(path) != stored.sha256:
            if stamp in known:  # The disk itself has changed it, and the next import must see that.
                keep_stamps(folder, set())
            return name
        if stamp is not None:
            stamps.add(stamp)
        if name.endswith(".onnx.data") and status.st_nlink > 1:
            _replace_by_a_copy(path)
    if is_published and stamps != known:
        keep_stamps(folder, stamps)
    return None


def _replace_by_a_copy(path: Path) -> None:
    """Backups such as `cp -al` leave hard links, and onnx refuses weights that have any."""
    import shutil

    from zoo._base.scratch import scratch_folder
    from zoo._store.disk import flush

    why, staging = f"{path} has hard links, which onnx refuses", path.parents[2] / "staging"
    try:
        staging.mkdir(exist_ok=True)
        with scratch_folder(staging) as folder:
            shutil.copy2(path, copy := folder / path.name)
            flush(copy)
            copy.replace(path)
        note(f"{why}, so the store now has its own copy")
    except OSError as error:
        # onnxruntime reads it all the same, so a read-only store still runs.
        warn(f"{why}, and it cannot be copied ({error.strerror}); copy the store without links")


class _Stamps(Struct, kw_only=True):
    format: int = FORMAT
    stamps: set[str]


def stamp_of(stored: StoredFile, status: os.stat_result) -> str | None:
    if stored.size < ALWAYS_READ_BELOW:
        return None
    return f"{stored.sha256} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def known_stamps(folder: Path) -> set[str]:
    with suppress(OSError, ZooError):
        return read_document(_path(folder), _Stamps, "").stamps
    return set()


def keep_stamps(folder: Path, stamps: set[str]) -> None:
    """In a store that cannot be written, the files are read at each use."""
    with suppress(OSError):
        _path(folder).parent.mkdir(parents=True, exist_ok=True)
        write_document(_path(folder), _Stamps(stamps=stamps))


def stamp_as_intact(folder: Path, contents: Mapping[str, StoredFile]) -> None:
    stamps = (stamp_of(stored, (folder / name).stat()) for name, stored in contents.items())
    if large := set(filter(None, stamps)):
        keep_stamps(folder, large)


def _path(folder: Path) -> Path:
    return folder.parents[1] / "cache" / "intact" / f"{folder.name}.json"
