"""The catalogue beside the store. It loads no plugin, so that `zoo list` is quick."""

import os

from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._hashing import value_hash
from zoo._results import Listing
from zoo._store.record import Record
from zoo._workspace import Workspace


def list_models(workspace: Workspace) -> list[Listing]:
    catalog = workspace.listed
    records = {record.model.name: record for record in workspace.store.records()}
    rows = []
    for entry in catalog.entries.values():
        source = _without_credentials(entry.source)
        if entry.name in records and is_import_of(records[entry.name], entry, catalog):
            rows.append(_imported(records.pop(entry.name), source, entry.description))
        else:
            rows.append(
                Listing(
                    name=entry.name,
                    source=source,
                    imported=False,
                    task=entry.task,
                    description=entry.description,
                )
            )
    others = (_imported(r, r.model.source, r.entry.description) for r in records.values())
    return [*rows, *others]


def is_import_of(record: Record, entry: Entry, catalog: Catalog) -> bool:
    return (
        record.model.source == entry.source
        or record.spelling == value_hash(entry.source)
        or record.model.source == os.path.normpath(catalog.folder / entry.source)
    )


def _imported(record: Record, source: str, description: str | None) -> Listing:
    model = record.model
    return Listing(
        name=model.name,
        source=source,
        imported=True,
        task=model.task,
        status=model.verification.status,
        size=model.size,
        description=description,
    )


def _without_credentials(source: str) -> str:
    scheme, separator, rest = source.partition("://")
    if not separator:
        return source
    host, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}://{host.rpartition('@')[2] if 'http' in scheme else host}{slash}{path}"
