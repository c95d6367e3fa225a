"""One thing to import, and what the import has to prove."""

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

from zoo._base.hashes import file_hash, value_hash
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Requested
from zoo._catalog.sources import Sourced, sourced, with_dtype
from zoo._plugins.choice import Choice, choose, name_of
from zoo._plugins.discovery import discover
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.specs import BackendSpec, PassSpec
from zoo._verify.floors import TUNING, Floors

DATA_PREFIX = "data:"
CALIBRATED_PREFIX = "calibrated on "
"""Ahead of the digest of the data of which a variant has seen a part."""


@dataclass(frozen=True, kw_only=True)
class Job(Sourced):
    """An entry with the user's flags applied."""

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

    def floors(self) -> Floors | None:
        """What it has to reach against its parent. None for a model that has to match."""
        if self.backend is not None:
            return replace(TUNING, asked=self.floor)
        if not (specs := [choice.spec for choice in self.rounding()]):
            return None
        cosine, answers = min(s.floor for s in specs), min(s.answer_floor for s in specs)
        return Floors(cosine, answers, self.entry.floor)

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


def data_digest(data: Path) -> str:
    """A record keeps it with its evidence, to tell later what a model was proved or measured on."""
    from zoo._runtime.data import files_of

    return DATA_PREFIX + value_hash([*map(file_hash, files_of(data))])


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
    return Job(**vars(sourced(entry, base)))


@dataclass(frozen=True, kw_only=True)
class Policy:
    verify: bool = True
    force: bool = False
    locked: bool = False
    device: str | None = None
    """Where the model is verified, if not on the CPU."""
    device_backends: tuple[Choice[BackendSpec], ...] = ()
    """Those that work there, which `on_its_device` finds."""


def on_its_device(workspace: Workspace, policy: Policy) -> Policy:
    """Raises, before any work is done, if the device is not on this machine."""
    if policy.device in (None, "cpu"):
        return replace(policy, device=None)
    from zoo._runtime.availability import backends_on

    return replace(policy, device_backends=backends_on(workspace, str(policy.device)))
