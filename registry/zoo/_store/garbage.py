"""Freeing what no name and no running command needs.

ZOO_HOME may hold the user's own files too, so only what has one of zoo's names is ever freed.
"""

import re
import time
from contextlib import suppress
from pathlib import Path

from zoo._base.errors import ZooError
from zoo._base.events import warn
from zoo._base.scratch import delete, scratch_folder, sweep
from zoo._store.leases import delete_unless_leased
from zoo._store.record import RECORD_NAME, decode_record

STALE_AFTER_DAYS = 30

_OBJECT = re.compile(r"objects/[0-9a-f]{16}")
_DOWNLOAD_UNDER_WAY = re.compile(r"\.partial-[a-z0-9_]{8}")
_CACHE_FOLDERS = ("cluster", "coverage", "exports", "intact", "node-tests", "sources")
_CACHED = re.compile(
    r"cache/(cluster|coverage|sources)/[0-9a-f]{64}(\.json)?"
    r"|cache/exports/[0-9a-f]{16}(-[0-9a-f]{16}){2}"
    r"|cache/intact/[0-9a-f]{16}\.json"
    r"|cache/node-tests/onnx-\d[\w.+]*"
    r"|downloads/(archives|[0-9a-f]{32})/([0-9a-f]{64}|[0-9a-f]{32}\.json)"
)


def free_unnamed(home: Path, *, quietly: bool = False) -> tuple[int, bool]:
    """The bytes freed, and whether nothing had to be left for later. Needs the store's lock."""
    unnamed = {folder.name.encode(): folder for folder in _named(home, "objects/*", _OBJECT)}
    unreadable = None
    for path in home.glob("models/*.json"):
        if not RECORD_NAME.fullmatch(path.name):
            continue
        try:
            content = path.read_bytes()
            for name in re.findall(rb"objects/([0-9a-f]+)", content):
                unnamed.pop(name, None)
            decode_record(content, path)
        except FileNotFoundError:
            continue
        except (OSError, ZooError):
            unreadable = path
    if unreadable and unnamed:
        if not quietly:
            warn(f"no build is freed while {unreadable} cannot be read: it may name any of them")
        return 0, False
    freed = sum(map(delete_unless_leased, unnamed.values()))
    return freed, not any(folder.exists() for folder in unnamed.values())


def free_leftovers(home: Path) -> int:
    """What killed processes were working on."""
    return sweep(home / "staging") + sweep(home / "downloads", _DOWNLOAD_UNDER_WAY)


def free_stale_caches(home: Path) -> int:
    folders = ("models", "written", *(f"cache/{name}" for name in _CACHE_FOLDERS))
    freed = sum(sweep(home / folder) for folder in folders)
    for path in (p for of in ("exports", "intact") for p in _named(home, f"cache/{of}/*", _CACHED)):
        if not (home / "objects" / path.stem.partition("-")[0]).exists():
            freed += delete(path)
    cached = [*_named(home, "cache/*/*", _CACHED), *_named(home, "downloads/*/*", _CACHED)]
    for path in filter(_is_stale, cached):
        # A folder that is there counts as whole, so it must not be seen half deleted.
        with suppress(OSError):
            (home / "staging").mkdir(exist_ok=True)
            with scratch_folder(home / "staging") as doomed:
                freed += delete(path.rename(doomed / path.name))
    return freed


def _named(home: Path, place: str, pattern: re.Pattern[str]) -> list[Path]:
    return [p for p in home.glob(place) if pattern.fullmatch(p.relative_to(home).as_posix())]


def _is_stale(path: Path) -> bool:
    with suppress(OSError):
        status = path.lstat()
        used = status.st_mtime if path.is_dir() else max(status.st_atime, status.st_mtime)
        return time.time() - used > STALE_AFTER_DAYS * 24 * 3600
    return False
