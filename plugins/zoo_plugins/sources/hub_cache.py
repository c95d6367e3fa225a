"""What is known of one repository without asking the Hub.

The files are in the client's cache, which only the client changes. Its refs belong to the programs
that fetch whole models by them, so what a branch stood for is noted apart, with the listings.
"""

import hashlib
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import huggingface_hub
import msgspec
from huggingface_hub import constants, errors

from zoo_plugins.sources.folder import FolderFiles

T = TypeVar("T")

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
    size: int
    git_id: str | None = None
    sha256: str | None = None
    """Of a file in Git LFS. Until access to a gated repository is granted, there is neither."""


class _Branch(msgspec.Struct):
    commit: str
    clients_commit: str | None
    """What the client's own ref was then. If it has moved since, it is the newer of the two."""


@dataclass(frozen=True)
class RepositoryCache:
    repository: str

    def root(self, commit: str) -> Path | None:
        """The folder of the commit's cached files, if there is one."""
        with suppress(errors.LocalEntryNotFoundError):
            return Path(
                huggingface_hub.snapshot_download(
                    self.repository, revision=commit, allow_patterns=[], local_files_only=True
                )
            )
        return None

    def commit(self, revision: str) -> str | None:
        """What a branch, tag or shortened commit id last stood for, if any of that is cached."""
        clients, noted = self._clients_commit(revision), self._read(_note_of(revision), _Branch)
        known = [clients]
        if noted is not None:
            known.insert(noted.clients_commit != clients, noted.commit)
        elif clients is None and re.fullmatch("[0-9a-fA-F]{7,}", revision):
            known = [path.stem for path in self._notes().glob(f"{revision.lower()}*.json")]
            known = known if len(known) == 1 else []
        return next((commit for commit in known if commit and self.root(commit)), None)

    def remember_commit(self, revision: str, commit: str) -> None:
        if not abbreviates(revision, commit):
            self._write(_note_of(revision), _Branch(commit, self._clients_commit(revision)))

    def listing(self, commit: str) -> dict[str, Listed] | None:
        return self._read(commit, dict[str, Listed])

    def remember_listing(self, commit: str, files: dict[str, Listed]) -> None:
        """One whose hashes are masked is asked for again, since access may be granted by then."""
        if all(file.git_id or file.sha256 for file in files.values()):
            self._write(commit, files)

    def forget_listing(self, commit: str) -> None:
        self._forget(commit)

    def distrust(self, file: Listed) -> None:
        """Mark a file before its download, since this process may be killed before the check."""
        if file.sha256:
            self._write(f"unchecked-{file.sha256}", True)

    def is_distrusted(self, file: Listed) -> bool:
        return bool(self._read(f"unchecked-{file.sha256}", bool))

    def trust(self, file: Listed) -> None:
        self._forget(f"unchecked-{file.sha256}")

    def offline_listing(self, commit: str) -> dict[str, Listed]:
        """The files to plan an import from while nothing can be fetched.

        Files that are not cached stay listed unless a cached one stands in for them. Hiding them
        would let an importer build another model than it does online.
        """
        if (root := self.root(commit)) is None:
            return {}
        cached = FolderFiles(root)
        listing = self.listing(commit) or self._clients_listing(commit)
        return {
            name: listed
            for name, listed in (listing or {n: Listed(f.size) for n, f in cached.items()}).items()
            if name in cached or not _has_stand_in(name, cached)
        }

    def forget_file(self, path: Path) -> None:
        """The client checks only a download's size, and would serve a damaged one for ever."""
        cache = huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE)
        revisions = (revision for repository in cache.repos for revision in repository.revisions)
        files = [file for revision in revisions for file in revision.files]
        damaged = {file.blob_path for file in files if file.file_path == path}
        cache.delete_files(*(file for file in files if file.blob_path in damaged)).execute()

    def _clients_commit(self, revision: str) -> str | None:
        with suppress(errors.RevisionResolutionError, OSError, ValueError):
            commit = huggingface_hub.resolve_revision(
                self.repository, revision=revision, local_files_only=True
            ).resolved
            return commit if COMMIT.fullmatch(commit) else None
        return None

    def _clients_listing(self, commit: str) -> dict[str, Listed] | None:
        with suppress(errors.CachedRepoTreeNotFoundError):
            tree = huggingface_hub.get_cached_repo_tree(self.repository, revision=commit)
            return {file.path: Listed(file.size) for file in tree}
        return None

    def _notes(self) -> Path:
        """The folder that the client sets aside for a library's own files."""
        try:
            return huggingface_hub.cached_assets_path("zoo", self.repository, "listings")
        except (OSError, ValueError):  # A cache that is mounted read-only still serves its files.
            return Path(os.devnull)

    def _read(self, name: str, kind: type[T]) -> T | None:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self._notes() / f"{name}.json").read_bytes(), type=kind)
        return None

    def _forget(self, name: str) -> None:
        with suppress(OSError):
            (self._notes() / f"{name}.json").unlink()

    def _write(self, name: str, note: object) -> None:
        with suppress(OSError):
            partial = self._notes() / f"{uuid.uuid4().hex}.partial"
            try:
                partial.write_bytes(msgspec.json.encode(note))
                partial.replace(partial.with_name(f"{name}.json"))
            finally:
                partial.unlink(missing_ok=True)


def abbreviates(revision: str, commit: str) -> bool:
    return len(revision) >= 7 and commit.startswith(revision.lower())


def _note_of(revision: str) -> str:
    return f"ref-{hashlib.sha256(revision.encode()).hexdigest()[:32]}"


def _has_stand_in(name: str, cached: Mapping[str, object]) -> bool:
    folder, slash, file = name.rpartition("/")
    return file in _STAND_INS and f"{folder}{slash}{_STAND_INS[file]}" in cached
