"""A source once it is read, and before it is converted."""

from msgspec import Struct
from zoo._store.record import Record





class Resolved(Struct, frozen=True, kw_only=True):
    """What a job's source turned out to hold."""

    revision: str
    importer: str
    """With its options."""
    task: str | None
    files: dict[str, str]
    tokenizer_revision: str | None = None
    tokenizer_files: dict[str, str] = {}
    model_files: tuple[str, ...] = ()
    """Those of `files` that the importer reads."""

    def model_hashes(self) -> dict[str, str]:
        return {name: self.files[name] for name in self.model_files}


def resolved_of(record: Record) -> Resolved:
    return Resolved(
        revision=record.model.revision,
        importer=record.recipe.importer,
        task=record.recipe.task,
        files=record.recipe.files,
        tokenizer_files=record.recipe.tokenizer_files,
        model_files=record.model_files,
    )
