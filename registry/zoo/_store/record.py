"""What the store knows about one model."""

import re
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from zoo._base.addresses import masked, scrubbed
from zoo._base.documents import FORMAT, decode_document
from zoo._base.errors import Trouble, ZooError
from zoo._catalog.entry import Entry
from zoo._types.model import Model, TensorInfo, Verification
from zoo._types.sources import Base

MEND = "import that model again with --force"

RECORD_NAME = re.compile(r"[\w-]*-[0-9a-f]{8}\.json")
_OBJECT = re.compile(r"objects/[0-9a-f]+")


class Recipe(Struct, frozen=True, kw_only=True):
    """Equal recipes give equal builds, whatever their names and sources."""

    files: dict[str, str]
    """The hashes of the source's files that were used."""
    tokenizer_files: dict[str, str] = {}
    """The same for a tokenizer from another source."""
    base: Base | None = None
    """Which of `files` are those of the model that an adapter changes."""
    importer: str
    task: str | None = None
    inputs: tuple[TensorInfo, ...] = ()
    dims: dict[str, int] = {}
    passes: tuple[str, ...] = ()
    revisions: dict[str, int] = {}
    """Of the importer and the passes, as `importer onnx` and `pass opset`."""

    def is_borrowed(self, file: str) -> bool:
        return self.base is not None and file in self.base.files


class StoredFile(Struct, frozen=True):
    size: int
    sha256: str


class Record(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    model: Model
    """On disk its paths are relative to the store, so that the store can be moved."""
    recipe: Recipe
    contents: dict[str, StoredFile]
    """Every file in the model's folder."""
    model_files: tuple[str, ...] = ()
    """Those of the recipe's files that the importer read, which locked values depend on."""
    already_onnx: bool = False
    cases: str | None = None
    """The folder of its cases. It is apart from the model's, so that a proof can come later."""
    evidence: tuple[str, ...] = ()
    """The hashes of the given bundle and the locked and published values that it has matched."""
    entry: Entry
    """What imports it again. Its paths are absolute."""
    spelling: str = ""
    """The hash of the source as it was written, by which `zoo list` knows its entry."""
    project: str | None = None
    """The zoo.yaml whose entry or variant it is."""
    entry_stamp: str | None = None
    """The hash of that entry at the import. Flags may have made the model differ from it."""
    trouble: Trouble | None = None
    """What kept it from being checked, where that was only the state of the machine."""


class _ModelSummary(Struct, frozen=True):
    name: str
    source: str
    revision: str
    task: str | None
    verification: Verification
    size: int
    parent: str | None = None
    backend: str | None = None


class Summary(Struct, frozen=True):
    """The fields of a record that `zoo list` needs. The rest takes five times as long to read."""

    format: int
    model: _ModelSummary
    recipe: Recipe
    entry: Entry
    model_files: tuple[str, ...] = ()
    spelling: str = ""
    project: str | None = None
    entry_stamp: str | None = None


R = TypeVar("R", Record, Summary)


def without_secrets(record: R) -> R:
    """The first release kept those query values whose names it did not know for secrets."""
    model, entry = record.model, record.entry
    if "://" not in f"{model.source}{entry.tokenizer}":
        return record
    tokenizer = entry.tokenizer and masked(entry.tokenizer)
    entry = replace(entry, source=masked(entry.source), tokenizer=tokenizer)
    if isinstance(model, Model):
        model = replace(model, notes=tuple(map(scrubbed, model.notes)))
    return replace(record, model=replace(model, source=masked(model.source)), entry=entry)


def decode_record(content: bytes, path: Path) -> Record:
    record = decode_document(content, path, Record, MEND)
    folders = (record.model.path, record.model.path if record.cases is None else record.cases)
    if not (record.model.graphs and all(map(_OBJECT.fullmatch, folders))):
        raise ZooError(f"{path} is damaged: it names no files in the store", MEND)
    return without_secrets(record)
