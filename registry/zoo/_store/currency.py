"""Whether a stored model is still what its entry, its pin and its source say."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from zoo._base.addresses import spelling_hash
from zoo._base.errors import ZooError
from zoo._catalog.catalog import Catalog
from zoo._catalog.entry import Entry
from zoo._catalog.lock import changed_keys
from zoo._store.ownership import BUILD_KEYS, entry_behind, entry_stamp, is_anothers
from zoo._store.record import Record, Summary
from zoo._store.source_files import change_in_source, is_at_hand

if TYPE_CHECKING:
    from zoo._store.workspace import Workspace


class OutOfDate(ZooError):
    """The stored model is no longer the one that its name stands for."""


class Change(Struct, frozen=True):
    what: str
    in_the_project: bool = False
    """zoo.yaml or zoo.lock has changed, so the record no longer says how to import it."""


def require_current(workspace: Workspace, record: Record, *, with_proof: bool = True) -> None:
    """Without `with_proof`, for a command that claims nothing by the stored cases."""
    if (change := change_since_import(workspace, record)) is not None:
        raise out_of_date(workspace, record, change)
    if with_proof:
        _require_its_bundle_met(record)


def _require_its_bundle_met(record: Record) -> None:
    bundle, name = record.entry.bundle, record.model.name
    if bundle is None or record.cases is None or not Path(bundle).exists():
        return
    import shlex

    from zoo._plugins.importers import given_bundle
    from zoo._store.cases import Evidence

    if not Evidence(bundle=tuple(given_bundle(Path(bundle)))).digests() <= set(record.evidence):
        raise OutOfDate(
            f"the proof of {name} is out of date: {bundle} has changed",
            f"run `zoo verify {shlex.quote(name)}`",
        )


def out_of_date(workspace: Workspace, record: Record, change: Change) -> OutOfDate:
    message = f"{record.model.name} is out of date: {change.what}"
    return OutOfDate(message, f"run `{_command(owners_view(workspace, record), record, change)}`")


def owners_view(workspace: Workspace, record: Record | Summary) -> Workspace:
    """The workspace in which the record's name means that record."""
    if record.project is None or not is_anothers(record, workspace.project):
        return workspace
    return replace(workspace, project=Catalog(Path(record.project)))


def change_since_import(workspace: Workspace, record: Record | Summary) -> Change | None:
    workspace = owners_view(workspace, record)
    project, name, here = workspace.project, record.model.name, record.entry
    entry = entry_behind(project, name)
    if project and entry and (entry.name == name or record.model.parent):
        if key := _changed_key(record, entry, project):
            return Change(f"{key} has changed in {project.path}", in_the_project=True)
        here = _as_found_from(project, entry, record)
        if _base_has_moved(record, entry, project):
            return Change(f"{project.lock_path} pins another base now", in_the_project=True)
        # Files on this machine count for more than what the lock says of them.
        if not is_at_hand(record, here) and _pin_has_moved(record, entry, project):
            return Change(f"{project.lock_path} pins other files now", in_the_project=True)
    if what := change_in_source(workspace, record, here):
        return Change(what, in_the_project=here != record.entry)
    return _change_in_parent(workspace, record)


def _changed_key(record: Record | Summary, entry: Entry, project: Catalog) -> str | None:
    if record.entry_stamp == entry_stamp(entry):
        return None
    from zoo._catalog.sources import sourced
    from zoo._plugins.choice import name_of

    is_variant = entry.name != record.model.name
    if is_variant and record.entry_stamp is not None:
        return f"the entry {entry.name}"
    try:
        wanted = sourced(entry, project.folder).entry
    except ZooError:
        return None if record.spelling == spelling_hash(entry.source) else "its source"
    built = _as_found_from(project, entry, record)
    if not _is_same_source(built.source, wanted.source):
        return "its source"
    outcome = {
        "revision": record.model.revision,
        "file": next(iter(record.model_files), None),
        "task": record.model.task,
        "importer": name_of(record.recipe.importer),
    }
    for key in BUILD_KEYS:
        want, have = getattr(wanted, key), getattr(built, key)
        if want == have or (want and want == outcome.get(key)):
            continue
        # Without a stamp, what the model has beyond its entry may have come from flags.
        if record.entry_stamp is None and _is_within(key, want, have, is_variant):
            continue
        return f"its `{key}`"
    return None


def _is_within(key: str, want: object, have: object, is_variant: bool) -> bool:
    if isinstance(want, dict) and isinstance(have, dict):
        return want.items() <= have.items()
    if key == "passes" and isinstance(want, tuple) and isinstance(have, tuple):
        return is_variant and have[: len(want)] == want
    return not want


def _is_same_source(one: str, other: str) -> bool:
    return one == other or (os.path.isabs(one) and os.path.realpath(one) == os.path.realpath(other))  # noqa: PTH117


def _as_found_from(project: Catalog, entry: Entry, record: Record | Summary) -> Entry:
    """The record's entry, with its paths where they are now if the project has moved."""
    built = record.entry
    if record.spelling != spelling_hash(entry.source) or not os.path.isabs(built.source):  # noqa: PTH117
        return built

    def found(written: str) -> str:
        return os.path.normpath(project.folder / os.path.expanduser(written))  # noqa: PTH111

    source = built.source if "://" in entry.source else found(entry.source)
    tokenizer = built.tokenizer
    if entry.tokenizer and (old := Path(tokenizer or "")).is_absolute() and not old.exists():
        tokenizer = found(entry.tokenizer)
    return structs.replace(built, source=source, tokenizer=tokenizer)


def _pin_has_moved(record: Record | Summary, entry: Entry, project: Catalog) -> bool:
    pinned, recipe = project.pinned_files.get(entry.name), record.recipe
    if pinned is None:
        return False
    is_same = pinned.revision == record.model.revision or pinned.files == recipe.files
    if is_same and pinned.tokenizer_files == recipe.tokenizer_files:
        return False
    from zoo._catalog.sources import sourced

    try:
        listed = sourced(entry, project.folder)
    except ZooError:
        return False
    pin = project.pins[entry.name]
    # A pin that is stale itself says nothing, and nor does one that a flag has set aside.
    outcome = {
        "revision": pin.revision,
        "file": next(iter(pin.model_files), None),
        "task": pin.task,
    }
    return not changed_keys(pin, listed.requested) and all(
        getattr(record.entry, key) in (getattr(listed.entry, key), outcome.get(key, ()))
        for key in ("revision", "file", "task", "tokenizer")
    )


def _base_has_moved(record: Record | Summary, entry: Entry, project: Catalog) -> bool:
    if not ((base := record.recipe.base) and base.remote):
        return False
    pinned = project.pinned_files.get(entry.name)
    if not (pinned and pinned.base and pinned.base.named == base.named):
        return False
    shared = base.files.keys() & pinned.base.files.keys()
    return any(pinned.files.get(name) != record.recipe.files[name] for name in shared)


def _change_in_parent(workspace: Workspace, record: Record | Summary) -> Change | None:
    parent = workspace.store.readable(record.model.parent) if record.model.parent else None
    if parent is None or len(parent.entry.passes) >= len(record.entry.passes):
        return None
    keys = ("source", "revision", "file", "task", "importer", "tokenizer")
    if any(getattr(parent.entry, key) != getattr(record.entry, key) for key in keys):
        return None  # The name has gone to another model.
    is_moved = parent.model.revision != record.model.revision
    if (is_moved or parent.recipe.base != record.recipe.base) and any(
        parent.recipe.files.get(name) != sha256 for name, sha256 in record.recipe.files.items()
    ):
        return Change(f"{parent.model.name} has other files now", in_the_project=True)
    return change_since_import(workspace, parent)


def _command(workspace: Workspace, record: Record, change: Change) -> str:
    """What makes the model again."""
    import shlex

    model, project = record.model, workspace.project
    here = Path.cwd()
    is_near = project is None or project.folder in (here, *here.parents)
    manifest = [] if is_near or project is None else ["--manifest", str(project.path)]

    def zoo(*words: str) -> str:
        return shlex.join(["zoo", *words, *manifest])

    if model.parent is None or (project and model.name in project.entries):
        return zoo("import", model.name)
    if model.backend is not None:
        return f"{zoo('import', model.parent)} && {zoo('tune', model.parent)}"
    if not change.in_the_project:
        return zoo("import", model.name)
    parent = workspace.store.readable(model.parent)
    if is_plainly_named := model.name.startswith(f"{model.parent}:"):
        added = model.passes[-len(model.name.removeprefix(model.parent).split("+")) :]
    else:
        added = model.passes[len(parent.model.passes) if parent else 0 :]
    flags = [word for text in added for word in ("--pass", text)]
    return zoo(
        "import", model.parent, *flags, *([] if is_plainly_named else ["--name", model.name])
    )
