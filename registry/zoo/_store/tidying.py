"""Freeing what no name and no running command needs."""

import re
import time
from contextlib import suppress
from pathlib import Path

from zoo._errors import ZooError
from zoo._events import warn
from zoo._leases import delete_unless_leased
from zoo._scratch import delete, scratch_folder, sweep
from zoo._store.record import decode_record

STALE_AFTER_DAYS = 30

_ANY_NAME = re.compile(".+")
_DOWNLOAD_UNDER_WAY = re.compile(r"\.partial-.+")


def free_unnamed(home: Path, *, quietly: bool = False) -> tuple[int, bool]:
    """The bytes freed, and whether nothing had to be left for later. Needs the store's lock."""
    unnamed = {folder.name.encode(): folder for folder in home.glob("objects/[!.]*")}
    unreadable = None
    for path in home.glob("models/*.json"):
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
    return sweep(home / "staging", _ANY_NAME) + sweep(home / "downloads", _DOWNLOAD_UNDER_WAY)


def free_stale_caches(home: Path) -> int:
    freed = sum(map(sweep, (home / "models", *home.glob("cache/*"))))
    for path in home.glob("cache/intact/*.json"):
        if not (home / "objects" / path.stem).exists():
            freed += delete(path)
    cached = [*home.glob("cache/*/[!.]*"), *home.glob("downloads/[!.]*/*")]
    for path in filter(_is_stale, cached):
        # A folder that is there counts as whole, so it must not be seen half deleted.
        with suppress(OSError):
            (home / "staging").mkdir(exist_ok=True)
            with scratch_folder(home / "staging") as doomed:
                freed += delete(path.rename(doomed / path.name))
    return freed


def _is_stale(path: Path) -> bool:
    with suppress(OSError):
        status = path.lstat()
        used = status.st_mtime if path.is_dir() else max(status.st_atime, status.st_mtime)
        return time.time() - used > STALE_AFTER_DAYS * 24 * 3600
    return False
