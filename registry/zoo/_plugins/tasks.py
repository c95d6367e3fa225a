"""From a model's task, and the user's settings, to the plugin that answers it."""

import difflib
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

from zoo._base.errors import UsageError, ZooError
from zoo._base.events import note
from zoo._plugins.choice import Choice
from zoo._plugins.discovery import discover
from zoo._types.specs import TaskSpec
from zoo._types.tasks import Task

_ALWAYS_ACCEPTED = ("top_k", "max_new_tokens")
"""Programs give these to whichever model they run."""


def task_spec(name: str | None) -> TaskSpec | None:
    """None for a task that no installed plugin answers."""
    return discover().get(TaskSpec, name) if name else None


def task_names() -> list[str]:
    return sorted(spec.name for spec in discover().specs(TaskSpec))


def files_of_task(name: str | None) -> tuple[str, ...]:
    return spec.files if (spec := task_spec(name)) else ()


def check_spelling(name: str | None) -> None:
    """Any of the Hub's tasks may label a model, but one a slip away from a known one is a typo."""
    if name and not task_spec(name):
        for nearest in difflib.get_close_matches(name.lower(), task_names(), n=1, cutoff=0.88):
            raise ZooError(f"there is no task called {name}", f"did you mean {nearest}?")


def make_task(spec: TaskSpec, settings: Mapping[str, Any]) -> Task:
    """It runs the plugin's code, as `settings_of` does."""
    known = settings_of(spec) if settings else None
    given = {}
    for key, value in settings.items():
        if known is None or key in known:
            given[key] = value.item() if getattr(value, "ndim", None) == 0 else value  # numpy's
        elif key in _ALWAYS_ACCEPTED:
            note(f"{spec.name} has no use for {key}")
        else:
            hint = f"its settings are {', '.join(known)}" if known else "it has no settings"
            for nearest in difflib.get_close_matches(key, known, n=1, cutoff=0.85):
                hint = f"did you mean {nearest}?"
            raise UsageError(f"{spec.name} has no setting {key}", hint)
    task: Task = Choice(spec, given).create()
    return task


def settings_of(spec: TaskSpec) -> list[str] | None:
    """None if it takes any, or does not load: making it then tells why."""
    try:
        parameters = inspect.signature(pkgutil.resolve_name(spec.target)).parameters.values()
    except (Exception, SystemExit):
        return None
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    return [each.name for each in parameters if each.kind is not each.VAR_POSITIONAL]
