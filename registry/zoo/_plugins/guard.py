"""Going on without a guarded plugin that fails where the user never asked for it.

Every importer is asked about every model, and every repair is run on it. An exception there is
caught on the spot. After a crash or a hang, the caller does the work again without that plugin.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from zoo._base.errors import ZooError
from zoo._base.events import Event, emit
from zoo._plugins.declarations import KINDS, fault_of
from zoo._plugins.discovery import discover
from zoo._types.specs import Spec
from zoo._worker.worker import FATAL, tell_of_failure


class PassedOver(Exception):
    """The plugin failed, and the user has been told."""


def title_of(spec: Spec) -> str:
    return f"the {KINDS[type(spec)]} {spec.name}"


@contextmanager
def guarded(spec: Spec) -> Iterator[None]:
    """Raises `PassedOver` for a guarded plugin's bug in the block. A `ZooError` is no bug."""
    if not discover().is_guarded(spec):
        yield
        return
    title = title_of(spec)
    if cause := json.loads(os.environ.get(FATAL, "{}")).get(title):
        raise PassedOver(cause)
    _name_the_suspect(title)
    try:
        yield
    except ZooError:
        _name_the_suspect("")
        raise
    except (Exception, SystemExit) as error:
        _name_the_suspect("")
        tell_of_failure(title, fault_of(error))
        raise PassedOver(fault_of(error)) from error
    _name_the_suspect("")  # Not in a `finally`: any other exception is about to end the worker.


def _name_the_suspect(title: str) -> None:
    if FATAL in os.environ:
        emit(Event("suspect", title))
