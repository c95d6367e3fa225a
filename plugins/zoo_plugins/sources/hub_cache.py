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

# The Hub keeps larger files in Git LFS.
_LARGEST_IN_GIT = 10 * 2**20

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

    def knows(self, revision: str) -> bool:
        return (commit := self.commit(revision)) is not None and self.root(commit).is_dir()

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

    def forget_listing(self, commit: str) -> None:
        with suppress(OSError):
            self._tree(commit).unlink()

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

    def has_intact(self, commit: str, name: str, listed: Listed) -> bool:
        """The client checks only a download's size, and would serve a damaged one for ever.

        A large file is read once, after its download. The host checks it again as it converts.
        """
        path, cached = self.root(commit) / name, FolderFiles(self.root(commit)).get(name)
        if cached is None or cached.size != listed.size:
            return False
        if listed.lfs_sha256 is None:
            is_comparable = COMMIT.fullmatch(listed.blob_id) and listed.size <= _LARGEST_IN_GIT
            if is_comparable and listed.blob_id not in _git_ids(path.read_bytes()):
                return False
        if not self._mark(listed).exists():
            return True
        with path.open("rb") as file:
            if listed.lfs_sha256 not in (None, hashlib.file_digest(file, "sha256").hexdigest()):
                return False
        with suppress(OSError):
            # Each killed download leaves one of these, and none is under way once the file is here.
            for part in self.folder.glob(f"blobs/{_etag(listed)}.*.incomplete"):
                part.unlink()
            self._mark(listed).unlink()
        return True

    def distrust(self, listed: Listed) -> None:
        """Mark a file before its download, since this process may be killed before the check."""
        self._mark(listed).parent.mkdir(parents=True, exist_ok=True)
        self._mark(listed).touch()

    def forget_file(self, commit: str, name: str) -> None:
        path = self.root(commit) / name
        path.resolve().unlink(missing_ok=True)
        path.unlink(missing_ok=True)

    def _mark(self, listed: Listed) -> Path:
        return self.folder.parent / ".locks" / self.folder.name / f"{_etag(listed)}.unchecked"

    def _tree(self, commit: str) -> Path:
        return self.folder / "trees" / f"{commit}.json"


def abbreviates(revision: str, commit: str) -> bool:
    return len(revision) >= 7 and commit.startswith(revision.lower())


def _etag(listed: Listed) -> str:
    return re.sub("[^0-9a-f]", "", listed.lfs_sha256 or listed.blob_id)[:64]


def _git_ids(content: bytes) -> set[str]:
    """Of the file, and of its Git LFS pointer: a mirror may not say that there is one."""
    sha256, size = hashlib.sha256(content).hexdigest(), len(content)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n"
    blobs = (b"blob %d\0%b" % (len(data), data) for data in (content, pointer.encode()))
    return {hashlib.sha1(blob, usedforsecurity=False).hexdigest() for blob in blobs}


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
