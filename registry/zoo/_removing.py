"""`zoo remove`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from zoo._errors import from_os_error
from zoo._lookup import stored_model
from zoo._results import Removal
from zoo._scratch import sweep
from zoo._workspace import Workspace


def remove_models(workspace: Workspace, references: Sequence[str]) -> Removal:
    """Nothing is removed unless every name is found. Files go once no name needs them."""
    store = workspace.store
    # A damaged record cannot be looked up, and can still be removed by its name.
    names = [r if store.has(r) else stored_model(workspace, r).model.name for r in references]
    if names:
        store.require_writable()
    try:
        for name in names:
            store.remove(name)
        freed = store.remove_unused() + sweep(Path(tempfile.gettempdir()))
        return Removal(removed=tuple(dict.fromkeys(names)), freed=freed)
    except OSError as error:
        raise from_os_error(error) from error
