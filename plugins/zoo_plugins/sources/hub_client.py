"""Listing and fetching a repository through huggingface-hub and its cache."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import huggingface_hub
from huggingface_hub import constants, errors

from zoo.plugin import FileInfo, Snapshot, ZooError, note, progress
from zoo_plugins.sources.folder import stays_inside
from zoo_plugins.sources.hub_cache import COMMIT, Listed, RepositoryCache, abbreviates
from zoo_plugins.sources.hub_failures import explain, hub_host, is_outage, status_of, wrong_revision
from zoo_plugins.sources.hub_requests import ask_commit, ask_listing, quieten_the_client

# The Hub keeps larger files in Git LFS.
_LARGEST_IN_GIT = 10 * 2**20


def hub_snapshot(repository_id: str, revision: str, afresh: bool) -> Snapshot:
    quieten_the_client()
    repository = _Repository(repository_id, afresh)
    commit, listing = repository.list_files(revision)
    for name in listing:
        if not stays_inside(name):
            repository.cache.forget_listing(commit)
            raise ZooError(
                f"{repository_id} lists the file {name!r}, which leads outside its folder",
                "do not trust this repository, or the mirror in HF_ENDPOINT",
            )
    root = repository.cache.root(commit) or repository.future_root(commit, listing)
    return Snapshot(
        root=root,
        files={name: FileInfo(size=f.size, sha256=f.sha256) for name, f in listing.items()},
        revision=commit,
        download=lambda name: repository.download(commit, name, root / name, listing[name]),
    )


class _Repository:
    """One repository for the length of an import, which finds out once that the Hub is away."""

    def __init__(self, repository: str, afresh: bool) -> None:
        self._id, self._afresh = repository, afresh
        self.cache = RepositoryCache(repository)
        self._answered = False
        self._outage: Exception | None = None
        if constants.is_offline_mode():
            self._outage = errors.OfflineModeIsEnabled()

    def list_files(self, revision: str) -> tuple[str, dict[str, Listed]]:
        if not stays_inside(revision):
            raise wrong_revision(self._id, revision)
        if COMMIT.fullmatch(revision.lower()):
            revision = revision.lower()
            if self._outage is None and (listing := self.cache.listing(revision)) is not None:
                return revision, listing
        if self._outage is None:
            try:
                return self._list_online(revision)
            except ZooError:
                raise
            except Exception as error:
                if not is_outage(error):
                    raise explain(error, self._id) from None
                self._outage = error
        return self._list_offline(revision, self._outage)

    def future_root(self, commit: str, listing: dict[str, Listed]) -> Path:
        """Where the client will put the files of a commit of which it has none."""
        if not listing:
            raise ZooError(f"{self._id} holds no files", "check the id and the revision")
        name = min(listing, key=lambda name: (name != "config.json", -listing[name].size))
        with self._asking_for(name):
            plan = huggingface_hub.hf_hub_download(self._id, name, revision=commit, dry_run=True)
        return Path(plan.local_path).parents[name.count("/")]

    def download(self, commit: str, name: str, path: Path, listed: Listed) -> None:
        # A large file is read once, after its download. The host checks it again as it converts.
        if not _is_intact(path, listed, thoroughly=self.cache.is_distrusted(listed)):
            self._fetch(commit, name, path, listed)
        self.cache.trust(listed)

    def _fetch(self, commit: str, name: str, path: Path, listed: Listed) -> None:
        with self._asking_for(name):
            self.cache.distrust(listed)
            progress(step := f"downloading {name}", 0, listed.size)
            huggingface_hub.hf_hub_download(
                self._id,
                name,
                revision=commit,
                force_download=path.exists(),
                tqdm_class=cast(Any, partial(_ProgressBar, step, listed.size)),
            )
        if not _is_intact(path, listed, thoroughly=True):
            self.cache.forget_file(path)
            self.cache.forget_listing(commit)  # It may be the hash that arrived damaged.
            raise ZooError(
                f"{name} of {self._id} arrived damaged: it lacks the hash that the Hub lists",
                "try again; if it happens again, check any proxy or mirror",
            )

    @contextmanager
    def _asking_for(self, name: str) -> Iterator[None]:
        self._check_connection()
        if self._outage is not None:
            raise explain(self._outage, self._id, name)
        try:
            yield
        except Exception as error:
            raise explain(error, self._id, name) from None

    def _list_online(self, revision: str) -> tuple[str, dict[str, Listed]]:
        commit = self._resolve(revision)
        if (listing := self.cache.listing(commit)) is None:
            try:
                listing = ask_listing(self._id, commit)
            except errors.HfHubHTTPError as error:
                # A mirror may confirm any commit id, and only fail to list it.
                if status_of(error) == 404 and revision == commit:
                    raise wrong_revision(self._id, revision) from None
                raise
            self.cache.remember_listing(commit, listing)
        self.cache.remember_commit(revision, commit)
        return commit, listing

    def _list_offline(self, revision: str, outage: Exception) -> tuple[str, dict[str, Listed]]:
        commit = self.cache.commit(revision)
        listing = self.cache.offline_listing(commit) if commit else {}
        if commit is None or not listing:
            subject = self._id if revision == "main" else f"{self._id} at {revision}"
            raise explain(outage, subject)
        offline = isinstance(outage, errors.OfflineModeIsEnabled)
        why = "offline mode is on" if offline else f"{hub_host()} is not answering"
        if self._afresh and not offline and not abbreviates(revision, commit):
            raise ZooError(
                f"{why}, so it is not known what {revision} of {self._id} is now",
                f"try again later, or take the cached files with --revision {commit}",
            )
        note(f"{why}, so {self._id} comes from the cache, at commit {commit[:10]}")
        return commit, listing

    def _resolve(self, revision: str) -> str:
        patiently = self._afresh or self.cache.commit(revision) is None
        try:
            commit = self._ask_commit(revision, patiently=patiently)
        except errors.HfHubHTTPError as error:
            if is_outage(error) or status_of(error) == 401:
                raise
            # A mirror answers alike for a missing model, a wrong revision and a short commit id.
            commit = self._ask_commit(None)
            if not abbreviates(revision, commit) and not COMMIT.fullmatch(revision):
                commit = self.cache.commit(revision) or ""
            if not abbreviates(revision, commit):
                raise wrong_revision(self._id, revision) from None
        if COMMIT.fullmatch(revision) and commit != revision:
            raise wrong_revision(self._id, revision)
        return commit

    def _ask_commit(self, revision: str | None, *, patiently: bool = False) -> str:
        commit = ask_commit(self._id, revision, patiently=patiently)
        self._answered = True
        return commit

    def _check_connection(self) -> None:
        """Ask once without retries: a download tries for half a minute before it gives up."""
        if self._answered or self._outage is not None:
            return
        try:
            self._ask_commit(None)
        except errors.HfHubHTTPError:
            self._answered = True
        except Exception as error:
            self._outage = error


def _is_intact(path: Path, listed: Listed, *, thoroughly: bool) -> bool:
    if not path.is_file() or path.stat().st_size != listed.size:
        return False
    if listed.sha256 and thoroughly:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == listed.sha256
    if listed.git_id and listed.size <= _LARGEST_IN_GIT:
        return listed.git_id in _git_ids(path.read_bytes())
    return True


def _git_ids(content: bytes) -> set[str]:
    """Of the file, and of its Git LFS pointer: a mirror may not say that there is one."""
    sha256, size = hashlib.sha256(content).hexdigest(), len(content)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size}\n"
    blobs = (b"blob %d\0%b" % (len(data), data) for data in (content, pointer.encode()))
    return {hashlib.sha1(blob, usedforsecurity=False).hexdigest() for blob in blobs}


class _ProgressBar:
    """As much of tqdm as the client uses, reporting to the host in place of drawing."""

    def __init__(self, step: str, size: int, *, desc: str = "", **_: object) -> None:
        self.n, self.total = 0, size
        self._step = step
        # Xet has a second bar for compressed bytes, and calls from threads of its own.
        self._shown = not desc.endswith("downloading bytes")
        self._context = copy_context()

    def update(self, count: int = 1) -> None:
        self.n += count
        if self._shown:
            self._context.copy().run(progress, self._step, self.n, self.total)

    def set_postfix_str(self, *_: object, **__: object) -> None:
        """The host works out the rate itself."""

    def refresh(self) -> None:
        """Every update is reported as it comes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None
