"""Finding a model by its name or by its source."""

import difflib
from collections.abc import Mapping
from pathlib import Path

from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._errors import ZooError
from zoo._events import warn
from zoo._host.sources import canonical_source
from zoo._origins import is_import_of
from zoo._store.record import Record
from zoo._workspace import Workspace


def entry_named(workspace: Workspace, name: str) -> tuple[Catalog, Entry] | None:
    for catalog in workspace.catalogs:
        if name in catalog.entries:
            return catalog, catalog.entries[name]
    # The Hub's oldest models still answer to their ids without an owner.
    for entry in workspace.builtin.entries.values():
        if entry.source.partition("/")[2] == name and not Path(name).exists():
            return workspace.builtin, entry
    return None


def entry_from(
    workspace: Workspace, source: str, flags: Mapping[str, object] | None = None
) -> tuple[Catalog, Entry] | None:
    """Of the entries with this canonical source, the nearest to the flags, then a plain one."""

    def distance(entry: Entry) -> tuple[int, bool]:
        other = sum(getattr(entry, key) != value for key, value in (flags or {}).items())
        return other, bool(entry.passes or entry.dtype)

    for catalog in workspace.catalogs:
        for entry in sorted(catalog.entries.values(), key=distance):
            if source in (entry.source, canonical_source(entry.source, catalog.folder)):
                return catalog, entry
    return None


def stored_from(workspace: Workspace, source: str) -> list[Record]:
    records = [
        record for record in workspace.store.records(source) if record.model.source == source
    ]
    return [record for record in records if record.model.parent is None] or records


def stored_model(workspace: Workspace, reference: str) -> Record:
    """The imported model that a name or a source means."""
    if (record := workspace.store.get(reference)) is not None:
        _warn_of_a_namesake(workspace, record)
        return record
    named = entry_named(workspace, reference)
    if named is not None:
        record = workspace.store.get(named[1].name)
        if record is not None and is_import_of(record, named[1], named[0]):
            return record
    elif (source := canonical_source(reference, Path.cwd())) is not None:
        records = stored_from(workspace, source)
        named = entry_from(workspace, source)
        own = [record for record in records if named and record.model.name == named[1].name]
        if len(own or records) == 1:
            return (own or records)[0]
        if records:
            names = ", ".join(record.model.name for record in records)
            raise ZooError(f"several models come from {reference}", f"name one of {names}")
    raise _not_imported(workspace, reference, known=named is not None)


def _not_imported(workspace: Workspace, reference: str, known: bool) -> ZooError:
    import shlex

    hint = f"run `zoo import {shlex.quote(reference)}`"
    if not known and "/" not in reference and not Path(reference).exists():
        names = [record.model.name for record in workspace.store.records()]
        nearest = difflib.get_close_matches(reference, [*names, *workspace.listed.entries], n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else "`zoo list` shows the models"
    return ZooError(f"{reference} is not imported", hint)


def _warn_of_a_namesake(workspace: Workspace, record: Record) -> None:
    """Projects share one store, so the name may have been taken by another project's model."""
    project, name = workspace.project, record.model.name
    entry = project.entries.get(name) if project else None
    if project and entry and not is_import_of(record, entry, project):
        warn(
            f"the stored {name} came from {record.model.source}, not from the source in "
            f"{project.path}; `zoo import {name} --force` replaces it"
        )
