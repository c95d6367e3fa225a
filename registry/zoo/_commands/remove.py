"""`zoo remove`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from zoo._base.errors import from_os_error
from zoo._base.scratch import sweep
from zoo._store.currency import owners_view
from zoo._store.names import stored_model
from zoo._store.store import Store
from zoo._store.workspace import Workspace
from zoo._types.results import Removal


def remove_models(workspace: Workspace, references: Sequence[str]) -> Removal:
    """Nothing is removed unless every name is found. Files go once no name needs them."""
    store = workspace.store
    found = [_holder_and_name(workspace, reference) for reference in references]
    names = [name for _, name in found]
    if names:
        store.require_writable()
    try:
        for holder, name in found:
            holder.remove(name)
        freed = store.remove_unused() + sweep(Path(tempfile.gettempdir()))
        return Removal(removed=tuple(dict.fromkeys(names)), freed=freed)
    except OSError as error:
        raise from_os_error(error) from error


def _holder_and_name(workspace: Workspace, reference: str) -> tuple[Store, str]:
    if workspace.store.has(reference):  # A damaged record cannot be looked up, but it can go.
        return workspace.store, reference
    record = stored_model(workspace, reference)
    return owners_view(workspace, record).store, record.model.name
