"""The catalogue beside the store. It loads no plugin, so that `zoo list` is quick."""

from zoo._addresses import without_credentials
from zoo._origins import is_import_of
from zoo._results import Listing
from zoo._store.record import Record, Summary
from zoo._workspace import Workspace


def list_models(workspace: Workspace) -> list[Listing]:
    catalog = workspace.listed
    records = {record.model.name: record for record in workspace.store.summaries()}
    rows = []
    for entry in catalog.entries.values():
        source = without_credentials(entry.source)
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


def _imported(record: Record | Summary, source: str, description: str | None) -> Listing:
    model = record.model
    return Listing(
        name=model.name,
        source=source,
        imported=True,
        task=model.task,
        status=model.verification.status,
        size=model.size,
        accuracy=model.verification.accuracy,
        description=description,
    )
