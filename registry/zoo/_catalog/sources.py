"""An entry with its sources located, so that it means the same from anywhere."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from zoo._base.addresses import masked, spelling_hash, without_credentials
from zoo._base.errors import ZooError
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Requested
from zoo._plugins.choice import name_of
from zoo._plugins.sources import Located, locate


@dataclass(frozen=True, kw_only=True)
class Sourced:
    entry: Entry
    """With sources and paths that mean the same from anywhere, and its dtype as a pass."""
    source: Located
    tokenizer: Located | None
    requested: Requested
    """As the lock records it, with paths as they were written."""
    spelling: str


def sourced(entry: Entry, base: Path) -> Sourced:
    """Relative paths start at `base`."""
    entry = structs.replace(entry, passes=with_dtype(entry.passes, entry.dtype), dtype=None)
    source = locate(entry.source, base).at(entry.revision)
    tokenizer = locate(entry.tokenizer, base) if entry.tokenizer else None
    spelled = entry.tokenizer and tokenizer_spelling(entry.tokenizer, base)
    as_written = entry.tokenizer and masked(entry.tokenizer)
    requested = Requested(
        source=source.location.source if source.location.remote else masked(entry.source),
        revision=source.location.revision,
        file=entry.file or (source.location.file if source.location.remote else None),
        task=entry.task,
        importer=entry.importer,
        tokenizer=spelled if tokenizer and tokenizer.location.remote else as_written,
        inputs=entry.inputs,
    )
    anywhere = structs.replace(
        entry,
        source=source.location.source,
        revision=requested.revision,
        file=requested.file,
        tokenizer=spelled,
        bundle=entry.bundle and str(base / Path(entry.bundle).expanduser()),
        data=entry.data and str(base / Path(entry.data).expanduser()),
    )
    return Sourced(
        entry=anywhere,
        source=source,
        tokenizer=tokenizer,
        requested=requested,
        spelling=spelling_hash(entry.source),
    )


def with_dtype(passes: tuple[str, ...], dtype: str | None) -> tuple[str, ...]:
    """A dtype is the pass of its name, unless that is already there, perhaps with options."""
    if dtype in (None, "float32", *map(name_of, passes)):
        return passes
    return (*passes, str(dtype))


def tokenizer_spelling(text: str, base: Path) -> str:
    """Text that means the same tokenizer from anywhere, revision included, and holds no secret."""
    location = locate(text, base).location
    if not location.remote or not (location.revision or location.file):
        return location.source
    for plain in (text, without_credentials(text)):
        with suppress(ZooError):
            if masked(plain) == plain and locate(plain, base).location == location:
                return plain
    return masked(text)
