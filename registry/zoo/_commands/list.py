"""The catalogue beside the store. It loads no plugin, so that `zoo list` is quick."""

from zoo._base.addresses import masked, scrubbed
from zoo._base.errors import ZooError
from zoo._store.currency import change_since_import
from zoo._store.ownership import entry_behind, is_anothers, is_import_of, meant_by
from zoo._store.record import Record, Summary
from zoo._store.workspace import Workspace
from zoo._types.results import Listing


def list_models(workspace: Workspace) -> list[Listing]:
    """In a project, other projects' models are left out."""
    project, catalog = workspace.project, workspace.listed
    by_name: dict[str, list[Record | Summary]] = {}
    for record in workspace.store.summaries():
        if project is None or not is_anothers(record, project):
            by_name.setdefault(record.model.name, []).append(record)
    rows = []
    for entry in catalog.entries.values():
        namesakes, source = by_name.get(entry.name, []), scrubbed(masked(entry.source))
        ours = namesakes if project else [r for r in namesakes if is_import_of(r, entry, catalog)]
        if meant := meant_by(project, ours) or (None if project else next(iter(ours), None)):
            by_name[entry.name] = [record for record in namesakes if record not in ours]
            shown = source if is_import_of(meant, entry, catalog) else meant.model.source
            rows.append(_imported(workspace, meant, shown, entry.description))
        else:
            rows.append(
                Listing(
                    name=entry.name,
                    source=source,
                    imported=False,
                    task=entry.task,
                    description=entry.description,
                    in_project=True if project else None,
                )
            )
    for namesakes in by_name.values():
        others = [meant_by(project, namesakes)] if project else list(namesakes)
        rows += [_imported(workspace, r, r.model.source, r.entry.description) for r in others if r]
    return rows


def _imported(
    workspace: Workspace, record: Record | Summary, source: str, description: str | None
) -> Listing:
    model = record.model
    try:
        change = change_since_import(workspace, record)
        outdated = change.what if change else None
    except ZooError as error:  # A damaged zoo.lock, or another project's zoo.yaml.
        outdated = error.message
    return Listing(
        name=model.name,
        source=source,
        imported=True,
        task=model.task,
        status=model.verification.status,
        size=model.size,
        accuracy=model.verification.accuracy,
        description=description,
        outdated=outdated,
        in_project=bool(entry_behind(workspace.project, model.name)) if workspace.project else None,
    )
