"""One thing to import: an entry, with its sources located."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from msgspec import structs
from zoo._verify.floors import floor_of
from zoo._base.addresses import masked
from zoo._base.addresses import spelling_hash
from zoo._base.addresses import without_credentials
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Requested
from zoo._types.specs import PassSpec
from zoo._base.errors import ZooError
from zoo._plugins.discovery import discover
from zoo._plugins.sources import Located
from zoo._plugins.sources import locate
from zoo._plugins.choice import Choice
from zoo._plugins.choice import choose
from zoo._plugins.choice import name_of
from zoo._store.record import Record
from zoo._catalog.sources import with_dtype
from zoo._catalog.sources import tokenizer_spelling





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
    floor: float | None = None
    backend: str | None = None
    """These two are a tuned model's."""

    @property
    def name(self) -> str:
        return self.entry.name

    def afresh(self) -> "Job":
        """With sources that have to answer for themselves: no earlier download stands in."""
        tokenizer = self.tokenizer and self.tokenizer.afresh()
        return replace(self, source=self.source.afresh(), tokenizer=tokenizer)

    def passes(self) -> list[Choice[PassSpec]]:
        return [choose(PassSpec, text) for text in self.entry.passes]

    def exact_passes(self) -> tuple[str, ...]:
        """Those before the first that lowers the precision."""
        return tuple(itertools.takewhile(lambda text: not _rounds(text), self.entry.passes))

    def rounding(self) -> list[Choice[PassSpec]]:
        return [choose(PassSpec, text) for text in self.entry.passes if _rounds(text)]

    def least_cosine(self) -> float | None:
        """What it has to reach against its parent. None for a model that has to match."""
        if self.floor is not None or not (rounding := self.rounding()):
            return self.floor
        return floor_of(choice.spec.name for choice in rounding)

    def continues(self, parent: Entry) -> bool:
        """Whether this is what the parent was asked to be, with passes and pins added."""
        ours = self.entry
        return (
            all(getattr(ours, key) == getattr(parent, key) for key in Requested.__struct_fields__)
            and ours.passes[: len(parent.passes)] == parent.passes
            and parent.dims.items() <= ours.dims.items()
        )

    def pins(self) -> dict[str, int]:
        """The sizes that are fixed, by `dims` or by the pass that does the same."""
        by_pass = (choice.options for choice in self.passes() if choice.spec.name == "pin-dims")
        return self.entry.dims | {dim: int(size) for pins in by_pass for dim, size in pins.items()}


def _rounds(text: str) -> bool:
    spec = discover().get(PassSpec, name_of(text))
    return spec is not None and spec.kind == "precision"


def job_of_entry(catalog: Catalog, entry: Entry) -> Job:
    parent = entry.name.rpartition(":")[0] if with_dtype(entry.passes, entry.dtype) else None
    return replace(
        job_of(entry, catalog.folder), listed=(catalog, entry.name), parent=parent or None
    )


def job_of_record(record: Record) -> Job:
    job = job_of(record.entry, Path.cwd())
    model, accuracy = record.model, record.model.verification.accuracy
    floor = accuracy.floor if accuracy and model.backend else None
    return replace(
        job, spelling=record.spelling, parent=model.parent, floor=floor, backend=model.backend
    )


def job_of(entry: Entry, base: Path) -> Job:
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
    )
    return Job(
        entry=anywhere,
        source=source,
        tokenizer=tokenizer,
        requested=requested,
        spelling=spelling_hash(entry.source),
    )
