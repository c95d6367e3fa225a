"""What the Hub client's cache knows of one repository, without asking the Hub."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from zoo_plugins.sources.folder import FolderFiles

COMMIT = re.compile(r"[0-9a-f]{40}")

_VOCABULARY = (
    *("vocab.txt", "vocab.json", "merges.txt", "added_tokens.json", "special_tokens_map.json"),
    *("spiece.model", "sentencepiece.bpe.model", "tokenizer.model"),
)
# Files, and the file beside them that says the same in another format.
_STAND_INS = {
    "model.safetensors": "pytorch_model.bin",
    "model.safetensors.index.json": "pytorch_model.bin.index.json",
    **dict.fromkeys(_VOCABULARY, "tokenizer.json"),
}


class Listed(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file in the client's `trees/COMMIT.json`. Its own reader of those leaves out the hashes."""

    size: int
    blob_id: str
    lfs_sha256: str | None = None
    lfs_size: int | None = None
    xet_hash: str | None = None


class _Tree(msgspec.Struct):
    format_version: Literal[1]
    files: dict[str, Listed]


@dataclass(frozen=True)
class RepositoryCache:
    folder: Path

    def root(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def commit(self, revision: str) -> str | None:
        """What a branch, tag or shortened commit id last stood for."""
        if COMMIT.fullmatch(revision):
            return revision
        with suppress(OSError, ValueError):
            commit = (self.folder / "refs" / revision).read_text().strip()
            return commit if COMMIT.fullmatch(commit) else None
        known = [root.name for root in self.folder.glob("snapshots/*")]
        matches = [commit for commit in known if abbreviates(revision, commit)]
        return matches[0] if len(matches) == 1 else None

    def remember_commit(self, revision: str, commit: str) -> None:
        """The client keeps no ref when files are fetched by commit, yet needs one offline."""
        if not abbreviates(revision, commit) and self.commit(revision) != commit:
            _write(self.folder / "refs" / revision, commit.encode())

    def listing(self, commit: str) -> dict[str, Listed] | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._tree(commit).read_bytes(), type=_Tree).files
        return None

    def remember_listing(self, commit: str, files: dict[str, Listed]) -> None:
        _write(self._tree(commit), msgspec.json.encode(_Tree(1, files)))

    def offline_listing(self, commit: str) -> dict[str, Listed]:
        """The files to plan an import from while nothing can be fetched.

        Files that are not cached stay listed unless a cached one stands in for them. Hiding them
        would let an importer build another model than it does online.
        """
        cached = FolderFiles(self.root(commit))
        if (listing := self.listing(commit)) is None:
            return {name: _as_listed(self.root(commit) / name) for name in cached}
        return {
            name: listed
            for name, listed in listing.items()
            if name in cached or not _has_stand_in(name, cached)
        }

    def keep_if_intact(self, commit: str, name: str, sha256: str) -> bool:
        """The client checks only a download's size, and would serve a damaged one for ever."""
        path = self.root(commit) / name
        with path.open("rb") as file:
            intact = hashlib.file_digest(file, "sha256").hexdigest() == sha256
        if not intact:
            path.resolve().unlink()
            path.unlink(missing_ok=True)
        return intact

    def _tree(self, commit: str) -> Path:
        return self.folder / "trees" / f"{commit}.json"


def abbreviates(revision: str, commit: str) -> bool:
    return len(revision) >= 7 and commit.startswith(revision.lower())


def _has_stand_in(name: str, cached: Mapping[str, object]) -> bool:
    folder, slash, file = name.rpartition("/")
    return file in _STAND_INS and f"{folder}{slash}{_STAND_INS[file]}" in cached


def _as_listed(path: Path) -> Listed:
    # The blob of a large file is named by its sha256.
    blob = path.readlink().name if path.is_symlink() else ""
    return Listed(path.stat().st_size, blob, blob if re.fullmatch("[0-9a-f]{64}", blob) else None)


def _write(path: Path, data: bytes) -> None:
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    # A cache that is mounted read-only still serves what it has.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
