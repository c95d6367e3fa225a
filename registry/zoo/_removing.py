"""`zoo remove`."""

from collections.abc import Sequence

from zoo._errors import from_os_error
from zoo._lookup import stored_model
from zoo._results import Removal
from zoo._workspace import Workspace


def remove_models(workspace: Workspace, references: Sequence[str]) -> Removal:
    """Nothing is removed unless every name is found. Files go once no name needs them."""
    store = workspace.store
    # A damaged record cannot be looked up, and can still be removed by its name.
    names = [r if store.has(r) else stored_model(workspace, r).model.name for r in references]
    try:
        for name in names:
            store.remove(name)
        return Removal(removed=tuple(dict.fromkeys(names)), freed=store.remove_unused())
    except OSError as error:
        raise from_os_error(error) from error
