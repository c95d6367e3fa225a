"""Finding a model by its name or by its source."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path

from zoo._base.errors import ZooError
from zoo._base.events import warn
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._plugins.sources import canonical_source
from zoo._store.currency import owners_view, require_current
from zoo._store.ownership import entry_behind, is_anothers, is_import_of, meant_by
from zoo._store.record import Record
from zoo._store.workspace import Workspace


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
    """Those that their names mean here."""
    store = workspace.store
    records = [r for r in store.records(source) if r.model.source == source]
    return _parents_first([r for r in records if store.readable(r.model.name) == r])


def project_records(workspace: Workspace) -> list[Record]:
    """The project's entries that are imported, and their variants. Outside one, every name."""
    project, by_name = workspace.project, dict[str, list[Record]]()
    for each in workspace.store.records():
        if project is None or entry_behind(project, each.model.name):
            by_name.setdefault(each.model.name, []).append(each)
    found = []
    for name, namesakes in by_name.items():
        if (record := meant_by(project, namesakes)) is None and project is None:
            try:
                record = _of_another_project(workspace, name)
            except ZooError as error:
                warn(f"{error.message}, so it is left out; {error.hint}")
        found += [record] if record else []
    return found


def current_model(workspace: Workspace, reference: str, *, with_proof: bool = True) -> Record:
    """The imported model that a name or a source means. One that is out of date is refused."""
    record = stored_model(workspace, reference)
    require_current(workspace, record, with_proof=with_proof)
    return record


def stored_model(workspace: Workspace, reference: str) -> Record:
    """The same, in whatever state it is."""
    record = workspace.store.get(reference) or _of_another_project(workspace, reference)
    if record is not None:
        return record
    named = entry_named(workspace, reference)
    if named is not None:
        name = named[1].name
        record = workspace.store.get(name) or _of_another_project(workspace, name)
        if record is not None and is_import_of(record, named[1], named[0]):
            return record
    elif (source := canonical_source(reference, Path.cwd())) is not None:
        records = stored_from(workspace, source) or _parents_first(
            [r for r in workspace.store.records(source) if r.model.source == source]
        )
        named = entry_from(workspace, source)
        own = [record for record in records if named and record.model.name == named[1].name]
        if len({(record.model.name, record.model.path) for record in own or records}) == 1:
            return (own or records)[0]
        if records:
            names = ", ".join(dict.fromkeys(record.model.name for record in records))
            raise ZooError(f"several models come from {reference}", f"name one of {names}")
    raise _not_imported(workspace, reference, known=named is not None)


def where_it_belongs(workspace: Workspace, reference: str) -> Workspace:
    """A name that only another project has is imported as that project means it."""
    if os.path.lexists(reference) or entry_named(workspace, reference):
        return workspace
    record = None if workspace.store.has(reference) else _of_another_project(workspace, reference)
    return owners_view(workspace, record) if record else workspace


def _of_another_project(workspace: Workspace, name: str) -> Record | None:
    """A name that means nothing here, and one model elsewhere, means that model."""
    if entry_behind(workspace.project, name):
        return None
    builtin = entry_behind(workspace.builtin, name)
    records = [
        record
        for record in workspace.store.namesakes(name)
        if is_anothers(record, workspace.project)
        if builtin is None or is_import_of(record, builtin, workspace.builtin)
    ]
    if len({record.model.path for record in records}) > 1:
        projects = " or ".join(sorted(str(record.project) for record in records))
        raise ZooError(
            f"several projects have a model called {name}", f"give --manifest {projects}"
        )
    return next(iter(records), None)


def _parents_first(records: list[Record]) -> list[Record]:
    return [record for record in records if record.model.parent is None] or records


def _not_imported(workspace: Workspace, reference: str, known: bool) -> ZooError:
    import shlex

    hint = f"run `zoo import {shlex.quote(reference)}`"
    if not known and "/" not in reference and not Path(reference).exists():
        names = [record.model.name for record in workspace.store.records()]
        nearest = difflib.get_close_matches(reference, [*names, *workspace.listed.entries], n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else "`zoo list` shows the models"
    return ZooError(f"{reference} is not imported", hint)
