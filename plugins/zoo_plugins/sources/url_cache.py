"""The snapshot of a web address: from the cache where that is still right, else downloaded."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from zoo.plugin import FileInfo, Location, Snapshot, ZooError, note
from zoo_plugins.sources.archives import unpack
from zoo_plugins.sources.downloads import cache_folder, keep_fresh, publish, staging
from zoo_plugins.sources.folder import FolderFiles
from zoo_plugins.sources.naming import is_archive
from zoo_plugins.sources.url_download import NoAnswer, download

_ONLY_ONE_FILE = (
    "a web address gives one file: download both into one folder and import that, "
    "or serve them as one zip or tar archive"
)


class _Latest(msgspec.Struct):
    """What an address gave last time."""

    sha256: str
    conditions: dict[str, str]
    format: int = 1


def url_snapshot(location: Location) -> Snapshot:
    # A stored model knows its hash, but no longer the query by which it came.
    versions = cache_folder() / _key(re.sub(r";[^/?]*|\?.*", "", location.source))
    pin = _pin(location)
    if pin and (cached := _cached(versions, pin)):
        return cached

    record = versions / f"{_key(location.source)}.json"
    latest = None if pin or location.afresh else _read_latest(record)
    earlier = _cached(versions, latest.sha256) if latest else None
    with staging() as stage:
        (stage / "file").mkdir()
        try:
            new = download(
                location, stage / "file", latest.conditions if latest and earlier else {}
            )
        except NoAnswer as error:
            if earlier is None:
                raise
            note(f"{error.message}, so the copy that was downloaded earlier is used")
            return earlier
        if new is None:
            assert earlier is not None
            return earlier
        if pin and new.sha256 != pin:
            raise ZooError(
                f"{location.source} has the sha256 {new.sha256}, but is pinned to {pin}",
                "the file has changed; if you trust the new one, pin its hash instead",
            )
        if is_archive(new.path.name):
            publish(unpack(new.path, stage / "unpacked"), versions / new.sha256 / "archive")
        else:
            publish(new.path.parent, versions / new.sha256 / "file")
        (stage / "latest").write_bytes(msgspec.json.encode(_Latest(new.sha256, new.conditions)))
        (stage / "latest").replace(record)
    snapshot = _cached(versions, new.sha256)
    assert snapshot is not None
    return snapshot


def _pin(location: Location) -> str | None:
    if location.revision is None:
        return None
    pin = location.revision.lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", pin):
        raise ZooError(
            f"{location.revision!r} cannot be a revision of {location.source}",
            "the revision of a web address is the file's sha256, all 64 digits of it",
        )
    return pin


def _cached(versions: Path, sha256: str) -> Snapshot | None:
    keep_fresh(versions / sha256)
    unpacked, single = versions / sha256 / "archive", versions / sha256 / "file"
    if unpacked.is_dir():
        return Snapshot(root=unpacked, files=FolderFiles(unpacked), revision=sha256)
    for path in single.glob("[!.]*"):
        return Snapshot(
            root=single,
            files={path.name: FileInfo(size=path.stat().st_size, sha256=sha256)},
            revision=sha256,
            file=path.name,
            missing_hint=_ONLY_ONE_FILE,
        )
    return None


def _read_latest(record: Path) -> _Latest | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(record.read_bytes(), type=_Latest)
    return None


def _key(address: str) -> str:
    return hashlib.sha256(address.encode()).hexdigest()[:32]
