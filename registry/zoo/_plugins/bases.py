"""A source that is only a change to another model, as a LoRA adapter is. Runs in a worker.

The files of that base are laid beside the source's own, so all that follows sees one snapshot.
"""

import posixpath
import re
import shutil
import tempfile
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from zoo._base.addresses import masked
from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._plugins.assets import TOKENIZER_FILES
from zoo._plugins.sources import Located, locate
from zoo._types.importers import NeededBase
from zoo._types.sources import Base, FileInfo, Snapshot

_REPOSITORY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_TEST_DATA = re.compile(r"(.*\.)?io\.npz|test_data_set_.*")


@dataclass(frozen=True, kw_only=True)
class Overlay(Snapshot):
    """Its root holds a link to each fetched file. Where both have a name, the source's own wins."""

    own: Snapshot
    base: Snapshot
    base_source: Located
    needed: NeededBase
    borrowed: Mapping[str, str]
    """The base's name for each of its files."""

    def fetch(self, name: str) -> Path:
        if name in self.files and not (link := self.root / name).exists():
            is_own = name not in self.borrowed
            path = self.own.fetch(name) if is_own else self.base.fetch(self.borrowed[name])
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.symlink_to(path.absolute())
            except OSError:  # Windows allows links only to some users.
                shutil.copyfile(path, link)
        return super().fetch(name)

    def referenced(self, path: str, *, by: str) -> str:
        if by not in self.borrowed:
            return self.own.referenced(path, by=by)
        name = self.base.referenced(path, by=self.borrowed[by])
        return posixpath.join(posixpath.dirname(self.needed.named_by), name)

    def base_of(self, used: Iterable[str]) -> Base:
        location = self.base_source.location
        return Base(
            named=_as_named(self.needed),
            source=location.source,
            revision=self.base.revision,
            remote=location.remote,
            files={name: self.borrowed[name] for name in used if name in self.borrowed},
        )


def over_its_base(
    source: Located, own: Snapshot, needed: NeededBase, known: Base | None, *, has_tokenizer: bool
) -> Overlay:
    """`known` is what a lock or a record says that the base was."""
    located = _located(source, own, needed, known)
    progress(f"resolving {located.location.source}")
    try:
        base = (located.afresh() if source.location.afresh else located).snapshot()
    except ZooError as error:
        raise _unusable(needed, error.message, error.hint) from error
    folder, name = posixpath.split(needed.named_by)
    if base.file or located.location.file:
        raise _unusable(needed, "it is one file, and not a model's folder")
    if name in base.files:
        raise _unusable(needed, f"it has an {name} itself")
    borrowed = {
        joined: name
        for name in base.files
        if (joined := posixpath.join(folder, name)) not in own.files
        and not (has_tokenizer and name in TOKENIZER_FILES)
        and not _TEST_DATA.fullmatch(name)
    }
    listed = {joined: base.files[name] for joined, name in borrowed.items()}
    return Overlay(
        root=Path(tempfile.mkdtemp()),
        files=ChainMap(listed, cast(MutableMapping[str, FileInfo], own.files)),
        revision=own.revision,
        file=needed.named_by,
        own=own,
        base=base,
        base_source=located,
        needed=needed,
        borrowed=borrowed,
    )


def _located(source: Located, own: Snapshot, needed: NeededBase, known: Base | None) -> Located:
    text, revision, start = needed.source, needed.revision, Path.cwd()
    is_id, must_be_remote = bool(_REPOSITORY.fullmatch(text)), source.location.remote
    if must_be_remote and not is_id:
        raise _not_from_afar(needed)
    is_known = known and known.named == _as_named(needed)
    if known and is_known and (known.remote or Path(known.source).is_absolute()):
        text, revision = known.source, known.revision
        must_be_remote |= known.remote
    if must_be_remote:
        start = Path(tempfile.mkdtemp())  # No folder that happens to have its name is found there.
    elif not is_id and not (start / text).exists():
        # A relative path starts where the training ran, which is mostly a folder above.
        folder = (own.root / needed.named_by).absolute().parent
        start = next((up for up in (folder, *folder.parents) if (up / text).is_dir()), start)
    try:
        located = locate(text, start)
    except ZooError as error:
        raise _unusable(needed, error.message) from error
    if located.location.remote:
        return located.at(revision)
    if must_be_remote:
        raise _not_from_afar(needed)
    return located


def _as_named(needed: NeededBase) -> str:
    return masked(needed.source) + (f"@{needed.revision}" if needed.revision else "")


def _not_from_afar(needed: NeededBase) -> ZooError:
    return _unusable(needed, "a source from elsewhere may name only a model on the Hub")


def _unusable(needed: NeededBase, reason: str, hint: str | None = None) -> ZooError:
    return ZooError(
        f"{needed.named_by} names the base {masked(needed.source)}, which cannot be used: {reason}",
        hint or f"in a local copy, write the base's Hub id or folder into {needed.named_by}",
    )
