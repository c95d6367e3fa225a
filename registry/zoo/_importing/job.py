"""One thing to import: an entry, with its sources located."""

from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Requested
from zoo._contract.specs import PassSpec
from zoo._errors import ZooError
from zoo._host.sources import Located, locate
from zoo._host.targets import Choice, choose
from zoo._listing import spelling_hash, without_credentials
from zoo._store.record import Record


@dataclass(frozen=True, kw_only=True)
class Job:
    entry: Entry
    """With the flags applied, and with sources and paths that mean the same from anywhere."""
    source: Located
    tokenizer: Located | None
    requested: Requested
    """As the lock records it, with paths as they were written."""
    spelling: str
    listed: tuple[Catalog, str] | None = None
    """The catalogue and the name under which a lock may pin it."""
    parent: str | None = None
    stored_parent: Record | None = None
    """The parent to start from, where the source need not be read again."""

    @property
    def name(self) -> str:
        return self.entry.name

    def passes(self) -> list[Choice[PassSpec]]:
        return [choose(PassSpec, text) for text in self.entry.passes]

    def pins(self) -> dict[str, int]:
        """The sizes that are fixed, by `dims` or by the pass that does the same."""
        by_pass = (choice.options for choice in self.passes() if choice.spec.name == "pin-dims")
        return self.entry.dims | {dim: int(size) for pins in by_pass for dim, size in pins.items()}


def job_of_entry(catalog: Catalog, entry: Entry) -> Job:
    parent = entry.name.rpartition(":")[0] if entry.passes else None
    return replace(
        job_of(entry, catalog.folder), listed=(catalog, entry.name), parent=parent or None
    )


def job_of_record(record: Record) -> Job:
    job = job_of(record.entry, Path.cwd())
    return replace(job, spelling=record.spelling, parent=record.model.parent)


def job_of(entry: Entry, base: Path) -> Job:
    """Relative paths start at `base`."""
    if entry.dtype not in (None, "float32"):
        raise ZooError(
            f"{entry.name} asks for dtype {entry.dtype}, and zoo builds float32 only",
            "remove `dtype` from the entry",
        )
    source = locate(entry.source, base).at(entry.revision)
    tokenizer = locate(entry.tokenizer, base) if entry.tokenizer else None
    spelled = entry.tokenizer and tokenizer_spelling(entry.tokenizer, base)
    requested = Requested(
        source=source.location.source if source.location.remote else entry.source,
        revision=source.location.revision,
        file=entry.file or (source.location.file if source.location.remote else None),
        task=entry.task,
        importer=entry.importer,
        tokenizer=spelled if tokenizer and tokenizer.location.remote else entry.tokenizer,
        inputs=entry.inputs,
    )
    anywhere = structs.replace(
        entry,
        source=source.location.source,
        revision=requested.revision,
        file=requested.file,
        tokenizer=spelled,
        bundle=entry.bundle and str(base / Path(entry.bundle).expanduser()),
    )
    return Job(
        entry=anywhere,
        source=source,
        tokenizer=tokenizer,
        requested=requested,
        spelling=spelling_hash(entry.source),
    )


def tokenizer_spelling(text: str, base: Path) -> str:
    """Text that means the same tokenizer from anywhere, revision included, and holds no secret."""
    location = locate(text, base).location
    if not location.remote or not (location.revision or location.file):
        return location.source
    if location.address is None and text.startswith(location.source):
        return text
    if "://" in location.source:
        return location.source + "".join(text.partition("#")[1:])
    return without_credentials(text)
